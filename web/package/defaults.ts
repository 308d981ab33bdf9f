// What a volunteer lends unless told otherwise.

import { node } from "./platform.js";

/** The most bytes that the WebAssembly worker takes, whatever it is offered. */
const MOST_BYTES = 2 ** 30;
/** Each core has its own copy of a job's shared buffers, so more would crowd each other out. */
const MOST_CORES = 32;

/** A quarter of the device's memory, which only some browsers tell, and at most 1 GiB. */
export function memoryBytes(): number {
  const total =
    node()?.getBuiltinModule("node:os").totalmem() ??
    ("deviceMemory" in navigator ? Number(navigator.deviceMemory) : 4) * 2 ** 30;
  return Math.min(Math.floor(total / 4), MOST_BYTES);
}

/** The cores that may be lent. */
export function allCores(): number {
  const os = node()?.getBuiltinModule("node:os");
  return Math.min(os?.availableParallelism() ?? navigator.hardwareConcurrency, MOST_CORES);
}

/** What the pool's owner sees a volunteer as. */
export function defaultName(): string {
  return node()?.getBuiltinModule("node:os").hostname() ?? `tab on ${location.host}`;
}
