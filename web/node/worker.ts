// The worker thread that loads the WebAssembly worker, starts its cores, and passes on its events.

import { readFile } from "node:fs/promises";
import { parentPort, Worker, workerData } from "node:worker_threads";
import { startCore, type Spawn } from "../core.js";
import init, { contribute, type Options, type WorkerEvent } from "../wasm/pitchin.js";

/** What the thread is started with. */
export interface Start {
  link: string;
  options: Options;
}

const spawn: Spawn = (answered, died) =>
  new Worker(new URL("core-thread.js", import.meta.url))
    .on("message", answered)
    .on("messageerror", died)
    .on("error", died)
    .on("exit", () => died(new Error("a core's thread ended")));

function report(event: WorkerEvent): void {
  parentPort?.postMessage(event);
}

const { link, options }: Start = workerData;
await init({ module_or_path: await readFile(new URL("../wasm/pitchin_bg.wasm", import.meta.url)) });
await contribute(link, options, () => startCore(spawn), report);
