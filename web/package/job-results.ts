// A job's results as far as they have come. Parts are views of them, and so take no memory.

import { PitchinError, reword } from "./errors.js";
import type { Data, Description, Format, Outputs, Part, Run, Runs } from "./job.js";
import type { Event, Order, Planned } from "./pool-line.js";

const ARRAYS = {
  f32: Float32Array,
  u32: Uint32Array,
  i32: Int32Array,
  f64: Float64Array,
  u64: BigUint64Array,
  i64: BigInt64Array,
};

/** What the public is told of a plan. */
export function describe({ name, kind, items, outputs, notices }: Planned): Description {
  const all = outputs.flatMap(({ arrays, formats }) =>
    arrays.map((array, index) => ({ ...array, formats: index === 0 ? formats : [] })),
  );
  return { name, kind, items, outputs: all, notices: notices.map(reword) };
}

/** One array, which fills from its start. */
class Filling {
  readonly name: string;
  readonly #Data: (typeof ARRAYS)[keyof typeof ARRAYS];
  /** Its axes but the first, and the numbers that they span. */
  readonly #axes: number[];
  readonly #row: number;
  /** The bytes that it will have. A list's are not known. */
  readonly #size: number;
  #bytes = new Uint8Array(0);
  #filled = 0;

  constructor({ name, scalar, shape }: Planned["outputs"][number]["arrays"][number], isList: boolean) {
    this.name = name;
    this.#Data = ARRAYS[scalar];
    this.#axes = shape.slice(1);
    this.#row = this.#axes.reduce((product, length) => product * length, 1);
    this.#size = isList ? 0 : (shape[0] ?? 0) * this.#row * this.#Data.BYTES_PER_ELEMENT;
  }

  /** The rows that are whole. */
  get rows(): number {
    return this.#filled && Math.floor(this.#filled / this.#Data.BYTES_PER_ELEMENT / this.#row);
  }

  push(bytes: Uint8Array<ArrayBuffer>): void {
    const end = this.#filled + bytes.length;
    if (this.#filled === 0 && end >= this.#size) {
      this.#bytes = bytes;
    } else {
      if (end > this.#bytes.length) this.#resize(this.#size || 2 * end);
      this.#bytes.set(bytes, this.#filled);
    }
    this.#filled = end;
  }

  part(offset: number): Part {
    const [rows, start] = [this.rows - offset, offset * this.#row * this.#Data.BYTES_PER_ELEMENT];
    const data = new this.#Data(this.#bytes.buffer, start, rows * this.#row);
    return { name: this.name, offset, data, shape: [rows, ...this.#axes] };
  }

  /** All that has come, in a buffer that holds nothing else. */
  whole(): Data {
    if (this.#bytes.length > this.#filled) this.#resize(this.#filled);
    return new this.#Data(this.#bytes.buffer);
  }

  #resize(length: number): void {
    const old = this.#bytes.subarray(0, this.#filled);
    this.#bytes = new Uint8Array(length);
    this.#bytes.set(old);
  }
}

/** The results under one plan. */
export class Results {
  readonly planned: Planned;
  readonly #arrays: Map<string, Filling>;
  readonly #runs: Run[] = [];

  constructor(planned: Planned) {
    this.planned = planned;
    const all = planned.outputs.flatMap(({ arrays, isList }) => arrays.map((it) => new Filling(it, isList)));
    this.#arrays = new Map(all.map((array) => [array.name, array]));
  }

  take(event: Extract<Event, { type: "numbers" | "run" }>): void {
    if (event.type === "numbers") return this.#arrays.get(event.name)?.push(event.bytes);
    const { item, value, stdout, stderr, files } = event;
    this.#runs.push({ item, value, stdout, stderr, files: Object.fromEntries(files) });
  }

  /** Returns what gives the next part, from the first on, if one has come. */
  reader(): () => Part | Run | undefined {
    const given = new Map<Filling, number>();
    let runs = 0;
    return () => {
      if (runs < this.#runs.length) return this.#runs[runs++];
      for (const array of this.#arrays.values()) {
        const offset = given.get(array) ?? 0;
        if (array.rows === offset) continue;
        // To the back of the line, so that an array which keeps growing holds up no other.
        this.#arrays.delete(array.name);
        this.#arrays.set(array.name, array);
        given.set(array, array.rows);
        return array.part(offset);
      }
      return undefined;
    };
  }

  whole(): Outputs | Runs {
    if (this.planned.kind === "program") return { stdout: this.stdout(), runs: this.#runs };
    const names = this.planned.outputs.flatMap(({ arrays }) => arrays.map(({ name }) => name));
    return Object.fromEntries(names.map((name) => [name, this.#arrays.get(name)!.whole()]));
  }

  stdout(): Uint8Array<ArrayBuffer> {
    const all = new Uint8Array(this.#runs.reduce((sum, run) => sum + run.stdout.length, 0));
    this.#runs.reduce((offset, run) => (all.set(run.stdout, offset), offset + run.stdout.length), 0);
    return all;
  }

  /** The order that makes a file of an output. */
  encode(name: string, format: Format): Order {
    const output = this.planned.outputs.find(({ arrays }) => arrays[0]?.name === name);
    if (!output) throw new PitchinError("input", `the job has no output \`${name}\` for a .${format}`);
    const arrays = output.arrays.map((it) => new Uint8Array(this.#arrays.get(it.name)!.whole().buffer));
    return { type: "encode", layout: output.layout, format, rows: this.#arrays.get(name)!.rows, arrays };
  }
}
