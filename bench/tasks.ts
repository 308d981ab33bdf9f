// The cost of a task: ours with one item each, against Ray's with nothing in them.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { promisify } from "node:util";
import { affine, ITEM_ELEMENTS } from "./affine.js";
import { medians, type Row } from "./measure.js";
import { desktop, timeJob } from "./pool.js";

const RAY_VERSION = "2.61.0";
const VENV = "target/bench/venv";
/**
 * Ray probes a public address as it starts, and we turn its authentication off, so it gets a
 * network that has only loopback. The process namespace ends whatever it leaves running.
 */
const ISOLATED = ["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"];

const run = promisify(execFile);

async function installRay(): Promise<void> {
  if (!existsSync(`${VENV}/bin/pip`)) await run("python3", ["-m", "venv", VENV]);
  await run(`${VENV}/bin/pip`, ["install", `ray==${RAY_VERSION}`]);
}

async function rayRate(count: number): Promise<number> {
  const script = [`${VENV}/bin/python`, "bench/ray_tasks.py", String(count)];
  const { stdout } = await run("unshare", [...ISOLATED, ...script]);
  const rates: Record<string, number> = JSON.parse(stdout);
  console.error(`  Ray's settings: ${stdout.trim()}`);
  return Math.max(...Object.values(rates));
}

function rate(value: number): string {
  return `${Math.round(value).toLocaleString("en")} a second`;
}

/** Tasks a second, through a durable broker and one native worker. */
export const tasks: Row = async ({ quick, rounds, folder }) => {
  const count = quick ? 2_000 : 200_000;
  const name = `${count.toLocaleString("en")} one-item tasks`;
  const { job, check } = await affine(folder, count * ITEM_ELEMENTS);
  const ours = async (): Promise<number> => {
    const outcome = await timeJob(folder, desktop, [...job, "--task-size", "1"]);
    assert.equal(outcome.tasks, count, "the job was not cut into one task an item");
    await check();
    return count / outcome.seconds;
  };

  try {
    await run("unshare", [...ISOLATED, "true"]);
  } catch (error) {
    console.error(`  Ray is left out, since it cannot be isolated here: ${String(error)}`);
    const alone = await medians(rounds, { ours });
    return [{ name, ours: rate(alone.ours), peer: "Ray left out: no network namespace" }];
  }
  await installRay();
  const rates = await medians(rounds, { ours, ray: () => rayRate(quick ? 500 : 5_000) });
  return [
    {
      name,
      ours: rate(rates.ours),
      peer: `Ray ${RAY_VERSION}, empty tasks: ${rate(rates.ray)}`,
      result: { value: rates.ours / rates.ray, unit: "x", must: ">=", target: 10 },
    },
  ];
};
