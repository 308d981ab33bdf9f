// Measures Pitchin beside its peers, and prints a table. `cargo xtask bench` builds and runs it.
//
// To add a row, write a `Row` and name it in `ROWS`.

import { mkdir, mkdtemp, rm } from "node:fs/promises";
import { cpus } from "node:os";
import { parseArgs } from "node:util";
import { native, tab } from "./compute.js";
import { cpu, cpuTab, start } from "./cpu.js";
import { firstResult } from "./first-result.js";
import { manners, mannersTab } from "./manners.js";
import type { Figure, Row } from "./measure.js";
import { memory } from "./memory.js";
import { npm } from "./npm.js";
import { gpuDevice } from "./pool.js";
import { stream } from "./stream.js";
import { sweep } from "./sweep.js";
import { roundTrip, tasks } from "./tasks.js";
import { files, wasi } from "./wasi.js";

const ROWS = new Map<string, Row>(
  Object.entries({
    tasks,
    "round-trip": roundTrip,
    native,
    tab,
    stream,
    memory,
    cpu,
    "cpu-tab": cpuTab,
    start,
    wasi,
    files,
    sweep,
    npm,
    manners,
    "manners-tab": mannersTab,
    "first-result": firstResult,
  }),
);

function figure(value: number): string {
  return value.toFixed(value < 10 ? 2 : 1);
}

function cells({ name, ours, peer, result }: Figure): string[] {
  if (!result) return [name, ours, peer, "", "", "not compared"];
  const { value, unit, must, target } = result;
  if (target === undefined) return [name, ours, peer, figure(value) + unit, "", ""];
  const met = { ">=": value >= target, "<=": value <= target, "<": value < target }[must];
  const verdict = met ? "met" : "MISSED";
  return [name, ours, peer, figure(value) + unit, `${must} ${target}${unit}`, verdict];
}

function table(figures: Figure[]): string {
  const head = ["Figure", "Pitchin", "Compared with", "Result", "Target", "Verdict"];
  const body = figures.map(cells);
  const widths = head.map((_, i) => Math.max(...[head, ...body].map((row) => row[i]!.length)));
  const rows = [head, widths.map((width) => "-".repeat(width)), ...body];
  const padded = rows.map((row) => row.map((cell, i) => cell.padEnd(widths[i]!)));
  return padded.map((row) => `| ${row.join(" | ")} |`).join("\n");
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { quick: { type: "boolean", default: false } },
});
const unknown = positionals.find((name) => !ROWS.has(name));
if (unknown !== undefined) {
  console.error(`there is no row \`${unknown}\`; the rows are ${[...ROWS.keys()].join(", ")}`);
  process.exit(2);
}

const { quick } = values;
const rounds = quick ? 1 : 5;
const figures: Figure[] = [];
await mkdir("target/bench", { recursive: true });
for (const name of positionals.length > 0 ? positionals : ROWS.keys()) {
  // Not in the system's temporary folder, which may be memory, where durability is free.
  const folder = await mkdtemp(`target/bench/${name}-`);
  console.error(name);
  try {
    figures.push(...(await ROWS.get(name)!({ quick, rounds, folder })));
  } catch (error) {
    // The other rows are still worth having.
    console.error(error);
    figures.push({ name, ours: "FAILED", peer: "" });
    process.exitCode = 1;
  } finally {
    await rm(folder, { recursive: true });
  }
}

console.log(`\n${table(figures)}\n`);
const device = await gpuDevice();
console.log(`${cpus().length} x ${cpus()[0]?.model}; GPU driver: ${device.name}.`);
console.log(
  quick
    ? "A debug build on small inputs: this shows that the rows work, and nothing about speed."
    : `Times are medians of ${rounds} interleaved rounds; memory is the highest of them.`,
);
