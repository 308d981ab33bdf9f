// Whether a volunteer keeps to its intensity, and how soon it pauses, by its processes' CPU time.
// The GPU is a software driver, whose work shows there too. Reads Linux's /proc.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { EventEmitter, on, once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { mkdtemp, rename, writeFile } from "node:fs/promises";
import { createServer, type ServerResponse } from "node:http";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { launchBare } from "../tests/browser/chromium.js";
import { binary, end, pitchin, serve } from "../tests/browser/pitchin.js";
import { seconds, type Bench, type Figure, type Row } from "./measure.js";
import { loader } from "./pool.js";

/** Far more work than is ever done, with next to nothing to send. */
const KERNEL = `
@group(0) @binding(0) var<storage, read_write> digest: atomic<u32>;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  var state = id.x;
  for (var round = 0u; round < 10000u; round++) { state = (state ^ (state >> 15u)) * 0x85ebca6bu + round; }
  atomicXor(&digest, state);
}`;

const INTENSITIES = [10, 25, 50, 75];
const TICK_SECONDS = 0.01;

type Processor = "gpu" | "cpu";

/** A volunteer under test, which begins at full intensity. */
interface Subject {
  /** The root of its processes. */
  pid: number;
  setIntensity(percent: number): Promise<unknown>;
  pause(): void;
  resume(): void;
  /** Resolves when the broker next accepts a result. */
  accepted(): Promise<unknown>;
  leave(): Promise<unknown>;
}

/** What a volunteer says, as `line` events. */
class Log extends EventEmitter {
  /** Waits for the next line that has `text` in it. */
  async has(text: string): Promise<void> {
    for await (const [line] of on(this, "line", { signal: AbortSignal.timeout(60_000) })) {
      if (line.includes(text)) return;
    }
  }
}

async function desktop(invite: string, device: Processor, folder: string): Promise<Subject> {
  const config = join(folder, "work.toml");
  const configure = async (percent: number): Promise<void> => {
    await writeFile(`${config}.new`, `intensity = ${percent}\non-battery = "work"\ndata = "worker"`);
    await rename(`${config}.new`, config);
  };
  await configure(100);
  const args = ["work", invite, "--device", device, "--config", config, "--json"];
  // A driver that does not exist leaves Chromium's SwiftShader, even on a machine with a GPU.
  const child = spawn(binary(), args, { env: loader(join(folder, "none.json")) });
  const log = new Log();
  for (const input of [child.stdout, child.stderr]) {
    createInterface({ input }).on("line", (line) => log.emit("line", line));
  }
  return {
    pid: child.pid!,
    setIntensity: (percent) => Promise.all([log.has("manners changed"), configure(percent)]),
    pause: () => child.kill("SIGUSR1"),
    resume: () => child.kill("SIGUSR2"),
    accepted: () => log.has('"type":"accepted"'),
    leave: () => end(child),
  };
}

/** The package alone, so that nothing is drawn. It calls the methods that it is sent. */
function page(invite: string, device: Processor): string {
  const options = { intensity: 100, onBattery: "work", ...(device === "gpu" && { cores: 0 }) };
  return `<script type="module">
    import { contribute } from "${new URL("package/index.js", invite)}";
    const volunteer = await contribute("${invite}", ${JSON.stringify(options)});
    volunteer.on("accepted", () => document.hidden && fetch("accepted"));
    new EventSource("orders").onmessage = ({ data }) => {
      const [method, argument] = JSON.parse(data);
      volunteer[method](argument);
    };
  </script>`;
}

/** A tab is never hidden while a debugger is attached, so this one is steered over HTTP. */
async function hiddenTab(invite: string, device: Processor, folder: string): Promise<Subject> {
  const log = new Log();
  let orders: ServerResponse | undefined;
  const server = createServer(({ url }, response) => {
    log.emit("line", url);
    if (url === "/orders") orders = response.setHeader("content-type", "text/event-stream");
    else response.setHeader("content-type", "text/html").end(url === "/" ? page(invite, device) : "");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const order = (...call: unknown[]) => orders!.write(`data: ${JSON.stringify(call)}\n\n`);
  const browser = launchBare(join(folder, "profile"), device === "gpu");
  const leave = () => Promise.all([end(browser.process), browser.closed]).finally(() => server.close());
  try {
    const connection = await browser.attach();
    const context = connection.contexts()[0]!;
    const address = server.address();
    assert.ok(typeof address === "object" && address);
    const url = `http://127.0.0.1:${address.port}/`;
    const tab = await context.newPage();
    await Promise.all([log.has("/orders"), tab.goto(url)]);
    await (await context.newPage()).bringToFront();
    await connection.close();
  } catch (error) {
    await leave();
    throw error;
  }
  return {
    pid: browser.process.pid!,
    setIntensity: async (intensity) => order("set", { intensity }),
    pause: () => order("pause"),
    resume: () => order("resume"),
    accepted: () => log.has("/accepted"),
    leave,
  };
}

/** The fields of a process's `stat` from its state on, or none if it has ended. */
function stat(pid: number): number[] {
  try {
    return readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1)!.split(" ").map(Number);
  } catch {
    return [];
  }
}

/** Returns what reads the CPU seconds of `root` and of the descendants that it has now. */
function meter(root: number): () => number {
  const all = readdirSync("/proc").map(Number).filter(Boolean);
  const parents = all.map((pid) => [pid, stat(pid)[1]] as const);
  const ticks = new Map([[root, 0]]);
  for (const member of ticks.keys()) {
    for (const [pid, parent] of parents) if (parent === member) ticks.set(pid, 0);
  }
  return () => {
    for (const pid of ticks.keys()) {
      const [user, system] = stat(pid).slice(11);
      if (user !== undefined) ticks.set(pid, user + system!);
    }
    return [...ticks.values()].reduce((sum, each) => sum + each) * TICK_SECONDS;
  };
}

/** The cores that it keeps busy on average, over a whole number of leases. */
async function load(subject: Subject, duration: number): Promise<number> {
  const read = meter(subject.pid);
  await subject.accepted();
  const [before, start] = [read(), performance.now()];
  await sleep(1000 * duration);
  await subject.accepted();
  return (read() - before) / ((performance.now() - start) / 1000);
}

/**
 * The seconds from a pause until its processes are quiet for 100 ms, and take less than a fifth of a
 * core from then on. An idle browser does not take none.
 */
async function timePause(subject: Subject): Promise<number> {
  const read = meter(subject.pid);
  const [start, samples] = [performance.now(), [{ at: 0, busy: read() }]];
  subject.pause();
  while (samples.at(-1)!.at < 1.5) {
    await sleep(10);
    samples.push({ at: (performance.now() - start) / 1000, busy: read() });
  }
  const last = samples.at(-1)!;
  const quiet = samples.slice(1).find(({ at, busy }) => {
    const soon = samples.find((later) => later.at >= at + 0.1) ?? last;
    return soon.busy - busy < 1.5 * TICK_SECONDS && last.busy - busy < (last.at - at) / 5;
  });
  return (quiet ?? last).at;
}

async function measure(name: string, subject: Subject, { quick, rounds }: Bench): Promise<Figure[]> {
  const [settling, window] = quick ? [0.5, 0.5] : [2, 6];
  await load(subject, settling);
  const full = await load(subject, window);
  const [pauses, resumptions]: [number[], number[]] = [[], []];
  for (let round = 0; round < 2 * rounds; round++) {
    // Any moment of a lease, and not always its end.
    await sleep(1000 * (0.5 + Math.random()));
    pauses.push(await timePause(subject));
    const start = performance.now();
    subject.resume();
    await subject.accepted();
    resumptions.push((performance.now() - start) / 1000);
    console.error(`  ${name}: paused in ${seconds(pauses.at(-1)!)}`);
  }
  const duties = [];
  for (const percent of quick ? [50] : INTENSITIES) {
    await subject.setIntensity(percent);
    await load(subject, settling);
    duties.push({ percent, duty: (100 * (await load(subject, window))) / full });
  }
  const error = Math.max(...duties.map(({ percent, duty }) => Math.abs(duty - percent)));
  const [pause, resumption] = [Math.max(...pauses), Math.max(...resumptions)];
  return [
    {
      name: `Duty, ${name}`,
      ours: `${duties.map(({ duty }) => duty.toFixed(0)).join(", ")}%`,
      peer: `set to ${duties.map(({ percent }) => percent).join(", ")}%`,
      result: { value: error, unit: " points", must: "<=", target: 10 },
    },
    {
      name: `Slowest of ${pauses.length} pauses, ${name}`,
      ours: `${seconds(pause)}; a result ${seconds(resumption)} after resuming`,
      peer: "",
      result: { value: 1000 * pause, unit: " ms", must: "<", target: 250 },
    },
  ];
}

function row(host: string, start: typeof desktop): Row {
  return async (bench) => {
    const figures: Figure[] = [];
    for (const device of ["cpu", "gpu"] as const) {
      const home = await mkdtemp(join(bench.folder, "pool-"));
      const broker = await serve(join(home, "data"));
      let subject;
      try {
        const kernel = join(home, "busy.wgsl");
        await writeFile(kernel, KERNEL);
        const job = [kernel, "--grid", `${2 ** 32 - 64}`, "--out", `digest=${join(home, "digest.bin")}`];
        await pitchin("run", "--broker", broker.admin, "--detach", ...job);
        subject = await start(broker.invite, device, home);
        figures.push(...(await measure(`${host}, ${device.toUpperCase()}`, subject, bench)));
      } finally {
        await subject?.leave();
        await end(broker.process);
      }
    }
    return figures;
  };
}

export const manners = row("desktop", desktop);
export const mannersTab = row("hidden tab", hiddenTab);
