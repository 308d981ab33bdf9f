// Folds what a pool's thread tells of a job into its progress, its parts and its result.

import { PitchinError, reword, type Failure } from "./errors.js";
import { describe, Results } from "./job-results.js";
import type { Description, Format, Job, JobEvents, Outputs, Part, Progress, Run, Runs } from "./job.js";
import { messageOf } from "./platform.js";
import type { Call, Event, Line, Order, Planned } from "./pool-line.js";

/** A promise that somebody else settles, and that nobody has to await. */
class Deferred<Value> {
  resolve!: (value: Value) => void;
  reject!: (error: unknown) => void;
  readonly promise = new Promise<Value>((resolve, reject) => Object.assign(this, { resolve, reject }));

  constructor() {
    this.promise.catch(() => undefined);
  }
}

/** What a job needs of its pool. */
export interface Host {
  line: Line;
  isLocal: boolean;
  /** Has the pool wait a moment for this before it closes. */
  linger(promise: Promise<unknown>): void;
}

/** A job that is found by its id, or that is made here of an order which may be refused. */
export type Origin =
  | { id: string; outputs: readonly string[] | undefined }
  | { order(): Order; signal: AbortSignal | undefined };

export class Handle implements Job<Outputs | Runs, Part | Run> {
  progress: Progress = {
    state: "uploading",
    items: 0,
    done: 0,
    inputBytes: 0,
    uploaded: 0,
    devices: 0,
    reasons: [],
    workers: [],
  };
  readonly notices: string[] = [];
  readonly failures: Failure[] = [];

  readonly #host: Host;
  readonly #found: Extract<Origin, { id: string }> | undefined;
  readonly #id = new Deferred<string>();
  readonly #planned = new Deferred<Planned>();
  readonly #result = new Deferred<Outputs | Runs>();
  /** Resolves when there is more to iterate over. */
  #news = new Deferred<void>();
  readonly #listeners = new Set<{ type: keyof JobEvents; listener(event: unknown): void }>();
  #call: Call<void> | undefined;
  #name = "";
  #results: Results | undefined;
  #isOver = false;
  #isDetached = false;
  #cancelled: Promise<void> | undefined;

  constructor(host: Host, origin: Origin) {
    this.#host = host;
    if ("id" in origin) {
      this.#found = origin;
      this.#id.resolve(origin.id);
      return;
    }
    const { signal } = origin;
    const abort = (): void => void this.#cancel(signal?.reason).catch(() => undefined);
    try {
      if (signal?.aborted) throw cancellation(signal.reason);
      this.#start(origin.order());
      signal?.addEventListener("abort", abort);
      const release = (): void => signal?.removeEventListener("abort", abort);
      this.#result.promise.then(release, release);
    } catch (cause) {
      const isOurs = cause instanceof PitchinError;
      this.#fail(isOurs ? cause : new PitchinError("input", messageOf(cause), { cause }));
    }
  }

  get id(): Promise<string> {
    return this.#id.promise;
  }

  get result(): Promise<Outputs | Runs> {
    this.#follow();
    return this.#result.promise;
  }

  on<Type extends keyof JobEvents>(type: Type, listener: (event: JobEvents[Type]) => void): () => void {
    this.#follow();
    const entry = { type, listener };
    this.#listeners.add(entry);
    return () => void this.#listeners.delete(entry);
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Part | Run, void> {
    this.#follow();
    let results: Results | undefined;
    let next: (() => Part | Run | undefined) | undefined;
    for (;;) {
      if (results !== this.#results) [results, next] = [this.#results, this.#results?.reader()];
      const part = next?.();
      if (part) yield part;
      else if (this.#isOver) break;
      else await this.#news.promise;
    }
    await this.#result.promise;
  }

  async describe(): Promise<Description> {
    const asked = this.#found && this.#host.line.ask<Planned>({ type: "describe", ...this.#found });
    return describe(await (asked ?? this.#planned.promise));
  }

  async file(name: string, format: Format): Promise<Uint8Array<ArrayBuffer>> {
    await this.result;
    const results = this.#results!;
    const isStdout = results.planned.kind === "program" && name === "stdout" && format === "bin";
    return isStdout ? results.stdout() : this.#host.line.ask(results.encode(name, format));
  }

  cancel(): Promise<void> {
    return this.#cancel(undefined);
  }

  detach(): void {
    // Nobody else could finish a local job.
    if (this.#host.isLocal) return;
    const leave = (): void => {
      this.#isDetached = !this.#isOver;
      this.#fail(new PitchinError("closed", "the job is detached"));
      if (!this.#cancelled) this.#call?.stop("drop");
    };
    if (this.#found) leave();
    else this.id.then(leave, () => undefined);
  }

  #start(order: Order): void {
    this.#call = this.#host.line.call(order, (event) => {
      try {
        if (!this.#isOver) this.#hear(event);
      } catch (cause) {
        const message = `the job's results do not fit in memory: ${messageOf(cause)}`;
        this.#isDetached = true;
        this.#fail(new PitchinError("failed", message, { cause }));
        this.#call?.stop("drop");
      }
    });
    this.#call.answer.then(() => this.#succeed()).catch((error: unknown) => this.#fail(error));
  }

  #follow(): void {
    if (this.#found && !this.#call && !this.#isOver) this.#start({ type: "follow", ...this.#found });
  }

  #cancel(cause: unknown): Promise<void> {
    if (!this.#cancelled) this.#host.linger((this.#cancelled = this.#tellToCancel()));
    this.#fail(cancellation(cause));
    return this.#cancelled;
  }

  async #tellToCancel(): Promise<void> {
    if (this.#found || this.#isDetached) {
      this.#call?.stop("drop");
      return this.#host.line.ask({ type: "cancel", id: await this.id });
    }
    // A job may not have reached its broker yet, so this has to go the same way.
    this.#call?.stop(this.#host.isLocal ? "drop" : "cancel");
    await this.#call?.answer.catch((error: PitchinError) => {
      if (error.code === "closed" && !this.#host.isLocal) throw error;
    });
  }

  #hear(event: Event): void {
    switch (event.type) {
      case "planned": {
        const { items, inputBytes, notices } = event.description;
        this.#name = event.id;
        this.#results = new Results(event.description);
        this.#planned.resolve(event.description);
        this.progress = { ...this.progress, items, inputBytes };
        return this.#notify(notices);
      }
      case "uploaded": {
        const state = this.progress.state === "reconnecting" ? "uploading" : this.progress.state;
        if (event.bytes === this.progress.inputBytes) this.#id.resolve(this.#name);
        return this.#advance({ state, uploaded: event.bytes, reasons: [] });
      }
      case "reconnecting":
        return this.#advance({ state: "reconnecting", reasons: [event.reason] });
      case "status": {
        const { state, items, done, devices, reasons = [], workers = [] } = event;
        const isLive = state === "uploading" || state === "waiting" || state === "running";
        // A small job may be running before it is durable.
        if (this.#host.isLocal || !isLive) this.#id.resolve(this.#name);
        const hasInputs = state === "done" || this.#host.isLocal || (this.#found && state !== "uploading");
        const uploaded = hasInputs ? this.progress.inputBytes : this.progress.uploaded;
        this.#notify(event.notices);
        return this.#advance({ state, items, done, devices, reasons, workers, uploaded });
      }
      case "failure": {
        const failure = { ...event.failure, reason: reword(event.failure.reason) };
        this.failures.push(failure);
        return this.#emit("failure", failure);
      }
      case "restart":
        this.#results &&= new Results(this.#results.planned);
        return;
      case "numbers":
      case "run":
        this.#results?.take(event);
        return this.#wake();
    }
  }

  #advance(changes: Partial<Progress>): void {
    const [before, after] = [this.progress, { ...this.progress, ...changes }];
    this.progress = after;
    if (JSON.stringify(before) !== JSON.stringify(after)) this.#emit("progress", after);
  }

  /** The list only grows. */
  #notify(notices: string[]): void {
    for (const notice of notices.slice(this.notices.length).map(reword)) {
      this.notices.push(notice);
      this.#emit("notice", notice);
    }
  }

  #emit<Type extends keyof JobEvents>(type: Type, event: JobEvents[Type]): void {
    for (const entry of this.#listeners) {
      // A listener that throws is reported as uncaught, and does the job no harm.
      if (entry.type === type) queueMicrotask(() => this.#listeners.has(entry) && entry.listener(event));
    }
  }

  #wake(): void {
    this.#news.resolve();
    this.#news = new Deferred();
  }

  #succeed(): void {
    if (this.#isOver) return;
    this.#result.resolve(this.#results!.whole());
    this.#isOver = true;
    this.#wake();
  }

  #fail(error: unknown): void {
    if (this.#isOver) return;
    this.#isOver = true;
    const code = error instanceof PitchinError ? error.code : undefined;
    if (code !== "closed") this.#advance({ state: code === "cancelled" ? code : "failed", devices: 0 });
    for (const deferred of [this.#id, this.#planned, this.#result]) deferred.reject(error);
    this.#wake();
  }
}

function cancellation(cause: unknown): PitchinError {
  return new PitchinError("cancelled", "the job was cancelled", cause === undefined ? {} : { cause });
}
