// The npm package. Importing it does nothing: the WebAssembly module is loaded on first use.

export { about, type About } from "./about.js";
export type * from "./admin.js";
export { contribute } from "./contribute.js";
export { allCores, memoryBytes } from "./defaults.js";
export { ItemError, KernelError, PitchinError } from "./errors.js";
export type { Diagnosis, ErrorCode, Failure } from "./errors.js";
export type * from "./job.js";
export { preload } from "./load.js";
export { connect, local, type LocalOptions, type Pool } from "./pool.js";
export type * from "./request.js";
export type * from "./volunteer.js";
