// Volunteers this machine's CPU from Node, off the main thread.

import { availableParallelism, hostname, totalmem } from "node:os";
import { Worker } from "node:worker_threads";
import type { Options, WorkerEvent } from "../wasm/pitchin.js";
import type { Start } from "./worker.js";

/** What is lent. By default: every core, half of the time, and a quarter of the memory. */
export type Settings = Partial<Omit<Options, "gpu">>;

/** Work in progress, which keeps Node running. */
export interface Volunteer {
  /** Resolves once `stop` has ended every thread, and rejects if an error has ended them. */
  ended: Promise<void>;
  stop(): void;
}

/** Contributes to the broker at `link`, reconnecting as needed. */
export function volunteer(
  link: string,
  settings: Settings,
  onEvent: (event: WorkerEvent) => void,
): Volunteer {
  const options: Options = {
    name: hostname(),
    intensity: 50,
    memoryBytes: Math.floor(totalmem() / 4),
    cores: availableParallelism(),
    ...settings,
    gpu: false,
  };
  const worker = new Worker(new URL("worker.js", import.meta.url), {
    workerData: { link, options } satisfies Start,
    // Node 20 keeps its WebSocket behind a flag, which a thread can be given by itself.
    execArgv: "WebSocket" in globalThis ? [] : ["--experimental-websocket"],
  });
  worker.on("message", onEvent);
  return {
    ended: new Promise((resolve, reject) => worker.on("error", reject).on("exit", () => resolve())),
    // The cores' threads end with the one that started them, even in an endless loop.
    stop: () => void worker.terminate(),
  };
}
