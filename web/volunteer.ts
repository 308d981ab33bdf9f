// Volunteers this tab: runs the Web Worker, and folds its events into a status to show.

import type { Options } from "./wasm/pitchin.js";
import type { Report, Start } from "./worker.js";

/** What the tab is doing. */
export type Status =
  | { state: "off" | "connecting" | "waiting" }
  | { state: "working"; kernel: string }
  | { state: "reconnecting" | "error"; reason: string };

/** Hears how the work goes. An `error` status is the last thing that it hears. */
export interface Observer {
  status(status: Status): void;
  /** A device has been tested, or has had some `trouble`. */
  device(name: string, trouble?: string): void;
  computed(items: number): void;
}

/** The most bytes that the WebAssembly worker takes, whatever it is offered. */
const MOST_BYTES = 2 ** 30;
/** Each core has its own copy of a job's shared buffers, so more would crowd each other out. */
const MOST_CORES = 32;

/** The bytes to lend: at most a quarter of the device's memory, which only some browsers tell. */
export function memoryBytes(): number {
  const gibibytes = "deviceMemory" in navigator ? Number(navigator.deviceMemory) : 4;
  return Math.min((gibibytes * 2 ** 30) / 4, MOST_BYTES);
}

/** The cores that may be lent. */
export function allCores(): number {
  return Math.min(navigator.hardwareConcurrency, MOST_CORES);
}

/** Contributes until the returned function is called, or an error ends the work. */
export function volunteer(options: Options, observer: Observer): () => void {
  const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  const release = stayAwake();
  const stop = (): void => {
    worker.terminate();
    release();
  };
  const fail = (reason: string): void => {
    stop();
    observer.status({ state: "error", reason });
  };

  // A task goes on while the socket is down, so the two are tracked apart.
  let offline: Status | undefined = { state: "connecting" };
  let activity: Status = { state: "waiting" };
  worker.addEventListener("message", ({ data: report }: MessageEvent<Report>) => {
    switch (report.type) {
      case "failed":
        return fail(report.reason);
      case "device":
        return observer.device(report.name);
      case "device-unused":
        return observer.device(report.name, `not used: ${report.reason}`);
      case "device-failed":
        return observer.device(report.name, `last fault: ${report.reason}`);
      case "computed":
        return observer.computed(report.items);
      case "connected":
        offline = undefined;
        break;
      case "disconnected":
        offline = { state: "reconnecting", reason: report.reason };
        break;
      case "working":
        activity = { state: "working", kernel: report.kernel };
        break;
      case "idle":
        activity = { state: "waiting" };
        break;
    }
    observer.status(offline ?? activity);
  });
  // A script that does not load gives a bare event, with no message.
  worker.addEventListener("error", ({ message }) => fail(message || "the broker is not there"));

  worker.postMessage({ link: location.href, options } satisfies Start);
  observer.status(offline);
  return stop;
}

/** Holds a Web Lock, which keeps a hidden tab from being frozen, and returns its release. */
function stayAwake(): () => void {
  // An insecure page has no locks. It works all the same, for as long as the browser lets it.
  if (!isSecureContext) return () => undefined;
  const { promise, resolve } = Promise.withResolvers<void>();
  // Shared, so that every tab holds it. A browser that blocks site data refuses; work goes on.
  navigator.locks.request("pitchin", { mode: "shared" }, () => promise).catch(console.warn);
  return resolve;
}
