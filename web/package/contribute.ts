// Lends this device to a pool. The work is in threads; this end only folds their events into a state.

import { allCores, defaultName, memoryBytes } from "./defaults.js";
import { PitchinError, type Told } from "./errors.js";
import { splitLink } from "./link.js";
import { node } from "./platform.js";
import type { Answer, Request } from "./roles/volunteer.js";
import type { Thread } from "./spawn.js";
import { startThread } from "./start.js";
import { claimIdentity, watchPower } from "./tab.js";
import type {
  ContributeOptions,
  Settings,
  Volunteer,
  VolunteerEvents,
  VolunteerState,
} from "./volunteer.js";
import type { Power, WorkerEvent } from "./wasm/pitchin.js";

/** How long a thread has for handing back its work, before the broker is left to notice. */
const STOP_MS = 3000;

/**
 * Starts working for the pool at `link`, and reconnects for as long as it takes. Resolves once the
 * link and the options are found good, before the first event. In a page, ask the visitor first.
 */
export async function contribute(link: string, options: ContributeOptions = {}): Promise<Volunteer> {
  const volunteer = new Contribution();
  await volunteer.start(link, options);
  return volunteer;
}

class Contribution implements Volunteer {
  readonly ended: Promise<void>;
  #settle!: (error: Error | undefined) => void;
  #thread: Thread<Request> | undefined;
  /** Aborts when the work has ended, which lets go of all that it holds. */
  readonly #done = new AbortController();
  readonly #listeners = new Set<{ type: string; listener(event: object): void }>();
  /** Those who wait for `start` and each `set`, oldest first. */
  readonly #waiting: ((error: Error | undefined) => void)[] = [];
  #state: VolunteerState = {
    activity: "connecting",
    reason: undefined,
    job: undefined,
    devices: [],
    unused: [],
    items: 0,
    accepted: 0,
  };

  constructor() {
    this.ended = new Promise((resolve, reject) => {
      this.#settle = (error) => (error ? reject(error) : resolve());
    });
  }

  async start(link: string, { signal, ...given }: ContributeOptions): Promise<void> {
    const { url } = splitLink(link);
    const done = this.#done.signal;
    let power: Power = "unknown";
    const tell = (now: Power): void => {
      power = now;
      this.#thread?.postMessage({ type: "power", power });
    };
    const owner = { heard: this.#hear.bind(this), died: this.#end.bind(this) };
    try {
      const inTab = !node();
      const [thread, identity] = await Promise.all([
        startThread<Request, Answer>("volunteer", owner, signal),
        inTab ? claimIdentity(url, done) : undefined,
        inTab ? watchPower(tell, done) : undefined,
      ]);
      // Its script may have failed to load in the meantime.
      if (done.aborted) await this.ended;
      this.#thread = thread;
      const options = {
        ...given,
        name: given.name ?? defaultName(),
        identity: given.identity ?? identity,
        intensity: given.intensity ?? 50,
        cores: given.cores ?? allCores(),
        gpu: given.gpu ?? inTab,
        memoryBytes: given.memoryBytes ?? memoryBytes(),
      };
      await this.#ask({ type: "start", link, options, power });
      signal?.throwIfAborted();
    } catch (error) {
      // The caller hears of it from `contribute`, and never sees `ended`.
      this.ended.catch(() => undefined);
      this.#end(undefined);
      throw error;
    }
    signal?.addEventListener("abort", () => void this.stop(), { signal: done });
  }

  get state(): VolunteerState {
    return this.#state;
  }

  pause(): void {
    this.#thread?.postMessage({ type: "pause" });
  }

  resume(): void {
    this.#thread?.postMessage({ type: "resume" });
  }

  async set(settings: Settings): Promise<void> {
    await this.#ask({ type: "set", settings });
    // Giving up on a GPU that was never there restarts nothing, and so brings no event.
    const unused = this.#state.unused.filter(({ name }) => settings.gpu !== false || name !== "GPU");
    if (unused.length === this.#state.unused.length) return;
    this.#state = { ...this.#state, unused };
    this.#emit("change", this.#state);
  }

  async stop(): Promise<void> {
    this.#thread?.postMessage({ type: "stop" });
    const timer = setTimeout(() => this.#end(undefined), STOP_MS);
    await this.ended.catch(() => undefined);
    clearTimeout(timer);
  }

  on<Type extends keyof VolunteerEvents>(
    type: Type,
    listener: (event: VolunteerEvents[Type]) => void,
  ): () => void {
    const entry = { type, listener };
    this.#listeners.add(entry);
    return () => void this.#listeners.delete(entry);
  }

  #ask(request: Request): Promise<void> {
    return new Promise((resolve, reject) => {
      if (!this.#thread) return resolve();
      this.#thread.postMessage(request);
      this.#waiting.push((error) => (error ? reject(error) : resolve()));
    });
  }

  #hear(answer: Answer): void {
    if (answer.type === "done") return this.#waiting.shift()?.(errorOf(answer.failure));
    if (answer.type === "ended") return this.#end(errorOf(answer.failure));
    const change = changeOf(this.#state, answer);
    this.#state = { ...this.#state, ...change };
    this.#emit(answer.type, answer);
    if (change) this.#emit("change", this.#state);
  }

  #end(error: Error | undefined): void {
    if (this.#done.signal.aborted) return;
    this.#done.abort();
    this.#thread?.close();
    this.#thread = undefined;
    for (const settle of this.#waiting.splice(0)) settle(error);
    this.#state = { ...this.#state, activity: "stopped", reason: error?.message, job: undefined };
    this.#emit("change", this.#state);
    this.#settle(error);
  }

  #emit<Type extends keyof VolunteerEvents>(type: Type, event: VolunteerEvents[Type]): void {
    for (const entry of this.#listeners) {
      if (entry.type !== type) continue;
      try {
        entry.listener(event);
      } catch (error) {
        // As with the DOM's events, it is reported as uncaught and holds up nobody else.
        queueMicrotask(() => {
          throw error;
        });
      }
    }
  }
}

function errorOf(failure: Told | undefined): PitchinError | undefined {
  return failure && new PitchinError(failure.code, failure.message);
}

function changeOf(state: VolunteerState, event: WorkerEvent): Partial<VolunteerState> | undefined {
  switch (event.type) {
    case "starting":
      return { activity: "connecting", reason: undefined, job: undefined, devices: [], unused: [] };
    case "device": {
      const { type: _, ...device } = event;
      return { devices: [...state.devices, device] };
    }
    case "device-unused": {
      const { name, reason } = event;
      return { unused: [...state.unused.filter((other) => other.name !== name), { name, reason }] };
    }
    case "working":
      return { activity: "working", reason: undefined, job: event.job };
    case "idle": {
      const { cause, reason } = event;
      const activity = cause === "paused" || cause === "reconnecting" ? cause : "idle";
      return { activity, reason, job: undefined };
    }
    case "computed":
      return { items: state.items + event.items };
    case "accepted":
      return { accepted: state.accepted + event.items };
    case "connected":
    case "disconnected":
    case "device-failed":
      return undefined;
  }
}
