// Runs the `pitchin` binary that PITCHIN_BIN names, for the browser tests and the benchmark.

import { execFile, spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

/** A running `pitchin serve`, and the links that it printed. */
export interface Broker {
  process: ChildProcess;
  url: string;
  invite: string;
  admin: string;
}

/** The path of the binary. */
export function binary(): string {
  const path = process.env["PITCHIN_BIN"];
  if (!path) throw new Error("PITCHIN_BIN is not set; `cargo xtask test` builds it and sets it");
  return path;
}

/** Runs a command and returns its standard output. A failure holds its standard error. */
export async function pitchin(...args: string[]): Promise<string> {
  return (await promisify(execFile)(binary(), args)).stdout;
}

/** Starts a broker that keeps its data in the folder `data`, and waits until it is ready. */
export async function serve(data: string, address = "127.0.0.1:0", ...flags: string[]): Promise<Broker> {
  const args = ["serve", "--json", "--log-level", "warn", "--listen", address, "--data", data, ...flags];
  const child = spawn(binary(), args, { stdio: ["ignore", "pipe", "inherit"] });
  for await (const line of createInterface({ input: child.stdout })) {
    return { ...JSON.parse(line), process: child };
  }
  throw new Error("`pitchin serve` ended before it was ready");
}

/** Ends a process and waits until it is gone. */
export async function end(child: ChildProcess): Promise<void> {
  if (child.kill()) await once(child, "exit");
}
