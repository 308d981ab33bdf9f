// What a job costs through the npm package in Node, beside the same job through `pitchin run`.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { load } from "../tests/browser/package-load.js";
import { affine } from "./affine.js";
import { medians, seconds, type Figure, type Row } from "./measure.js";
import { desktop, withPool } from "./pool.js";

const MIB = 2 ** 20;

/**
 * The element-wise job on a CPU worker, small and large. Each side starts from what it has, files or
 * a connected pool and an array, and ends with its result. The module compiles as it is first used,
 * which is timed apart.
 */
export const npm: Row = async ({ quick, rounds, folder }) => {
  const { connect } = await load();
  const kernel = await readFile("bench/kernels/affine.wgsl", "utf8");
  const figures: Figure[] = [];
  let cold: number | undefined;
  for (const bytes of [4096, (quick ? 8 : 256) * MIB]) {
    const { job, check, input } = await affine(folder, bytes / 4);
    const file = await readFile(input);
    const xs = new Uint32Array(file.buffer, file.byteOffset, bytes / 4);

    const cli = () =>
      withPool(folder, desktop("cpu"), async ({ run }) => {
        const outcome = await run(job);
        await check();
        return outcome.seconds;
      });
    const ours = () =>
      withPool(folder, desktop("cpu"), async ({ admin }) => {
        const before = performance.now();
        const pool = await connect(admin);
        const start = performance.now();
        const result = pool.run({ kernel, inputs: { xs }, outputs: ["ys"] }).result;
        const { ys } = await result.finally(() => pool.close());
        const time = (performance.now() - start) / 1000;
        cold ??= time + (start - before) / 1000;
        assert.ok(xs.every((x, index) => ys[index] === (3 * x + 1) >>> 0), "the output is wrong");
        return time;
      });

    const times = await medians(rounds, { cli, ours });
    figures.push({
      name: `${bytes < MIB ? "4 KiB" : `${bytes / MIB} MiB`} through the npm package`,
      ours: seconds(times.ours),
      peer: `\`pitchin run\`: ${seconds(times.cli)}`,
      result: { value: times.ours / times.cli, unit: "x", must: "<=", target: 1.2 },
    });
  }
  return [...figures, { name: "a process's first `connect` and job", ours: seconds(cold!), peer: "" }];
};
