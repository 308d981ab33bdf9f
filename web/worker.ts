// The Web Worker: loads the WebAssembly worker, starts its cores, and tells the page its events.

import { startCore, type Spawn } from "./core.js";
import init, { contribute, type Options, type Outcome, type WorkerEvent } from "./wasm/pitchin.js";

/** The one message that the page sends. */
export interface Start {
  link: string;
  options: Options;
}

/** What the page is told. Nothing follows `failed`. */
export type Report = WorkerEvent | { type: "failed"; reason: string };

function report(message: Report): void {
  postMessage(message);
}

function fail(error: unknown): void {
  report({ type: "failed", reason: error instanceof Error ? error.message : String(error) });
}

/** Why there is no GPU to use. A software adapter would only take time from any `cores`. */
async function gpuObstacle({ cores }: Options): Promise<string | undefined> {
  // Browsers hide WebGPU from insecure pages, so this must be asked first.
  if (!isSecureContext) {
    return "this page is insecure, so the browser keeps its GPU from it; ask for an https:// link";
  }
  if (!("gpu" in navigator)) return "this browser has no WebGPU; update it, or try another one";
  const remedy = "turn on graphics acceleration in its settings, or update your graphics driver";
  const adapter = await navigator.gpu.requestAdapter();
  if (!adapter) return `this browser has WebGPU but offers no GPU adapter; ${remedy}`;
  if (cores > 0 && adapter.info.isFallbackAdapter) {
    return `this browser only imitates a GPU in software; ${remedy}`;
  }
  return undefined;
}

const spawn: Spawn = (answered, died) => {
  const thread = new Worker(new URL("core-worker.js", import.meta.url), { type: "module" });
  thread.addEventListener("message", ({ data }: MessageEvent<Outcome>) => answered(data));
  thread.addEventListener("messageerror", () => died(new Error("a core's answer was lost")));
  thread.addEventListener("error", (event) => {
    // Left alone, the error would go on to the page, which would stop every device.
    event.preventDefault();
    died(new Error(event.message || "a core's script did not load"));
  });
  return thread;
};

async function run({ link, options }: Start): Promise<void> {
  const reason = options.gpu ? await gpuObstacle(options) : undefined;
  if (reason !== undefined) {
    if (options.cores === 0) throw new Error(reason);
    report({ type: "device-unused", name: "GPU", reason });
  }
  await init();
  const gpu = options.gpu && reason === undefined;
  await contribute(link, { ...options, gpu }, () => startCore(spawn), report);
}

addEventListener("message", (event: MessageEvent<Start>) => void run(event.data).catch(fail));
// A panic in one of the module's own tasks never reaches the promise that `contribute` returned.
addEventListener("unhandledrejection", (event) => fail(event.reason));
