// What is lost by going through a pool: compute-bound jobs against their bare kernels.

import assert from "node:assert/strict";
import { readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { bareWebGpu, bareWgpu, type Dispatch } from "./bare.js";
import { medians, seconds, type Bench, type Figure, type Row } from "./measure.js";
import { browser, desktop, nativeDevice, timeJob } from "./pool.js";
import { check, WORKLOADS } from "./workloads.js";

/** Two ways to reach one device. Each returns its seconds. */
interface Match {
  volunteer: string;
  api: string;
  ours: (job: string[]) => Promise<number>;
  bare: (dispatch: Dispatch) => Promise<number>;
}

async function compare({ quick, rounds, folder }: Bench, match: Match): Promise<Figure[]> {
  const figures: Figure[] = [];
  for (const make of WORKLOADS) {
    const workload = make(quick);
    const { name, grid, workgroup } = workload;
    const file = (binding: string): string => join(folder, `${binding}.bin`);
    const dispatch: Dispatch = {
      kernel: `bench/kernels/${name}.wgsl`,
      inputs: Object.keys(workload.inputs).map(file),
      workgroups: [Math.ceil(grid[0] / workgroup[0]), Math.ceil(grid[1] / workgroup[1])],
      output: file(workload.output),
      outputBytes: workload.expected.byteLength,
    };
    const job = [dispatch.kernel, "--grid", grid.join()];
    job.push("--out", `${workload.output}=${dispatch.output}`);
    for (const [binding, values] of Object.entries(workload.inputs)) {
      await writeFile(file(binding), values, { flush: true });
      job.push("--in", `${binding}=${file(binding)}`);
    }

    const checked = async (running: Promise<number>): Promise<number> => {
      const time = await running;
      check(workload, await readFile(dispatch.output));
      await rm(dispatch.output);
      return time;
    };
    console.error(` ${name}`);
    const { ours, bare } = await medians(rounds, {
      ours: () => checked(match.ours(job)),
      bare: () => checked(match.bare(dispatch)),
    });
    figures.push({
      name: `${name} in a ${match.volunteer}`,
      ours: seconds(ours),
      peer: `bare ${match.api}: ${seconds(bare)}`,
      result: { value: (100 * bare) / ours, unit: "%", must: ">=", target: 90 },
    });
  }
  return figures;
}

/** A native worker against hand-written wgpu. */
export const native: Row = async (bench) => {
  const device = await nativeDevice();
  return compare(bench, {
    volunteer: "native worker",
    api: "wgpu",
    async ours(job) {
      const outcome = await timeJob(bench.folder, desktop, job);
      const used = outcome.workers.map((worker) => worker.device);
      assert.deepEqual(used, [device.name], "the job must run on the bare kernel's device alone");
      return outcome.seconds;
    },
    bare: (dispatch) => bareWgpu(device, dispatch),
  });
};

/** A tab against hand-written WebGPU. */
export const tab: Row = (bench) =>
  compare(bench, {
    volunteer: "tab",
    api: "WebGPU",
    ours: async (job) => (await timeJob(bench.folder, browser, job)).seconds,
    bare: bareWebGpu,
  });
