// Compute-bound jobs of different character, each with its answer worked out on the CPU. At full
// size, each takes a few seconds on a software GPU with two cores.

type Values = Uint32Array | Float32Array;

/** A job for the kernel `bench/kernels/NAME.wgsl`. */
export interface Workload {
  name: string;
  grid: [number, number];
  workgroup: [number, number];
  /** In the order of their bindings. The output's binding is the next. */
  inputs: Record<string, Values>;
  output: string;
  expected: Values;
}

/** The same numbers in [0, 1) on every run, for a given seed. */
function random(length: number, seed: number): Float32Array {
  let state = seed;
  return Float32Array.from({ length }, () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return (state >>> 8) / 2 ** 24;
  });
}

function collatz(quick: boolean): Workload {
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

function nbody(quick: boolean): Workload {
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

function matmul(quick: boolean): Workload {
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

/** Throws unless integers are exact, and floats are within 0.1% of the largest of them. */
export function check({ name, expected }: Workload, bytes: Uint8Array): void {
  if (bytes.length !== expected.byteLength) {
    throw new Error(`${name} gave ${bytes.length} bytes, not ${expected.byteLength}`);
  }
  const { buffer } = new Uint8Array(bytes);
  const floats = expected instanceof Float32Array;
  const actual = floats ? new Float32Array(buffer) : new Uint32Array(buffer);
  const tolerance = floats ? expected.reduce((a, b) => Math.max(a, Math.abs(b)), 0) / 1000 : 0;
  const at = actual.findIndex((value, i) => !(Math.abs(value - expected[i]!) <= tolerance));
  if (at >= 0) throw new Error(`${name} gave ${actual[at]} at ${at}, not ${expected[at]}`);
}
