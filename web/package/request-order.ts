// Puts a request in the form of the client's own, with copies of its data as files in memory.

import { PitchinError } from "./errors.js";
import type * as Asked from "./request.js";

/** A file, or with a `dtype` as NumPy writes it, plain numbers. */
interface Held {
  name: string;
  bytes: Uint8Array<ArrayBuffer>;
  dtype?: string;
  shape?: number[];
}

/** What the thread makes a job of. */
export interface Parcel {
  request: object;
  files: Map<string, Held>;
}

/** The folder of the files that `each` lists, in order. */
const EACH = "each";

const DTYPES: Record<string, string> = {
  BigInt64Array: "i8",
  BigUint64Array: "u8",
  Float16Array: "f2",
  Float32Array: "f4",
  Float64Array: "f8",
  Int8Array: "i1",
  Int16Array: "i2",
  Int32Array: "i4",
  Uint8Array: "u1",
  Uint8ClampedArray: "u1",
  Uint16Array: "u2",
  Uint32Array: "u4",
};

function refuse(message: string): never {
  throw new PitchinError("input", message);
}

/** Unlike `instanceof`, this knows an array from another frame, and Node's `Buffer`. */
function kindOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

function isNumbers(value: unknown): value is Asked.Numbers {
  return Object.hasOwn(DTYPES, kindOf(value));
}

function isBuffer(value: unknown): value is ArrayBuffer {
  return kindOf(value) === "ArrayBuffer";
}

function isList(value: unknown): value is readonly unknown[] {
  return Array.isArray(value);
}

function isFile(value: unknown): value is Asked.NamedFile {
  return typeof Object(value).name === "string" && "bytes" in Object(value);
}

function isTensor(value: unknown): value is Asked.Tensor {
  return isNumbers(Object(value).data) && isList(Object(value).shape);
}

function isData(value: unknown): value is Asked.Numbers | Asked.Tensor | Asked.NamedFile {
  return isNumbers(value) || isTensor(value) || isFile(value);
}

function copy(where: string, contents: unknown): Uint8Array<ArrayBuffer> {
  if (typeof contents === "string") return new TextEncoder().encode(contents);
  if (ArrayBuffer.isView(contents)) {
    return new Uint8Array(contents.buffer, contents.byteOffset, contents.byteLength).slice();
  }
  if (!isBuffer(contents)) refuse(`\`${where}\` takes a string or bytes`);
  return new Uint8Array(contents).slice();
}

/** A copy of a kernel's input, unless that is plain values. */
function dataFile(data: unknown, where: string): Held | undefined {
  if (!isData(data)) return undefined;
  if (isFile(data)) return plainFile(data, where);
  const { data: numbers, shape } = isTensor(data) ? data : { data, shape: data.length };
  const dtype = DTYPES[kindOf(numbers)] ?? "";
  return { name: where, bytes: copy(where, numbers), dtype, shape: axes(`${where}.shape`, shape) };
}

/** A copy of a file, or of bare contents that are then called `unnamed`. */
function plainFile(file: unknown, unnamed: string): Held {
  const { name, bytes } = isFile(file) ? file : { name: unnamed, bytes: file };
  return { name, bytes: copy(name, bytes) };
}

function count<Count extends number | bigint | undefined>(key: string, value: Count): Count {
  const isWhole = typeof value === "bigint" || Number.isSafeInteger(value);
  if (value === undefined || (isWhole && value >= 0)) return value;
  return refuse(`\`${key}\` takes whole numbers from 0 up, and was given ${String(value)}`);
}

function axes(key: string, shape: Asked.Shape): number[] {
  return [shape].flat().map((length) => count(key, length));
}

/** JSON as `--set` takes it. `JSON.stringify` would lose NaN, the infinities and the sign of zero. */
function json(value: unknown): string {
  if (isList(value) || isNumbers(value)) return `[${Array.from<unknown, string>(value, json).join()}]`;
  if (typeof value === "object" && value !== null) {
    return `{${Object.entries(value).map((pair) => pair.map(json).join(":")).join()}}`;
  }
  if (typeof value === "bigint") return String(value);
  if (typeof value === "number" && !Number.isFinite(value)) return `"${value}"`;
  return Object.is(value, -0) ? "-0.0" : JSON.stringify(value ?? null);
}

function named<From, To>(
  record: Readonly<Record<string, From>> | undefined,
  convert: (value: From, name: string) => To,
): { name: string; value: To }[] {
  return Object.entries(record ?? {}).map(([name, value]) => ({ name, value: convert(value, name) }));
}

function only<Entry>(key: string, entries: Entry[]): Entry | undefined {
  if (entries.length > 1) refuse(`\`${key}\` takes one name, and was given ${entries.length}`);
  return entries[0];
}

function nothingElse(what: string, rest: object): void {
  const [key] = Object.entries(rest).find(([, value]) => value !== undefined) ?? [];
  if (key !== undefined) refuse(`${what} has no key \`${key}\``);
}

const same = <Value>(value: Value): Value => value;

class Packer {
  readonly files = new Map<string, Held>();
  /** The path of each kernel, by its name and its source. */
  readonly #kernels = new Map<string, string>();

  add(path: string, held: Held): string {
    if (this.files.has(path)) refuse(`two files are called ${held.name}`);
    this.files.set(path, held);
    return path;
  }

  kernel(kernel: Asked.Kernel | undefined, unnamed: string) {
    if (kernel === undefined) return undefined;
    const { name = "", source } = typeof kernel === "string" ? { source: kernel } : kernel;
    if (typeof source !== "string") refuse("`kernel` takes WGSL source, or { name, source }");
    const key = `${name}\0${source}`;
    const path = `kernels/${this.#kernels.size}/${name || unnamed}`;
    const value = this.#kernels.get(key) ?? this.add(path, { name, bytes: copy("kernel", source) });
    this.#kernels.set(key, value);
    return { name: "kernel", value };
  }

  pass({ kernel, entry, grid, set, bind, ...rest }: Asked.Pass) {
    nothingElse("a pass", rest);
    return {
      kernel: this.kernel(kernel, `kernel-${this.#kernels.size + 1}.wgsl`),
      entry,
      grid: grid === undefined ? undefined : axes("grid", grid),
      values: named(set, json),
      bind: named(bind, same),
    };
  }

  group({ repeat, swap, ...body }: Asked.Pass | Asked.Group) {
    if ("passes" in body) nothingElse("a group of passes", { ...body, passes: undefined });
    const passes = ("passes" in body ? body.passes : [body]).map((pass) => this.pass(pass));
    return { passes, repeat: count("repeat", repeat), swaps: named(swap, same) };
  }

  /** The values of `each`, which are files if `asFile` takes them, and else `asText`. */
  each(values: unknown, asFile: (value: unknown, at: string) => Held | undefined, asText = json) {
    if (!isList(values) && !isNumbers(values)) {
      const { from, to } = Object(values);
      if (![from, to].every((end) => typeof end === "bigint" || Number.isSafeInteger(end))) {
        refuse("`each` takes an array, or { from, to } with whole numbers");
      }
      return { values: { pattern: `${from}..${to}` }, folder: "" };
    }
    const all = Array.from<unknown>(values);
    const files = all.flatMap((value, index) => asFile(value, String(index)) ?? []);
    if (files.length === 0) return { values: { listed: all.map((value) => asText(value)) }, folder: "" };
    if (files.length < all.length) refuse("the values of `each` must all be of one kind");
    for (const file of files) this.add(`${EACH}/${file.name}`, file);
    return { values: { pattern: "*" }, folder: EACH };
  }

  kernels(request: Asked.KernelRequest) {
    const { kernel, entry, grid, set, repeat, swap, passes, inputs, outputs, ...more } = request;
    const { shapes, roles, items, each, reduce, append, stopAfter, ...rest } = more;
    nothingElse("a job of kernels", rest);
    const given = named(inputs, same);
    return {
      kernel: this.kernel(kernel, "kernel.wgsl"),
      groups: (passes ?? []).map((pass) => this.group(pass)),
      inputs: given.flatMap(({ name, value }, index) => {
        const held = dataFile(value, `inputs.${name}`);
        return held ? { name, value: this.add(`inputs/${index}`, held) } : [];
      }),
      values: [
        ...given.flatMap(({ name, value }) => (isData(value) ? [] : { name, value: json(value) })),
        ...named(set, json),
      ],
      outputs: (outputs ?? []).map((name) => ({ name, value: "" })),
      detach: outputs === undefined,
      shapes: named(shapes, (shape, name) => axes(`shapes.${name}`, shape)),
      roles: named(roles, same),
      reductions: named(reduce, same),
      swaps: named(swap, same),
      each: only("each", named(each, (values) => this.each(values, dataFile))),
      append: only("append", named(append, same)),
      grid: grid === undefined ? undefined : axes("grid", grid),
      entry,
      repeat: count("repeat", repeat),
      items: count("items", items),
      stopAfter: count("stopAfter", stopAfter),
    };
  }

  program({ program, each, args, files, seed, memoryBytes, ...rest }: Asked.ProgramRequest) {
    nothingElse("a job of a WASI program", rest);
    const module = plainFile(program, "program.wasm");
    const ways = named<unknown, object>(each, (values, way) =>
      this.each(values, way === "stdin" || way === "file" ? plainFile : () => undefined, String),
    );
    return {
      program: { name: "program", value: this.add(`program/${module.name}`, module) },
      each: only("each", ways) ?? refuse("a WASI program needs `each`"),
      arguments: args ?? [],
      inputs: named(files, (bytes, name) => this.add(`files/${name}`, plainFile(bytes, name))),
      seed: count("seed", seed),
      memoryBytes: count("memoryBytes", memoryBytes),
    };
  }
}

/** Copies all that a request holds, so that its owner may go on to change it. */
export function pack({ name, keepGoing, taskSize, timeout, ...rest }: Asked.Request): Parcel {
  const [packer, work] = [new Packer(), { ...rest, signal: undefined }];
  const request = "program" in work ? packer.program(work) : packer.kernels(work);
  if (timeout !== undefined && !(timeout > 0 && Number.isFinite(timeout))) {
    refuse(`\`timeout\` takes a number of milliseconds, and was given ${timeout}`);
  }
  const milliseconds = Math.ceil(timeout ?? 0);
  const duration = { secs: Math.floor(milliseconds / 1000), nanos: (milliseconds % 1000) * 1e6 };
  const first = [...packer.files.keys()].find((path) => /^(kernels|program)\//.test(path));
  return {
    request: {
      ...request,
      name: name ?? first?.split("/").at(-1) ?? "",
      keepGoing: keepGoing ?? false,
      taskSize: count("taskSize", taskSize),
      timeout: timeout === undefined ? undefined : duration,
    },
    files: packer.files,
  };
}
