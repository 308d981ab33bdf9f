// Whether a job larger than anyone's share of memory streams: peak memory, and time against size.

import { affine } from "./affine.js";
import { medians, seconds, type Figure, type Row } from "./measure.js";
import { desktop, timeJob, type Parties } from "./pool.js";
import { residentBytes } from "./resident.js";

const MIB = 2 ** 20;
const SAMPLE_MILLISECONDS = 50;

/** An element-wise job of 2 GiB, and one a tenth its size. */
export const stream: Row = async ({ quick, rounds, folder }) => {
  const bytes = (quick ? 40 : 2048) * MIB;
  const peaks = new Map<string, number>();
  const sample = (parties: Parties): void => {
    for (const [party, { pid }] of Object.entries(parties)) {
      peaks.set(party, Math.max(peaks.get(party) ?? 0, residentBytes(pid!, "peak")));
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
