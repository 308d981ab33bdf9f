// Whether a volunteer's memory stays flat over many tasks, leases and jobs.

import assert from "node:assert/strict";
import { affine, ITEM_ELEMENTS } from "./affine.js";
import type { Figure, Row } from "./measure.js";
import { desktop, withPool, type Pool } from "./pool.js";
import { residentBytes } from "./resident.js";
import { browser } from "./tab.js";

const MIB = 2 ** 20;
const TASKS_A_JOB = 400;

const VOLUNTEERS = {
  "--device cpu": desktop("cpu"),
  "--device gpu": desktop("gpu"),
  "a tab's CPU": browser("none"),
  "a tab's GPU": browser("gpu"),
};

/** The resident size of all of a volunteer's processes, before and after 100,000 tasks. */
export const memory: Row = async ({ quick, folder }) => {
  const [jobs, window] = quick ? [4, 1] : [250, 25];
  const { job, check } = await affine(folder, TASKS_A_JOB * ITEM_ELEMENTS);

  /** Runs jobs, and returns the least size between them, which has the least garbage in it. */
  const stretch = async ({ run }: Pool, count: number): Promise<number> => {
    let [least, pid] = [Infinity, 0];
    for (let done = 0; done < count; done++) {
      const { tasks } = await run([...job, "--task-size", "1"], ({ worker }) => (pid = worker.pid!));
      assert.equal(tasks, TASKS_A_JOB, "the job was not cut into one task an item");
      await check();
      least = Math.min(least, residentBytes(pid, "now") / MIB);
    }
    console.error(`  ${count} jobs: ${least.toFixed(1)} MiB`);
    return least;
  };

  const figures: Figure[] = [];
  for (const [name, volunteer] of Object.entries(VOLUNTEERS)) {
    const sizes = await withPool(folder, volunteer, async (pool) => {
      // Compilers and allocators take their room during the first jobs.
      await stretch(pool, window);
      const all = [];
      for (let done = 0; done <= jobs; done += window) all.push(await stretch(pool, window));
      return all;
    });
    const [early, late] = [sizes[0]!, sizes.at(-1)!];
    figures.push({
      name: `Memory after ${(jobs * TASKS_A_JOB).toLocaleString("en")} tasks, ${name}`,
      ours: `${late.toFixed(1)} MiB`,
      peer: `before them: ${early.toFixed(1)} MiB`,
      result: { value: late / early, unit: "x", must: "<=", target: 1.1 },
    });
  }
  return figures;
};
