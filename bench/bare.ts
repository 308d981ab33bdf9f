// The yardsticks: the unchanged kernel on one device, with no Pitchin. Their clocks cover upload,
// compilation, dispatch and read-back, but neither the files nor opening the device.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { launch } from "../tests/browser/chromium.js";
import { loader, type Device } from "./pool.js";

/** One dispatch. The inputs are bound in order, and the output after them. */
export interface Dispatch {
  kernel: string;
  inputs: string[];
  grid: [number, number];
  workgroups: [number, number];
  output: string;
  outputBytes: number;
}

/** Runs one of `bench/programs`, and returns the seconds that it prints. */
export async function program(name: string, args: unknown[], env = process.env): Promise<number> {
  const folder = process.env["BENCH_PROGRAMS"];
  assert.ok(folder, "BENCH_PROGRAMS is not set; `cargo xtask bench` builds them and sets it");
  return Number((await promisify(execFile)(join(folder, name), args.map(String), { env })).stdout);
}

/** A `warm` clock leaves out compilation. */
export function bareWgpu(device: Device, job: Dispatch, clock: "cold" | "warm"): Promise<number> {
  const { kernel, inputs, workgroups, output, outputBytes } = job;
  const args = [device.backend, device.name, kernel, ...workgroups, output, outputBytes, ...inputs];
  return program("bare-wgpu", [clock, ...args], loader(device.driver));
}

/** Our executor with no broker around it, timed like a warm `bareWgpu`. */
export function cpuExecutor({ kernel, inputs, grid, output, outputBytes }: Dispatch) {
  return program("cpu-executor", [kernel, ...grid, output, outputBytes, ...inputs]);
}

/** Runs `inPage` in a new Chromium, launched as a volunteer's is, and returns its seconds. */
export async function bareWebGpu(dispatch: Dispatch): Promise<number> {
  const code = await readFile(dispatch.kernel, "utf8");
  const files = await Promise.all(dispatch.inputs.map((path) => readFile(path, "base64")));
  const browser = await launch();
  try {
    const page = await browser.newPage();
    // WebGPU needs a secure page, which a file is and about:blank is not.
    await page.goto(import.meta.url);
    const { seconds, result } = await page.evaluate(inPage, { ...dispatch, code, files });
    await writeFile(dispatch.output, result, "base64");
    return seconds;
  } finally {
    await browser.close();
  }
}

async function inPage(job: Dispatch & { code: string; files: string[] }) {
  const inputs = job.files.map((file) => Uint8Array.fromBase64(file));
  const device = await (await navigator.gpu.requestAdapter())!.requestDevice();
  const { COPY_DST, COPY_SRC, MAP_READ, STORAGE, UNIFORM } = GPUBufferUsage;

  const start = performance.now();
  const module = device.createShaderModule({ code: job.code });
  const pipeline = device.createComputePipeline({ layout: "auto", compute: { module } });
  const buffers = inputs.map((input) => {
    const buffer = device.createBuffer({ size: input.length, usage: STORAGE | UNIFORM | COPY_DST });
    device.queue.writeBuffer(buffer, 0, input);
    return buffer;
  });
  const output = device.createBuffer({ size: job.outputBytes, usage: STORAGE | COPY_SRC });
  const staging = device.createBuffer({ size: job.outputBytes, usage: MAP_READ | COPY_DST });
  const entries = [...buffers, output].map((resource, binding) => ({ binding, resource }));

  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
  pass.dispatchWorkgroups(...job.workgroups);
  pass.end();
  encoder.copyBufferToBuffer(output, 0, staging, 0, job.outputBytes);
  device.queue.submit([encoder.finish()]);
  await staging.mapAsync(GPUMapMode.READ);
  const result = new Uint8Array(staging.getMappedRange()).slice();
  return { seconds: (performance.now() - start) / 1000, result: result.toBase64() };
}
