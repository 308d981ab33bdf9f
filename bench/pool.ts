// Runs a job as a user would: through `pitchin serve`, one volunteer and `pitchin run`.

import assert from "node:assert/strict";
import { execFile, spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { devNull } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { promisify } from "node:util";
import { binary, end, serve } from "../tests/browser/pitchin.js";

const WARM_UP = `
@group(0) @binding(0) var<storage, read_write> ids: array<u32>;
@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) id: vec3u) { ids[id.x] = id.x; }`;

/** An entry of `pitchin devices --json`. */
export interface Device {
  name: string;
  backend: string;
  usable: boolean;
  /** The manifest of the Vulkan driver, if it is not one that the system's loader finds. */
  driver?: string | null;
}

/** The processes that take part in a job. */
export type Parties = Record<"submitter" | "broker" | "worker", ChildProcess>;

/** A finished job. */
export interface Outcome {
  /** By the wall clock, from the start of `pitchin run` to its exit. */
  seconds: number;
  tasks: number;
  workers: { device: string }[];
  /** The lines that its program wrote. */
  printed: string[];
}

/** Joins a pool at full intensity. It aborts `gone` if it gives up, and may write in `folder`. */
export type Volunteer = (invite: string, gone: AbortController, folder: string) => Member;

interface Member {
  process: ChildProcess;
  ready?: Promise<void>;
  leave(): Promise<unknown>;
}

/** The environment in which Vulkan's loader sees only `driver`, if there is one. */
export function loader(driver: Device["driver"]): NodeJS.ProcessEnv {
  return { ...process.env, ...(driver && { VK_DRIVER_FILES: driver, VK_ICD_FILENAMES: driver }) };
}

/** What `--device gpu` uses. With a `driver` that is no file, that is Chromium's SwiftShader. */
export async function gpuDevice(driver?: string): Promise<Device> {
  const env = loader(driver);
  const { stdout } = await promisify(execFile)(binary(), ["devices", "--json"], { env });
  const devices: Device[] = JSON.parse(stdout);
  const device = devices.find(({ usable, backend }) => usable && backend !== "wasm");
  assert.ok(device, "there is no usable GPU driver; `pitchin devices` says why");
  return { ...device, driver: device.driver ?? driver ?? null };
}

/** A `pitchin work` process. */
export const desktop = (device: "gpu" | "cpu"): Volunteer => (invite, gone, folder) => {
  const args = ["work", invite, "--intensity", "100", "--device", device];
  args.push("--data", join(folder, "worker"), "--config", devNull, "--on-battery", "work");
  const child = spawn(binary(), args, { stdio: ["ignore", "ignore", "pipe"] });
  void text(child.stderr).then((said) => gone.abort(`the worker ended: ${said}`));
  return { process: child, leave: () => end(child) };
};

/** A broker with one volunteer. */
export interface Pool {
  admin: string;
  /** Times `pitchin run ...job`. `started` is called as the job begins. */
  run: (job: string[], started?: (parties: Parties) => void) => Promise<Outcome>;
}

/** Times one job on a pool of its own. */
export function timeJob(folder: string, volunteer: Volunteer, ...job: Parameters<Pool["run"]>) {
  return withPool(folder, volunteer, ({ run }) => run(...job));
}

/** Lends `use` a new pool, which has no blob, result or compiled kernel from an earlier round. */
export async function withPool<T>(
  folder: string,
  volunteer: Volunteer,
  use: (pool: Pool) => Promise<T>,
): Promise<T> {
  const home = await mkdtemp(join(folder, "pool-"));
  const broker = await serve(join(home, "data"));
  const gone = new AbortController();
  const member = volunteer(broker.invite, gone, home);
  const run: Pool["run"] = async (args, started) => {
    const start = performance.now();
    const submitter = spawn(binary(), ["run", "--broker", broker.admin, "--json", ...args], {
      signal: gone.signal,
    });
    started?.({ submitter, broker: broker.process, worker: member.process });
    const ends = [once(submitter, "exit"), text(submitter.stdout), text(submitter.stderr)] as const;
    const [[status], output, notices] = await Promise.all(ends);
    const seconds = (performance.now() - start) / 1000;
    assert.equal(status, 0, notices);
    const printed = output.trimEnd().split("\n");
    return { ...JSON.parse(printed.pop()!), seconds, printed };
  };

  try {
    await member.ready;
    // Another kernel's job, which ends once the volunteer has tested its device and connected.
    const kernel = join(home, "warm-up.wgsl");
    await writeFile(kernel, WARM_UP);
    await run([kernel, "--grid", "1", "--out", `ids=${join(home, "ids.bin")}`]);
    return await use({ admin: broker.admin, run });
  } finally {
    await member.leave();
    await end(broker.process);
    await rm(home, { recursive: true });
  }
}
