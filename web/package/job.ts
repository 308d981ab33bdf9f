// A job as its submitter sees it.

import type { Failure } from "./errors.js";

/** An output's numbers, in C order and with no padding. Only sums and mixed structs have 64 bits. */
export type Data =
  | Float32Array<ArrayBuffer>
  | Uint32Array<ArrayBuffer>
  | Int32Array<ArrayBuffer>
  | Float64Array<ArrayBuffer>
  | BigUint64Array<ArrayBuffer>
  | BigInt64Array<ArrayBuffer>;

/** The result of a job of kernels. */
export type Outputs<Name extends string = string> = Record<Name, Data>;

/** Some of an output, along its first axis: rows of a grid job, items of an each job, or entries. */
export interface Part {
  /** The output. */
  name: string;
  /** The index of its first row. If the job has to start again, so does this. */
  offset: number;
  /** A view of the array that becomes the result. */
  data: Data;
  /** The number of rows, and then the output's other axes. */
  shape: number[];
}

/** What one run of a WASI program has written. A run that failed has none. */
export interface Run {
  /** Its position in the job. */
  item: number;
  /** Its value as text, or its file's name. */
  value: string;
  stdout: Uint8Array<ArrayBuffer>;
  stderr: Uint8Array<ArrayBuffer>;
  /** What it left in `/out`, by path. The paths are a volunteer's word. */
  files: Record<string, Uint8Array<ArrayBuffer>>;
}

/** The result of a WASI program's job. */
export interface Runs {
  /** The standard output of all runs, in order. */
  stdout: Uint8Array<ArrayBuffer>;
  runs: Run[];
}

/** What a job is doing. */
export type State = "uploading" | "waiting" | "running" | "done" | "failed" | "cancelled";

/** How a job is going. */
export interface Progress {
  /** It is `done` once its results are durable, which may be before all of them have come. */
  state: State | "reconnecting";
  /** The items in the job, and those that have a result. */
  items: number;
  done: number;
  /** The bytes of its inputs, and those that are durable. */
  inputBytes: number;
  uploaded: number;
  /** The devices that are working on it. */
  devices: number;
  /** Why it is waiting, or reconnecting. */
  reasons: string[];
  /** Who computed it, once it is done. A public link is not told. */
  workers: { name: string; device: string; items: number }[];
}

/** The formats in which an output can be had as a file. */
export type Format = "npy" | "safetensors" | "json" | "png" | "bin";

/** One output of a job of kernels. */
export interface Output {
  /** The buffer, or `BUFFER.MEMBER` for a member in front of its array. */
  name: string;
  /** Its WGSL type. */
  type: string;
  /** The kind of number in its data. */
  scalar: "f32" | "u32" | "i32" | "f64" | "u64" | "i64";
  /** The axes of its data, those of an element last. The first of a list is its room. */
  shape: number[];
  /** The members of an element that is a struct, and where each one's numbers are among its own. */
  members: { name: string; offset: number; length: number }[];
  /** The formats that can hold it. With `png`, it is `[H, W]` of RGBA `u32` or `[H, W, 4]` floats. */
  formats: Format[];
}

/** What a job is, and what it gives. */
export interface Description {
  name: string;
  kind: "grid" | "each" | "program";
  items: number;
  /** A program has none. */
  outputs: Output[];
  /** What the submitter should know about how it is cut. */
  notices: string[];
}

/** What a job tells its listeners. */
export interface JobEvents {
  progress: Progress;
  notice: string;
  /** An item has failed, in a job that keeps going. */
  failure: Failure;
}

/**
 * A job. Iterating over it gives its parts in order, from the first whenever the loop begins, and
 * throws what `result` rejects with. Leaving the loop does not cancel it.
 */
export interface Job<Result = Outputs, Piece = Part> extends AsyncIterable<Piece> {
  /** Resolves once the job's inputs are durable. From then on it outlives its submitter. */
  readonly id: Promise<string>;
  readonly result: Promise<Result>;
  readonly progress: Progress;
  readonly notices: readonly string[];
  /** The items that have failed so far, in a job that keeps going. */
  readonly failures: readonly Failure[];
  /** Returns what removes the listener. */
  on<Type extends keyof JobEvents>(type: Type, listener: (event: JobEvents[Type]) => void): () => void;
  describe(): Promise<Description>;
  /** One of the result's arrays as a file. A program has `stdout`, as `bin`. */
  file(name: string, format: Format): Promise<Uint8Array<ArrayBuffer>>;
  /** Ends the job for everybody, and resolves when the pool has heard. */
  cancel(): Promise<void>;
  /** Stops following the job, once it has an id, and leaves it to the broker. */
  detach(): void;
}

/** A job that runs a WASI program. */
export type ProgramJob = Job<Runs, Run>;
