/** How much a volunteer gives. All of it can change while it works. */
export interface Manners {
  /** The share of the time that a device may be busy: a whole number from 1 to 100. */
  intensity: number;
  memoryBytes: number;
  /** Whether to use WebGPU, which must then exist. A software adapter counts only with no `cores`. */
  gpu: boolean;
  /** The CPU cores to use, which may be none. */
  cores: number;
  /** The local hours to work in, such as `"22:00-07:00"`. Without them, always. */
  hours?: string | undefined;
  /** What to do on battery power. The default is to pause. */
  onBattery?: "pause" | "work" | undefined;
}
export interface Options extends Manners {
  name: string;
  /** Up to 16 hexadecimal digits that stay the same across reloads. The default is random. */
  identity?: string | undefined;
  /** The most input to keep in the browser's cache, where there is one. The default is 256 MiB. */
  cacheBytes?: number | undefined;
}
export type Power = "mains" | "battery" | "unknown";
export type IdleCause = "paused" | "battery" | "hours" | "no-work" | "unsuited" | "reconnecting";
export type WorkerEvent =
  /** The devices are being tested, at first and after a change of `gpu`, `cores` or `memoryBytes`. Those told of before are gone. */
  | { type: "starting" }
  | { type: "device"; name: string; kind: "gpu" | "cpu"; vendor: string; backend: string; memoryBytes: number; opsPerSecond: number }
  /** The `GPU` or the `CPU` is left out from the start. */
  | { type: "device-unused"; name: string; reason: string }
  /** A device that was in use has failed. It is opened again, unless that is what failed. */
  | { type: "device-failed"; name: string; reason: string }
  | { type: "connected" }
  | { type: "disconnected"; reason: string }
  /** The last `working` or `idle` says what the worker is doing. */
  | { type: "working"; job: string }
  | { type: "idle"; cause: IdleCause; reason: string }
  /** A device, counted in the order of the `device` events, has computed more items. */
  | { type: "computed"; device: number; items: number }
  /** The broker has taken the results of more items. */
  | { type: "accepted"; items: number };
