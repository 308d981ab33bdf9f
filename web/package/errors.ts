// What the package throws and rejects with.

/** What kind of thing went wrong. */
export type ErrorCode =
  /** The request or its data is malformed, or the pool has no such job. */
  | "input"
  /** The link is malformed. */
  | "link"
  /** The package's script or its WebAssembly module cannot be loaded. */
  | "load"
  /** A kernel does not compile. The error is a `KernelError`. */
  | "kernel"
  /** The broker cannot be reached. */
  | "unreachable"
  /** The broker does not accept the link, or the link does not grant this. */
  | "refused"
  /** A public link has run as many jobs as it may for now. */
  | "rate"
  /** This machine has no device that can do it. */
  | "device"
  /** The job ran, and cannot finish. */
  | "failed"
  /** One of the job's items failed. The error is an `ItemError`. */
  | "item"
  /** The job was cancelled, or a signal was aborted. */
  | "cancelled"
  /** The pool was closed or the job was detached. A broker goes on with the job. */
  | "closed"
  /** Pitchin's own thread could not start, or has died. */
  | "internal";

/** Any error of Pitchin's. */
export class PitchinError extends Error {
  override readonly name: string = "PitchinError";
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: { cause?: unknown }) {
    super(message, options);
    this.code = code;
  }
}

/** What is wrong with a kernel, and where. Only an error in the kernel as a whole has no place. */
export interface Diagnosis {
  /** The kernel's name. */
  kernel: string;
  /** The cause, in a sentence. */
  reason: string;
  /** Counted from 1. */
  line: number | undefined;
  /** In characters, from 1. */
  column: number | undefined;
  /** The line as it stands in the source, or the part of a long one around the place. */
  excerpt: string | undefined;
}

/** A kernel that does not compile. The message is all that a compiler would print. */
export class KernelError extends PitchinError implements Diagnosis {
  override readonly name = "KernelError";
  readonly kernel: string;
  readonly reason: string;
  readonly line: number | undefined;
  readonly column: number | undefined;
  readonly excerpt: string | undefined;

  constructor(message: string, diagnosis: Diagnosis) {
    super("kernel", message);
    this.kernel = diagnosis.kernel;
    this.reason = diagnosis.reason;
    this.line = diagnosis.line;
    this.column = diagnosis.column;
    this.excerpt = diagnosis.excerpt;
  }
}

/** An item that failed by its own doing, as it would on any device. */
export interface Failure {
  /** Its position in the job. */
  item: number;
  /** Its value as text, or its file's name. */
  value: string;
  /** The status with which its program exited, if it did. */
  status: number | undefined;
  /** How it ended. */
  reason: string;
  /** The end of its program's standard error. */
  stderr: string;
}

/** The first item to fail, in a job that does not keep going. */
export class ItemError extends PitchinError implements Failure {
  override readonly name = "ItemError";
  readonly item: number;
  readonly value: string;
  readonly status: number | undefined;
  readonly reason: string;
  readonly stderr: string;

  constructor(message: string, failure: Failure) {
    super("item", message);
    this.item = failure.item;
    this.value = failure.value;
    this.status = failure.status;
    this.reason = failure.reason;
    this.stderr = failure.stderr;
  }
}

/** An error as it crosses from a thread, which keeps no classes. */
export interface Told {
  code: ErrorCode;
  message: string;
  diagnosis?: Diagnosis;
  failure?: Failure;
}

/** The error that a thread has told of. */
export function revive({ code, message, diagnosis, failure }: Told): PitchinError {
  if (diagnosis) return new KernelError(message, diagnosis);
  if (failure) return new ItemError(reword(message), { ...failure, reason: reword(failure.reason) });
  return new PitchinError(code, reword(message));
}

/** The key of a request for each flag of the command line. */
const KEYS: Record<string, string> = {
  append: "append",
  each: "each",
  entry: "entry",
  grid: "grid",
  in: "inputs",
  items: "items",
  "keep-going": "keepGoing",
  memory: "memoryBytes",
  out: "outputs",
  reduce: "reduce",
  repeat: "repeat",
  seed: "seed",
  set: "set",
  shape: "shapes",
  "stop-after": "stopAfter",
  swap: "swap",
  "task-size": "taskSize",
  timeout: "timeout",
};

/** Has a message name the keys of a request, where it names the flags of `pitchin run`. */
export function reword(message: string): string {
  const flags = /--([a-z-]+)(?: ([\w.]+)=((?:[\w[\]]|[,.]+(?=[\w\]]))+))?/g;
  return message.replace(flags, (whole, flag: string, name?: string, value?: string) => {
    const key = KEYS[flag];
    if (key === undefined) return whole;
    return name === undefined ? `\`${key}\`` : `\`${key}: { "${name}": ${value} }\``;
  });
}
