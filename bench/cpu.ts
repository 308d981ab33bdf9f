// The CPU executor against software GPU drivers on the same cores, and how soon it starts.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import { bareWebGpu, bareWgpu, cpuExecutor, type Dispatch } from "./bare.js";
import { TUNED, UNTUNED, type Kernel } from "./kernels.js";
import { medians, seconds, type Bench, type Figure, type Row } from "./measure.js";
import { desktop, gpuDevice, timeJob, withPool, type Device } from "./pool.js";
import { browser } from "./tab.js";
import { check, like, stage } from "./workloads.js";

const LAVAPIPE = resolve("target/bench/lavapipe");

/** Lavapipe 26, from conda-forge. Debian's is too old to be right. */
async function lavapipe(): Promise<Device> {
  const manifests = join(LAVAPIPE, "share/vulkan/icd.d");
  if (!existsSync(manifests)) {
    const args = ["create", "--yes", "--prefix", LAVAPIPE, "--channel", "conda-forge"];
    await promisify(execFile)("micromamba", [...args, "mesa-lavapipe=26"]);
  }
  const device = await gpuDevice(join(manifests, (await readdir(manifests))[0]!));
  assert.match(device.name, /llvmpipe/, "lavapipe did not pass its self-test");
  return device;
}

type Contender = (dispatch: Dispatch, job: string[]) => Promise<number>;

/** Us and our peers on every kernel. `each` is the least that one ratio may be, if anything. */
async function race(
  { quick, rounds, folder }: Bench,
  where: string,
  contenders: Record<string, Contender> & { ours: Contender },
  targets: { each?: number; mean: number },
): Promise<Figure[]> {
  const figures: Figure[] = [];
  for (const [set, makers] of Object.entries({ tuned: TUNED, untuned: UNTUNED })) {
    let product = 1;
    for (const make of makers) {
      const kernel = make(quick ? 128 : 1024);
      console.error(` ${kernel.name}`);
      const { ours, ...peers } = await time(kernel, folder, rounds, contenders);
      const value = Math.min(...Object.values(peers)) / ours!;
      product *= value;
      figures.push({
        name: `${kernel.name} on the CPU, ${where}`,
        ours: seconds(ours!),
        peer: Object.entries(peers).map(([name, took]) => `${name}: ${seconds(took)}`).join(", "),
        result: { value, unit: "x", must: ">=", target: targets.each },
      });
    }
    const value = product ** (1 / makers.length);
    const result = { value, unit: "x", must: ">=", target: targets.mean } as const;
    figures.push({ name: `Geometric mean, ${set}, ${where}`, ours: "", peer: "", result });
  }
  return figures;
}

/** The median seconds of each contender. All must agree with the first that runs. */
async function time(kernel: Kernel, folder: string, rounds: number, all: Record<string, Contender>) {
  const { dispatch, job, takeOutput } = await stage(kernel, folder);
  let first: Uint8Array | undefined;
  const checked = (contender: Contender) => async (): Promise<number> => {
    const took = await contender(dispatch, job);
    const output = await takeOutput();
    first ??= output;
    check({ ...kernel, expected: like(kernel.expected, first) }, output, kernel.chaos);
    return took;
  };
  const entries = Object.entries(all).map(([name, contender]) => [name, checked(contender)] as const);
  return medians(rounds, Object.fromEntries(entries));
}

/** The executor alone against the drivers alone. No clock covers compilation. */
export const cpu: Row = async (bench) => {
  const [swiftShader, mesa] = [await gpuDevice("none"), await lavapipe()];
  const contenders = {
    SwiftShader: (dispatch: Dispatch) => bareWgpu(swiftShader, dispatch, "warm"),
    lavapipe: (dispatch: Dispatch) => bareWgpu(mesa, dispatch, "warm"),
    ours: cpuExecutor,
  };
  return race(bench, "natively", contenders, { each: 0.8, mean: 2 });
};

/** A whole job through a tab with no WebGPU, against a bare loop on Chromium's software adapter. */
export const cpuTab: Row = (bench) => {
  const contenders: Record<"SwiftShader" | "ours", Contender> = {
    SwiftShader: bareWebGpu,
    ours: async (_, job) => (await timeJob(bench.folder, browser("none"), job)).seconds,
  };
  return race(bench, "in a tab", contenders, { mean: 3 });
};

/** A job of one workgroup with a 300-line kernel, on a worker that has not seen it, and again. */
export const start: Row = async ({ rounds, folder }) => {
  const job = ["bench/kernels/pathtrace.wgsl", "--grid", "8,8", "--set", "size=8"];
  job.push("--out", `image=${join(folder, "image.bin")}`);
  const nth = (earlier: number) => () =>
    withPool(folder, desktop("cpu"), async ({ run }) => {
      if (earlier > 0) await run(job);
      return (await run(job)).seconds;
    });
  const { first, second } = await medians(rounds, { first: nth(0), second: nth(1) });
  return [
    {
      name: "A 300-line kernel on the CPU, from `run` to its result",
      ours: seconds(first),
      peer: `the same job again: ${seconds(second)}`,
      result: { value: 1000 * first, unit: " ms", must: "<", target: 200 },
    },
  ];
};
