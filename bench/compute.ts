// What is lost by going through a pool: compute-bound jobs against their bare kernels.

import assert from "node:assert/strict";
import { bareWebGpu, bareWgpu, type Dispatch } from "./bare.js";
import { medians, seconds, type Bench, type Figure, type Row } from "./measure.js";
import { desktop, gpuDevice, timeJob } from "./pool.js";
import { browser } from "./tab.js";
import { check, stage, WORKLOADS } from "./workloads.js";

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
    const { name } = workload;
    const { dispatch, job, takeOutput } = await stage(workload, folder);
    const checked = async (running: Promise<number>): Promise<number> => {
      const time = await running;
      check(workload, await takeOutput());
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
  const device = await gpuDevice();
  return compare(bench, {
    volunteer: "native worker",
    api: "wgpu",
    async ours(job) {
      const outcome = await timeJob(bench.folder, desktop("gpu"), job);
      const used = outcome.workers.map((worker) => worker.device);
      assert.deepEqual(used, [device.name], "the job must run on the bare kernel's device alone");
      return outcome.seconds;
    },
    bare: (dispatch) => bareWgpu(device, dispatch, "cold"),
  });
};

/** A tab against hand-written WebGPU. */
export const tab: Row = (bench) =>
  compare(bench, {
    volunteer: "tab",
    api: "WebGPU",
    ours: async (job) => (await timeJob(bench.folder, browser("gpu"), job)).seconds,
    bare: bareWebGpu,
  });
