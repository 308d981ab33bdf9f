// Finds and launches the installed Chromium, for the browser tests and the benchmark.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium, type Browser } from "playwright-core";

const NAMES = ["chromium", "chromium-browser", "google-chrome"];

/** These keep Chromium from calling home. */
const QUIET = [
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-quic",
  "--disable-sync",
  "--no-first-run",
];

/** The installed Chromium, or the one that `CHROMIUM` names. */
export function executable(): string {
  const chosen = process.env["CHROMIUM"];
  const folders = process.env["PATH"]?.split(delimiter) ?? [];
  const paths = chosen ? [chosen] : NAMES.flatMap((name) => folders.map((dir) => join(dir, name)));
  const found = paths.find((path) => existsSync(path));
  if (found) return found;
  throw new Error(
    `there is no Chromium ${chosen ? `at ${chosen}` : "on PATH"}; ` +
      "run `cargo xtask setup`, or set CHROMIUM to the browser's path",
  );
}

/** WebGPU's adapter is then SwiftShader, whatever the machine has, or else there is none. */
export function flags(webgpu: boolean): string[] {
  return [...QUIET, "--disable-gpu", ...(webgpu ? ["--enable-unsafe-webgpu"] : [])];
}

/** Launches a headless Chromium with a fresh profile. */
export function launch({ webgpu = true, args = [] as string[] } = {}): Promise<Browser> {
  return chromium.launch({ executablePath: executable(), args: [...flags(webgpu), ...args] });
}
