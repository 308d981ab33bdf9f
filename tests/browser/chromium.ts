// Finds and launches the installed Chromium, for the browser tests and the benchmark.

import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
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

/** A Chromium as a person would run it, with nothing attached. */
export interface Bare {
  process: ChildProcess;
  /** Resolves when none of its processes uses the profile any more. */
  closed: Promise<unknown>;
  /** Attaches to it. Closing what this returns leaves the browser running. */
  attach(): Promise<Browser>;
}

/** Launches one without Playwright's flags and overrides, under which no tab is ever hidden. */
export function launchBare(profile: string, webgpu: boolean): Bare {
  const args = ["--headless", "--no-sandbox", "--remote-debugging-port=0"];
  args.push(`--user-data-dir=${profile}`, ...flags(webgpu));
  args.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "about:blank");
  const child = spawn(executable(), args, { stdio: ["ignore", "ignore", "pipe"] });
  // Its other processes hold standard error open for as long as they use the profile.
  const closed = once(child, "close");
  const endpoint = new Promise<string>((resolve, reject) => {
    void closed.then(() => reject(new Error("the browser ended")));
    createInterface({ input: child.stderr }).on("line", (line) => {
      const found = /^DevTools listening on (\S+)/.exec(line)?.[1];
      if (found) resolve(found);
    });
  });
  const attach = async (): Promise<Browser> =>
    chromium.connectOverCDP(await endpoint, { noDefaults: true });
  return { process: child, closed, attach };
}
