// The Web Worker: loads the WebAssembly worker and passes its events to the page.

import init, { contribute, type Options, type WorkerEvent } from "./wasm/pitchin.js";

/** The one message that the page sends. */
export interface Start {
  link: string;
  options: Options;
}

/** What the page is told. Nothing follows `failed`. */
export type Report = WorkerEvent | { type: "failed"; reason: string };

const NO_ADAPTER =
  "this browser has WebGPU but offers no GPU adapter; " +
  "turn on graphics acceleration in its settings, or update your graphics driver";

function report(message: Report): void {
  postMessage(message);
}

function fail(error: unknown): void {
  report({ type: "failed", reason: error instanceof Error ? error.message : String(error) });
}

async function run({ link, options }: Start): Promise<void> {
  // Asked first, so that a device that cannot help is spared the download.
  if (!(await navigator.gpu.requestAdapter())) throw new Error(NO_ADAPTER);
  await init();
  await contribute(link, options, report);
}

addEventListener("message", (event: MessageEvent<Start>) => void run(event.data).catch(fail));
// A panic in one of the module's own tasks never reaches the promise that `contribute` returned.
addEventListener("unhandledrejection", (event) => fail(event.reason));
