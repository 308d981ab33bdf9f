// The messages between a pool and its thread: orders, what they tell meanwhile, and their answers.

import { PitchinError, revive, type Failure, type Told } from "./errors.js";
import type { Description, Format, Output, Progress, Run, State } from "./job.js";
import type { Parcel } from "./request-order.js";
import type { Thread } from "./spawn.js";
import { startThread } from "./start.js";

/** One of a job's buffers. Its first array is its rows, and any others are the members in front. */
export interface Layout {
  /** What the thread needs to make a file of it. */
  layout: Uint8Array;
  isList: boolean;
  formats: Format[];
  arrays: Omit<Output, "formats">[];
}

/** A description, as the thread gives it. */
export interface Planned extends Omit<Description, "outputs"> {
  outputs: Layout[];
  inputBytes: number;
}

/** What a thread is asked for. With no `outputs`, all are wanted. */
export type Order =
  | { type: "connect"; link: string }
  | { type: "local"; hardware: { gpu: boolean; cores: number; memoryBytes: number } }
  | ({ type: "run" | "check"; outputs?: readonly string[] | undefined } & Parcel)
  | { type: "follow" | "describe"; id: string; outputs: readonly string[] | undefined }
  | { type: "cancel" | "explain"; id: string }
  | { type: "jobs" | "workers" | "invites" }
  | { type: "joinCode"; id: string | undefined }
  | { type: "encode"; layout: Uint8Array; format: Format; rows: number; arrays: Uint8Array[] };

/** What a job tells while it runs. */
export type Event =
  | { type: "planned"; id: string; description: Planned }
  | { type: "uploaded"; bytes: number }
  | { type: "reconnecting"; reason: string }
  | ({ type: "status"; state: State; notices: string[] } & Pick<Progress, "items" | "done" | "devices"> &
      Partial<Pick<Progress, "reasons" | "workers">>)
  | { type: "numbers"; name: string; bytes: Uint8Array<ArrayBuffer> }
  | ({ type: "run"; files: [string, Uint8Array<ArrayBuffer>][] } & Omit<Run, "files">)
  | { type: "failure"; failure: Failure }
  | { type: "restart" };

export type Message = { call: number } & ({ order: Order } | { stop: "cancel" | "drop" });
export type Answer = { call: number } & ({ event: Event } | { value: unknown } | { error: Told });

/** An order that is being carried out. */
export interface Call<Value> {
  answer: Promise<Value>;
  /** Cancels its job, or gives it up. It is answered either way. */
  stop(how: "cancel" | "drop"): void;
}

interface Waiter {
  hear: ((event: Event) => void) | undefined;
  resolve(value: unknown): void;
  reject(error: Error): void;
}

/** A pool's end of the messages. */
export class Line {
  #thread: Thread<Message> | undefined;
  /** Why no more can be asked. */
  #end: Error | undefined;
  #calls = 0;
  readonly #waiters = new Map<number, Waiter>();

  /** Starts a thread, and has it carry out its `first` order. */
  static async open(first: Order, signal: AbortSignal | undefined): Promise<Line> {
    const line = new Line();
    const owner = {
      heard: (answers: Answer[]) => answers.forEach((answer) => line.#hear(answer)),
      died: (error: Error) => line.close(error),
    };
    line.#thread = await startThread<Message, Answer[]>("submitter", owner, signal);
    const abort = (): void => line.close();
    signal?.addEventListener("abort", abort);
    try {
      signal?.throwIfAborted();
      await line.ask(first);
      return line;
    } catch (error) {
      line.close();
      throw signal?.aborted ? signal.reason : error;
    } finally {
      signal?.removeEventListener("abort", abort);
    }
  }

  /** The copies of a request's data are handed over. */
  call<Value>(order: Order, hear?: (event: Event) => void): Call<Value> {
    const call = ++this.#calls;
    const answer = new Promise<Value>((resolve, reject) => {
      if (this.#end) throw this.#end;
      const files = "files" in order ? [...order.files.values()] : [];
      const handed = files.map(({ bytes }) => bytes.buffer);
      this.#thread?.postMessage({ call, order }, handed);
      this.#waiters.set(call, { hear, resolve, reject });
    });
    return { answer, stop: (stop) => this.#thread?.postMessage({ call, stop }) };
  }

  ask<Value>(order: Order): Promise<Value> {
    return this.call<Value>(order).answer;
  }

  close(reason: Error = new PitchinError("closed", "the pool is closed")): void {
    this.#end ??= reason;
    this.#thread?.close();
    this.#thread = undefined;
    for (const waiter of this.#waiters.values()) waiter.reject(this.#end);
    this.#waiters.clear();
  }

  #hear(answer: Answer): void {
    const waiter = this.#waiters.get(answer.call);
    if ("event" in answer) return waiter?.hear?.(answer.event);
    this.#waiters.delete(answer.call);
    if ("error" in answer) waiter?.reject(revive(answer.error));
    else waiter?.resolve(answer.value);
  }
}
