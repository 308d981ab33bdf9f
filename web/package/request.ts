// What a job is asked for with. The keys are the flags of `pitchin run`.

/** A typed array of any kind of number. */
export type Numbers = ArrayBufferView & ArrayLike<number | bigint>;

/** Numbers in C order, with a shape whose last axes may describe one element. */
export interface Tensor {
  data: Numbers;
  shape: readonly number[];
}

/** Bytes, or text that stands for its UTF-8. */
export type Contents = string | ArrayBuffer | ArrayBufferView;

/** A file. For a kernel, its name ends in `.npy`, `.safetensors[#KEY]`, `.json`, `.png` or `.bin`. */
export interface NamedFile {
  name: string;
  bytes: Contents;
}

/** A number, nested arrays, or an object for a struct. */
export type Value =
  | number
  | bigint
  | boolean
  | Numbers
  | readonly Value[]
  | { readonly [member: string]: Value };

/** A buffer's starting value. It is laid out from the buffer's WGSL type, so it has no padding. */
export type Input = Value | Tensor | NamedFile;

/** The whole numbers from one to the other, both included. */
export interface Range {
  from: number | bigint;
  to: number | bigint;
}

/** WGSL source, and what messages call it. */
export type Kernel = string | { name: string; source: string };

/** Lengths along one or more axes. */
export type Shape = number | readonly number[];

/** What any job may state. */
export interface Policy {
  /** What people call the job. Volunteers see it. */
  name?: string | undefined;
  /** Whether an item that fails leaves the others running. */
  keepGoing?: boolean | undefined;
  /** The items in each task. Without it, tasks are sized to each device. */
  taskSize?: number | undefined;
  /** The longest that one item may run, in milliseconds. Ten minutes by default. */
  timeout?: number | undefined;
  /** Cancels the job. */
  signal?: AbortSignal | undefined;
}

/** How often something runs. */
export interface Rounds {
  /** The number of rounds. */
  repeat?: number | undefined;
  /** Buffers that trade names between rounds, and not after the last. */
  swap?: Readonly<Record<string, string>> | undefined;
}

/** One dispatch. What it leaves out is the job's. */
export interface Dispatch {
  kernel?: Kernel | undefined;
  /** The entry point, if the kernel has several. */
  entry?: string | undefined;
  /** The invocations on each axis. By default, one for each element of the inputs. */
  grid?: Shape | undefined;
  /** Overrides, buffers and their members, by `NAME[.MEMBER]`. */
  set?: Readonly<Record<string, Value | "{i}">> | undefined;
}

/** One of a job's dispatches. */
export interface Pass extends Dispatch, Rounds {
  /** The buffer of each binding that does not have the buffer of its own name. */
  bind?: Readonly<Record<string, string>> | undefined;
}

/** Passes that repeat together. */
export interface Group extends Rounds {
  passes: readonly Pass[];
}

/** A job of WGSL kernels. */
export interface KernelRequest<Name extends string = string> extends Dispatch, Rounds, Policy {
  /** Dispatches that run in order, and share buffers by name. */
  passes?: readonly (Pass | Group)[] | undefined;
  /** Starting values. They are copied at once, and never changed. */
  inputs?: Readonly<Record<string, Input>> | undefined;
  /** The buffers that are wanted. By default, all that are written. */
  outputs?: readonly Name[] | undefined;
  /** The shapes of runtime-sized arrays, counted in their elements. */
  shapes?: Readonly<Record<string, Shape>> | undefined;
  /** Roles, which are checked like those that are inferred. */
  roles?: Readonly<Record<string, "split" | "shared" | "reduce">> | undefined;
  /** The parts that every pass is cut into. */
  items?: number | undefined;
  /** One `NAME[.MEMBER]`, and its value in each run of the whole job. */
  each?: Readonly<Record<string, Range | Numbers | readonly Input[]>> | undefined;
  /** How the runs' outputs are folded. Those that are not are stacked on a new first axis. */
  reduce?: Readonly<Record<string, "sum" | "min" | "max" | "and" | "or" | "xor">> | undefined;
  /** One list, and the counter that hands out its places. */
  append?: Readonly<Record<string, string>> | undefined;
  /** The number of the list's entries after which the job is done. */
  stopAfter?: number | undefined;
}

/** A job that runs a WASI preview 1 command once for each of some values. */
export interface ProgramRequest extends Policy {
  /** The WebAssembly module. */
  program: ArrayBuffer | ArrayBufferView | NamedFile;
  /** What each run gets: an argument, a line or a file as standard input, or a file in `/in`. */
  each:
    | { arg: Range | readonly (string | number | bigint)[] }
    | { line: readonly string[] }
    | { stdin: readonly (Contents | NamedFile)[] }
    | { file: readonly NamedFile[] };
  /** The arguments, in which `{}` is the value and `{path}` the path of a run's own file. */
  args?: readonly string[] | undefined;
  /** What every run finds in `/in`, by path. */
  files?: Readonly<Record<string, Contents>> | undefined;
  /** Seeds the runs' randomness. */
  seed?: number | bigint | undefined;
  /** The most memory that one run may have. 256 MiB by default. */
  memoryBytes?: number | undefined;
}

/** Any job. */
export type Request = KernelRequest | ProgramRequest;
