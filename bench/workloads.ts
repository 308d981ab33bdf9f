// Compute-bound jobs of different character, each with its answer worked out on the CPU. At full
// size, each takes a few seconds on a software GPU with two cores.

import { readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Dispatch } from "./bare.js";

type Values = Uint32Array | Float32Array;

/** A job for the kernel `bench/kernels/NAME.wgsl`. */
export interface Shape {
  name: string;
  grid: [number, number];
  workgroup: [number, number];
  /** In the order of their bindings. The output's binding is the next. */
  inputs: Record<string, Values>;
  output: string;
  expected: Values;
}

/** The same numbers in [0, 1) on every run, for a given seed. */
export function random(length: number, seed: number): Float32Array {
  let state = seed;
  return Float32Array.from({ length }, () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return (state >>> 8) / 2 ** 24;
  });
}

function collatz(quick: boolean): Shape {
  // No sequence that starts at or below this outgrows 32 bits.
  const largest = 150_000;
  const run = 20;
  const steps = Uint32Array.from({ length: largest + 1 }, (_, start) => {
    let taken = 0;
    for (let n = start; n > 1; n = n % 2 ? 3 * n + 1 : n / 2) taken++;
    return taken;
  });
  const count = quick ? 20_000 : 1_000_000;
  const firsts = Uint32Array.from(random(count, 1), (r) => 1 + r * (largest - run));
  return {
    name: "collatz",
    grid: [count, 1],
    workgroup: [64, 1],
    inputs: { firsts },
    output: "longest",
    expected: firsts.map((first) => Math.max(...steps.subarray(first, first + run))),
  };
}

function nbody(quick: boolean): Shape {
  const count = quick ? 2_048 : 32_768;
  const bodies = random(4 * count, 2);
  const expected = new Float32Array(4 * count);
  for (let i = 0; i < bodies.length; i += 4) {
    let [x, y, z] = [0, 0, 0];
    for (let j = 0; j < bodies.length; j += 4) {
      const dx = bodies[j]! - bodies[i]!;
      const dy = bodies[j + 1]! - bodies[i + 1]!;
      const dz = bodies[j + 2]! - bodies[i + 2]!;
      const square = dx * dx + dy * dy + dz * dz + 0.01;
      const strength = bodies[j + 3]! / (square * Math.sqrt(square));
      x += dx * strength;
      y += dy * strength;
      z += dz * strength;
    }
    expected.set([x, y, z], i);
  }
  const inputs = { bodies };
  return { name: "nbody", grid: [count, 1], workgroup: [64, 1], inputs, output: "pulls", expected };
}

function matmul(quick: boolean): Shape {
  const n = quick ? 192 : 1_000;
  const a = random(n * n, 3).map((r) => r - 0.5);
  const b = random(n * n, 4).map((r) => r - 0.5);
  const expected = new Float32Array(n * n);
  for (let row = 0; row < n * n; row += n) {
    for (let k = 0; k < n; k++) {
      for (let x = 0; x < n; x++) expected[row + x]! += a[row + k]! * b[k * n + x]!;
    }
  }
  const inputs = { n: Uint32Array.of(n), a, b };
  return { name: "matmul", grid: [n, n], workgroup: [8, 8], inputs, output: "c", expected };
}

/** Every workload, made only when it is wanted. */
export const WORKLOADS = [collatz, nbody, matmul];

/** Writes a job's inputs to `folder`, and says how to run it, with Pitchin and without. */
export async function stage(shape: Shape, folder: string) {
  const { name, grid, workgroup, output, expected } = shape;
  const file = (binding: string): string => join(folder, `${binding}.bin`);
  const dispatch: Dispatch = {
    kernel: `bench/kernels/${name}.wgsl`,
    inputs: Object.keys(shape.inputs).map(file),
    grid,
    workgroups: [Math.ceil(grid[0] / workgroup[0]), Math.ceil(grid[1] / workgroup[1])],
    output: file(output),
    outputBytes: expected.byteLength,
  };
  const job = [dispatch.kernel, "--grid", grid.join(), "--out", `${output}=${dispatch.output}`];
  for (const [binding, values] of Object.entries(shape.inputs)) {
    await writeFile(file(binding), values, { flush: true });
    job.push("--in", `${binding}=${file(binding)}`);
  }
  const takeOutput = (): Promise<Uint8Array> =>
    readFile(dispatch.output).finally(() => rm(dispatch.output));
  return { dispatch, job, takeOutput };
}

/** Bytes as the same kind of numbers as `model`. */
export function like(model: Values, bytes: Uint8Array): Values {
  const { buffer } = new Uint8Array(bytes);
  return model instanceof Float32Array ? new Float32Array(buffer) : new Uint32Array(buffer);
}

/**
 * Throws unless integers are exact, and floats are within 0.1% of the largest of them, except for a
 * share `chaos` of them.
 */
export function check({ name, expected }: Shape, bytes: Uint8Array, chaos = 0): void {
  if (bytes.length !== expected.byteLength) {
    throw new Error(`${name} gave ${bytes.length} bytes, not ${expected.byteLength}`);
  }
  const actual = like(expected, bytes);
  const floats = expected instanceof Float32Array;
  const tolerance = floats ? expected.reduce((a, b) => Math.max(a, Math.abs(b)), 0) / 1000 : 0;
  let allowed = chaos * actual.length;
  const at = actual.findIndex((x, i) => !(Math.abs(x - expected[i]!) <= tolerance) && --allowed < 0);
  if (at >= 0) throw new Error(`${name} gave ${actual[at]} at ${at}, not ${expected[at]}`);
}
