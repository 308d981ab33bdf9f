// The npm package. Importing it does nothing: the WebAssembly module is loaded on first use.

export { about, type About } from "./about.js";
export { contribute } from "./contribute.js";
export { allCores, memoryBytes } from "./defaults.js";
export { PitchinError } from "./errors.js";
export { preload } from "./load.js";
export type * from "./volunteer.js";
