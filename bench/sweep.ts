// Each jobs on kernels: how soon a vast one starts, and what one value costs.

import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { medians, seconds, type Figure, type Row } from "./measure.js";
import { desktop, timeJob } from "./pool.js";

const SUM = `
@group(0) @binding(0) var<uniform> value: u32;
@group(0) @binding(1) var<storage, read_write> total: atomic<u32>;
@compute @workgroup_size(64)
fn main() { atomicAdd(&total, value); }`;

export const sweep: Row = async ({ quick, rounds, folder }) => {
  const [kernel, output] = [join(folder, "sum.wgsl"), join(folder, "output.json")];
  await writeFile(kernel, SUM);
  const result = async (): Promise<unknown> => JSON.parse(await readFile(output, "utf8"));
  const count = quick ? 1000 : 200_000;
  const sum = (device: "gpu" | "cpu") => async (): Promise<number> => {
    const job = [kernel, "--grid", "64", "--each", `value=1..${count}`, "--reduce", "total=sum"];
    const outcome = await timeJob(folder, desktop(device), [...job, "--out", `total=${output}`]);
    assert.equal(await result(), 32 * count * (count + 1));
    return outcome.seconds;
  };
  const times = await medians(rounds, {
    // Every key is a hit, so the job ends as soon as it has any result.
    async start() {
      const job = ["examples/search.wgsl", "--grid", "1", "--each", "block=1..1000000000"];
      job.push("--set", "zeros=0", "--append", "hits=count", "--stop-after", "1");
      const outcome = await timeJob(folder, desktop("cpu"), [...job, "--out", `hits=${output}`]);
      assert.match(JSON.stringify(await result()), /^\[\{"block":1,[^}]*\}\]$/);
      return outcome.seconds;
    },
    gpu: sum("gpu"),
    cpu: sum("cpu"),
  });
  const rates = (["gpu", "cpu"] as const).map((device): Figure => {
    const ours = `${Math.round(count / times[device]).toLocaleString("en")} a second`;
    return { name: `Values of a sweep, summed, --device ${device}`, ours, peer: "" };
  });
  const start = { value: times.start, unit: " s", must: "<", target: 1 } as const;
  const name = "A sweep of 10^9 values, to its first result";
  return [{ name, ours: seconds(times.start), peer: "", result: start }, ...rates];
};
