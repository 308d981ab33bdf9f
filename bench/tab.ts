// A volunteer's tab with no debugger attached. One would be sent a copy of every WebSocket message,
// which takes longer than the work itself.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";
import { executable, flags } from "../tests/browser/chromium.js";
import { choose } from "../tests/browser/pages.js";
import { end } from "../tests/browser/pitchin.js";
import type { Volunteer } from "./pool.js";

/** The volunteer page in Chromium, on its WebGPU adapter or with none. */
export const browser = (adapter: "gpu" | "none"): Volunteer => (invite, gone, folder) => {
  const args = ["--headless", "--no-sandbox", "--remote-debugging-port=0"];
  args.push(`--user-data-dir=${join(folder, "profile")}`, ...flags(adapter === "gpu"));
  args.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "about:blank");
  const child = spawn(executable(), args, { stdio: ["ignore", "ignore", "pipe"] });
  // Its other processes hold standard error open for as long as they use the profile.
  const closed = once(child, "close").then(() => gone.abort("the browser ended"));
  const ready = new Promise<void>((resolve, reject) => {
    void closed.then(() => reject(new Error("the browser ended")));
    createInterface({ input: child.stderr }).on("line", (line) => {
      const endpoint = /^DevTools listening on (\S+)/.exec(line)?.[1];
      if (endpoint) resolve(pressStart(endpoint, invite, adapter));
    });
  });
  return { process: child, ready, leave: () => Promise.all([end(child), closed]) };
};

async function pressStart(endpoint: string, invite: string, adapter: "gpu" | "none") {
  const connection = await chromium.connectOverCDP(endpoint);
  try {
    const page = await connection.contexts()[0]!.newPage();
    await page.goto(invite);
    await choose(page, { intensity: "100", use: adapter === "gpu" ? "GPU only" : undefined });
    await page.getByRole("button", { name: "Start" }).click();
    await page.locator("#status[data-state=idle]").waitFor();
  } finally {
    // This leaves the browser running, since it was not launched through this connection.
    await connection.close();
  }
}
