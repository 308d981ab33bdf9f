// WASI programs: computing against plain wasmtime, and starting against xargs.

import assert from "node:assert/strict";
import { mkdir, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { medians, seconds, type Figure, type Row } from "./measure.js";
import { desktop, timeJob } from "./pool.js";
import { pythonWith, run } from "./python.js";

/** The same release as ours, in its makers' package for Python. */
const WASMTIME = "wasmtime==48.*";
/** The sizes at which each workload takes a few seconds, and at which it takes none. */
const WORKLOADS = {
  collatz: [15_000_000, 1000],
  sieve: [2000, 1],
  sort: [8_000_000, 1000],
  fibonacci: [45, 20],
  mandelbrot: [3600, 30],
  matmul: [1400, 30],
  bodies: [6_000_000, 100],
} as const;

/** Builds `tests/programs` for a target, or for this machine, and returns the program's path. */
async function probe(target?: string): Promise<string> {
  const folder = resolve("target/wasi");
  const args = ["build", "--release", "--locked", "--target-dir", folder];
  await run("cargo", target ? [...args, "--target", target] : args, { cwd: "tests/programs" });
  return target ? join(folder, target, "release/probe.wasm") : join(folder, "release/probe");
}

/** A whole `pitchin run` of one item, against compiling and running the same module. */
export const wasi: Row = async ({ quick, rounds, folder }) => {
  const [module, python] = [await probe("wasm32-wasip1"), await pythonWith(WASMTIME)];
  const figures: Figure[] = [];
  for (const [name, sizes] of Object.entries(WORKLOADS)) {
    const size = sizes[quick ? 1 : 0];
    const answers = new Set<string | undefined>();
    const times = await medians(rounds, {
      async ours() {
        const job = [module, "--each", `arg=${size}..${size}`, "--memory", "1GiB"];
        job.push("--", "compute", name);
        const outcome = await timeJob(folder, desktop("cpu"), job);
        answers.add(outcome.printed[0]);
        return outcome.seconds;
      },
      async plain() {
        const script = ["bench/plain_wasmtime.py", module, "compute", name, String(size)];
        const [answer, time] = (await run(python, script)).stdout.split("\n");
        answers.add(answer);
        return Number(time);
      },
    });
    assert.equal(answers.size, 1, `the two disagree on ${name}`);
    figures.push({
      name: `WASI: ${name}`,
      ours: seconds(times.ours),
      peer: `plain wasmtime: ${seconds(times.plain)}`,
      result: { value: (100 * times.plain) / times.ours, unit: "%", must: ">=", target: 80 },
    });
  }
  return figures;
};

/** A program that prints a file's size, once for each of many files. */
export const files: Row = async ({ quick, rounds, folder }) => {
  const [module, native] = [await probe("wasm32-wasip1"), await probe()];
  const sizes = Array.from({ length: quick ? 200 : 50_000 }, (_, i) => 100 + ((i * 37) % 1900));
  const data = join(folder, "files");
  await mkdir(data);
  for (const [i, size] of sizes.entries()) {
    await writeFile(join(data, `${String(i).padStart(5, "0")}.txt`), "x".repeat(size));
  }
  const times = await medians(rounds, {
    async ours() {
      const job = [module, "--each", `file=${data}`, "--", "size"];
      const outcome = await timeJob(folder, desktop("cpu"), job);
      assert.deepEqual(outcome.printed.map(Number), sizes);
      return outcome.seconds;
    },
    async xargs() {
      const start = performance.now();
      const line = 'find "$0" -type f | xargs -P2 -n1 "$1" size';
      const { stdout } = await run("sh", ["-c", line, data, native]);
      const time = (performance.now() - start) / 1000;
      assert.equal(stdout.trim().split("\n").length, sizes.length);
      return time;
    },
  });
  return [
    {
      name: `${sizes.length.toLocaleString("en")} small files through a WASI program`,
      ours: seconds(times.ours),
      peer: `xargs -P2 -n1, native: ${seconds(times.xargs)}`,
      result: { value: times.ours / times.xargs, unit: "x", must: "<=", target: 0.5 },
    },
  ];
};
