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
  device(name: string): void;
  computed(items: number): void;
}

/** The bytes to lend: a quarter of the device's memory, which only some browsers tell. */
export function memoryBytes(): number {
  const gibibytes = "deviceMemory" in navigator ? Number(navigator.deviceMemory) : 4;
  return (gibibytes * 2 ** 30) / 4;
}

/** Why this page cannot work, as far as that shows without touching the GPU or the network. */
export function obstacle(): string | undefined {
  if (!location.hash) return "this link has no token; copy all of it, with the part after the #";
  // Browsers hide WebGPU from insecure pages, so this must be asked first.
  if (!isSecureContext) {
    return "this page is insecure, so the browser keeps its GPU from it; ask for an https:// link";
  }
  if (!("gpu" in navigator)) return "this browser has no WebGPU; update it, or try another one";
  return undefined;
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
      case "device-failed":
        return observer.device(`${report.name} (not used: ${report.reason})`);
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
  const { promise, resolve } = Promise.withResolvers<void>();
  // Shared, so that every tab holds it. A browser that blocks site data refuses; work goes on.
  navigator.locks.request("pitchin", { mode: "shared" }, () => promise).catch(console.warn);
  return resolve;
}
