// Whether a job larger than anyone's share of memory streams: peak memory, and time against size.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { affine } from "./affine.js";
import { medians, seconds, type Figure, type Row } from "./measure.js";
import { desktop, timeJob, type Parties } from "./pool.js";

const MIB = 2 ** 20;
const SAMPLE_MILLISECONDS = 50;

/** A file under Linux's /proc. Its process or thread may have ended since it was listed. */
function proc<T>(read: () => T, ifEnded: T): T {
  try {
    return read();
  } catch {
    return ifEnded;
  }
}

/**
 * The peak resident bytes of a process, plus those of each of its descendants. The kernel keeps
 * these peaks, so a spike between two samples is not missed.
 */
function peakBytes(pid: number | string): number {
  const read = (file: string) => proc(() => readFileSync(`/proc/${pid}/${file}`, "utf8"), "");
  const own = 1024 * Number(/^VmHWM:\s*(\d+) kB/m.exec(read("status"))?.[1] ?? 0);
  const threads = proc(() => readdirSync(`/proc/${pid}/task`), []);
  const children = threads.flatMap((id) => read(`task/${id}/children`).match(/\d+/g) ?? []);
  return children.reduce((sum, child) => sum + peakBytes(child), own);
}

/** An element-wise job of 2 GiB, and one a tenth its size. */
export const stream: Row = async ({ quick, rounds, folder }) => {
  // Without this file, children would go uncounted.
  assert.doesNotThrow(() => readFileSync("/proc/thread-self/children"), "this row needs Linux");
  const bytes = (quick ? 40 : 2048) * MIB;
  const peaks = new Map<string, number>();
  const sample = (parties: Parties): void => {
    for (const [party, { pid }] of Object.entries(parties)) {
      peaks.set(party, Math.max(peaks.get(party) ?? 0, peakBytes(pid!)));
    }
  };

  const contender = async (elements: number) => {
    const { job, check } = await affine(folder, elements);
    return async (): Promise<number> => {
      let sampler: NodeJS.Timeout | undefined;
      const outcome = await timeJob(folder, desktop("gpu"), job, (parties) => {
        sampler = setInterval(sample, SAMPLE_MILLISECONDS, parties);
      }).finally(() => clearInterval(sampler));
      await check();
      return outcome.seconds;
    };
  };
  const { whole, tenth } = await medians(rounds, {
    whole: await contender(bytes / 4),
    tenth: await contender(Math.round(bytes / 40)),
  });

  const name = `${bytes / MIB} MiB element-wise`;
  const memory = [...peaks].map(([party, peak]): Figure => ({
    name: `${name}: memory of the ${party}`,
    ours: `${Math.ceil(peak / MIB)} MiB`,
    peer: "",
    result: { value: peak / MIB, unit: " MiB", must: "<", target: 512 },
  }));
  const time: Figure = {
    name: `${name}: time`,
    ours: seconds(whole),
    peer: `a tenth of the input: ${seconds(tenth)}`,
    result: { value: whole / tenth, unit: "x", must: "<=", target: 11 },
  };
  return [time, ...memory];
};
