// The types of `contribute`.

/** How much is lent. All of it can be changed while the work goes on. */
export interface Settings {
  /** The share of the time that a device may be busy, from 1 to 100. The default is 50. */
  intensity?: number;
  /** The CPU cores to use, which may be none. The default is `allCores()`. */
  cores?: number;
  /** Whether to use the GPU. The default is `true` in a browser; Node has no WebGPU. */
  gpu?: boolean;
  /** The most memory that jobs may take. The default is `memoryBytes()`. */
  memoryBytes?: number;
  /** The local hours to work in, such as `"22:00-07:00"`. The default is always. */
  hours?: string | undefined;
  /** What to do on battery power, where the browser tells of it. The default is to pause. */
  onBattery?: "pause" | "work";
}

export interface ContributeOptions extends Settings {
  /** What the pool's owner sees. The default is the site's host, or in Node the machine's. */
  name?: string;
  /** Up to 16 hexadecimal digits by which the broker knows this worker. A page keeps its own. */
  identity?: string;
  /** The most input to keep in the browser's cache. The default is 256 MiB. */
  cacheBytes?: number;
  /** Aborting it stops the work. */
  signal?: AbortSignal | undefined;
}

/** A device that has passed its test. */
export interface Device {
  name: string;
  kind: "gpu" | "cpu";
  vendor: string;
  backend: string;
  memoryBytes: number;
  opsPerSecond: number;
}

/** A device that is left out, or has failed. */
export interface Trouble {
  name: string;
  reason: string;
}

export type IdleCause = "paused" | "battery" | "hours" | "no-work" | "unsuited" | "reconnecting";

/** `paused` is by `pause()` alone; the battery and the hours make a volunteer `idle`. */
export type Activity = "connecting" | "working" | "idle" | "paused" | "reconnecting" | "stopped";

/** A snapshot, which is replaced and never changed. */
export interface VolunteerState {
  readonly activity: Activity;
  /** Why nothing is being computed, as a lower-case sentence, or the error that stopped the work. */
  readonly reason: string | undefined;
  /** The name of the job that is being worked on. */
  readonly job: string | undefined;
  readonly devices: readonly Device[];
  readonly unused: readonly Trouble[];
  /** The items computed so far. */
  readonly items: number;
  /** Those of them that the broker has taken. */
  readonly accepted: number;
}

/** What each type of event tells its listeners. */
export interface VolunteerEvents {
  /** Any change of `state`. It follows the event that caused it. */
  change: VolunteerState;
  /** The devices are being tested: at first, and after a change of `gpu`, `cores` or `memoryBytes`. */
  starting: object;
  device: Device;
  "device-unused": Trouble;
  /** A device that was in use has failed. It is opened again, unless that is what failed. */
  "device-failed": Trouble;
  connected: object;
  disconnected: { reason: string };
  working: { job: string };
  idle: { cause: IdleCause; reason: string };
  /** `device` is an index into `state.devices`. */
  computed: { device: number; items: number };
  accepted: { items: number };
}

/** Work in progress. It keeps Node running until it ends. */
export interface Volunteer {
  readonly state: VolunteerState;
  /** Resolves after `stop`. Rejects with a `PitchinError` if no device works or the broker refuses. */
  readonly ended: Promise<void>;
  /** Hands back the work in hand, and takes no more until `resume`. */
  pause(): void;
  resume(): void;
  /** Changes the given settings. If one of them is bad, it rejects and changes none. */
  set(settings: Settings): Promise<void>;
  /** Delivers what is finished, hands back the rest, and ends every thread. It never rejects. */
  stop(): Promise<void>;
  /** Returns a function that removes the listener. */
  on<Type extends keyof VolunteerEvents>(
    type: Type,
    listener: (event: VolunteerEvents[Type]) => void,
  ): () => void;
}
