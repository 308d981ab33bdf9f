// The cost of a task: ours with one item each, against Ray's with nothing in them.

import assert from "node:assert/strict";
import { affine, ITEM_ELEMENTS } from "./affine.js";
import { program } from "./bare.js";
import { medians, seconds, type Figure, type Row } from "./measure.js";
import { desktop, timeJob, withPool } from "./pool.js";
import { pythonWith, run } from "./python.js";

const RAY_VERSION = "2.61.0";
/**
 * Ray probes a public address as it starts, and we turn its authentication off, so it gets a
 * network that has only loopback. The process namespace ends whatever it leaves running.
 */
const ISOLATED = ["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"];

/** Installs Ray, and returns a way to run one of its measurements, unless it cannot be isolated. */
async function installRay() {
  try {
    await run("unshare", [...ISOLATED, "true"]);
  } catch (error) {
    console.error(`  Ray is left out, since it cannot be isolated here: ${String(error)}`);
    return undefined;
  }
  const python = await pythonWith(`ray==${RAY_VERSION}`);
  /** The tasks a second under Ray's best settings. */
  return async (pace: "together" | "in-turn", count: number): Promise<number> => {
    const script = [python, "bench/ray_tasks.py", pace, String(count)];
    const { stdout } = await run("unshare", [...ISOLATED, ...script]);
    const rates: Record<string, number> = JSON.parse(stdout);
    console.error(`  Ray's settings: ${stdout.trim()}`);
    return Math.max(...Object.values(rates));
  };
}

const NO_RAY = "Ray left out: no network namespace";

function rate(value: number): string {
  return `${Math.round(value).toLocaleString("en")} a second`;
}

/** Tasks a second, through a durable broker and one native worker. */
export const tasks: Row = async ({ quick, rounds, folder }) => {
  const count = quick ? 2_000 : 200_000;
  const { job, check } = await affine(folder, count * ITEM_ELEMENTS);
  const ours = (device: "gpu" | "cpu") => async (): Promise<number> => {
    const outcome = await timeJob(folder, desktop(device), [...job, "--task-size", "1"]);
    assert.equal(outcome.tasks, count, "the job was not cut into one task an item");
    await check();
    return count / outcome.seconds;
  };
  const ray = await installRay();
  const rates = await medians(rounds, {
    gpu: ours("gpu"),
    cpu: ours("cpu"),
    ray: async () => (await ray?.("together", quick ? 500 : 5_000)) ?? NaN,
  });
  return (["gpu", "cpu"] as const).map((device): Figure => {
    const name = `${count.toLocaleString("en")} one-item tasks, --device ${device}`;
    if (!ray) return { name, ours: rate(rates[device]), peer: NO_RAY };
    const target = device === "gpu" ? 10 : 50;
    return {
      name,
      ours: rate(rates[device]),
      peer: `Ray ${RAY_VERSION}, empty tasks: ${rate(rates.ray)}`,
      result: { value: rates[device] / rates.ray, unit: "x", must: ">=", target },
    };
  });
};

/** The time of one durable one-item job from an open connection, against one of Ray's tasks. */
export const roundTrip: Row = async ({ quick, rounds, folder }) => {
  const count = quick ? 50 : 1_000;
  const ray = await installRay();
  const times = await medians(rounds, {
    ours: () =>
      withPool(folder, desktop("cpu"), ({ admin }) =>
        program("round-trip", [admin, "bench/kernels/affine.wgsl", count]),
      ),
    ray: async () => 1 / ((await ray?.("in-turn", count)) ?? NaN),
  });
  const [name, ours] = ["A one-item job's round trip", seconds(times.ours)];
  if (!ray) return [{ name, ours, peer: NO_RAY }];
  const result = { value: times.ours / times.ray, unit: "x", must: "<=", target: 0.5 } as const;
  return [{ name, ours, peer: `Ray ${RAY_VERSION}, an empty task: ${seconds(times.ray)}`, result }];
};
