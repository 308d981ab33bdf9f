// Finds the two files that are loaded lazily, the threads' script and the WebAssembly module, and
// compiles the module once for every thread.

import { PitchinError } from "./errors.js";
import { messageOf, node } from "./platform.js";

let compiled: Promise<WebAssembly.Module> | undefined;

/** Bundlers copy a file that is named in just this way, and rewrite its URL. */
export function files(): { script: URL; wasm: URL } {
  const script = new URL("./thread.js", import.meta.url);
  const wasm = new URL("./wasm/pitchin_bg.wasm", import.meta.url);
  // Vite 7's development server moves this code to `deps/NAME.js?v=HASH`, and leaves both the files
  // and the URLs as they were. It does resolve a URL that starts with a package's name.
  const isStranded = script.pathname.endsWith("/deps/thread.js") && import.meta.url.includes("?v=");
  if (!isStranded) return { script, wasm };
  return {
    script: new URL("pitchin/thread.js", import.meta.url),
    wasm: new URL("pitchin/pitchin.wasm", import.meta.url),
  };
}

/** The compiled module. A failure is not remembered, so the next call tries again. */
export function compile(): Promise<WebAssembly.Module> {
  const { wasm } = files();
  compiled ??= read(wasm).catch((cause: unknown) => {
    compiled = undefined;
    throw new PitchinError("internal", `cannot load ${wasm.href}: ${messageOf(cause)}`, { cause });
  });
  return compiled;
}

async function read(url: URL): Promise<WebAssembly.Module> {
  const disk = node()?.getBuiltinModule("node:fs/promises");
  if (disk) return WebAssembly.compile(await disk.readFile(url));
  const response = await fetch(url);
  if (!response.ok) throw new Error(`the server answers ${response.status}`);
  // Only a response of this type is compiled as it arrives, and has its machine code cached.
  return response.headers.get("content-type") === "application/wasm"
    ? WebAssembly.compileStreaming(response)
    : WebAssembly.compile(await response.arrayBuffer());
}

/** Downloads and compiles the WebAssembly module ahead of its use. It computes nothing. */
export async function preload(): Promise<void> {
  await compile();
}
