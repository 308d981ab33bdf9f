// The Python that some peers come in.

import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { promisify } from "node:util";

const VENV = "target/bench/venv";

/** Runs a program, and gives what it printed. */
export const run = promisify(execFile);

/** Installs a package, and returns the path of an interpreter that has it. */
export async function pythonWith(requirement: string): Promise<string> {
  if (!existsSync(`${VENV}/bin/pip`)) await run("python3", ["-m", "venv", VENV]);
  await run(`${VENV}/bin/pip`, ["install", requirement]);
  return `${VENV}/bin/python`;
}
