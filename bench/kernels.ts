// The kernels on which the CPU executor meets software GPU drivers. At full size, each takes
// lavapipe a fraction of a second on two cores.

import { random, type Shape } from "./workloads.js";

/** A job whose answer is whatever the first driver gives. */
export interface Kernel extends Shape {
  /** The share of its numbers that may differ: fused arithmetic sends a chaotic kernel elsewhere. */
  chaos?: number;
}

function words(length: number, seed: number): Uint32Array {
  return Uint32Array.from(random(length, seed), (r) => Math.imul(r * 2 ** 24, 0x9e3779b1));
}

function line(count: number, workgroup: number): Pick<Shape, "grid" | "workgroup"> {
  return { grid: [count, 1], workgroup: [workgroup, 1] };
}

function square(side: number, workgroup: number): Pick<Shape, "grid" | "workgroup"> {
  return { grid: [side, side], workgroup: [workgroup, workgroup] };
}

/** Each takes the side of its images and matrices; its lists are as long as a few such images. */
type Maker = (side: number) => Kernel;

/** The kernels that the compiler was tuned on. */
export const TUNED: Maker[] = [
  (side) => ({
    name: "mandelbrot",
    ...square(2 * side, 8),
    inputs: { size: Uint32Array.of(2 * side) },
    output: "counts",
    expected: new Uint32Array(4 * side * side),
    chaos: 0.02,
  }),
  (side) => ({
    name: "hash",
    ...line(side * side, 64),
    inputs: { rounds: Uint32Array.of(256) },
    output: "digests",
    expected: new Uint32Array(side * side),
  }),
  (side) => ({
    name: "saxpy",
    ...line(8 * side * side, 256),
    inputs: { xs: random(8 * side * side, 1), ys: random(8 * side * side, 2) },
    output: "sums",
    expected: new Float32Array(8 * side * side),
  }),
  (side) => ({
    name: "stencil",
    ...square(2 * side, 16),
    inputs: { size: Uint32Array.of(2 * side), image: random(4 * side * side, 3) },
    output: "blurred",
    expected: new Float32Array(4 * side * side),
  }),
  (side) => ({
    name: "nbody",
    ...line(16 * side, 64),
    inputs: { bodies: random(64 * side, 4) },
    output: "pulls",
    expected: new Float32Array(64 * side),
  }),
  (side) => ({
    name: "tiled",
    ...square(side, 16),
    inputs: { n: Uint32Array.of(side), a: random(side * side, 5), b: random(side * side, 6) },
    output: "c",
    expected: new Float32Array(side * side),
  }),
  (side) => ({
    name: "scan",
    ...line(8 * side * side, 256),
    inputs: { values: words(8 * side * side, 7) },
    output: "sums",
    expected: new Uint32Array(8 * side * side),
  }),
  (side) => ({
    name: "histogram",
    ...line(8 * side * side, 256),
    inputs: { words: words(8 * side * side, 8) },
    output: "bins",
    expected: new Uint32Array(256),
  }),
];

/** Kernels that were written after the tuning, to show how far it carries. */
export const UNTUNED: Maker[] = [
  (side) => ({
    name: "pathtrace",
    ...square(side / 2, 8),
    inputs: { size: Uint32Array.of(side / 2) },
    output: "image",
    expected: new Float32Array(side * side),
    chaos: 0.02,
  }),
  (side) => ({
    name: "sha256",
    ...line(side * side, 64),
    inputs: { blocks: words(16 * side * side, 9) },
    output: "digests",
    expected: new Uint32Array(8 * side * side),
  }),
  (side) => {
    const rows = (side * side) / 2;
    const lengths = random(rows, 10).map((r) => Math.floor(32 * r));
    const starts = new Uint32Array(rows + 1);
    lengths.forEach((length, row) => (starts[row + 1] = starts[row]! + length));
    const columns = Uint32Array.from(random(starts[rows]!, 11), (r) => r * rows);
    return {
      name: "sparse",
      ...line(rows, 64),
      inputs: { starts, columns, entries: random(columns.length, 12), xs: random(rows, 13) },
      output: "ys",
      expected: new Float32Array(rows),
    };
  },
];
