// A volunteer's tab with no debugger attached. One would be sent a copy of every WebSocket message,
// which takes longer than the work itself.

import { join } from "node:path";
import { launchBare, type Bare } from "../tests/browser/chromium.js";
import { choose, press, reach } from "../tests/browser/pages.js";
import { end } from "../tests/browser/pitchin.js";
import type { Volunteer } from "./pool.js";

/** The volunteer page in Chromium, on its WebGPU adapter or with none. */
export const browser = (adapter: "gpu" | "none"): Volunteer => (invite, gone, folder) => {
  const bare = launchBare(join(folder, "profile"), adapter === "gpu");
  const closed = bare.closed.then(() => gone.abort("the browser ended"));
  const ready = pressStart(bare, invite, adapter);
  return { process: bare.process, ready, leave: () => Promise.all([end(bare.process), closed]) };
};

async function pressStart(bare: Bare, invite: string, adapter: "gpu" | "none"): Promise<void> {
  const connection = await bare.attach();
  try {
    const page = await connection.contexts()[0]!.newPage();
    await page.goto(invite);
    await choose(page, { intensity: "100", use: adapter === "gpu" ? "GPU only" : undefined });
    await press(page, "Start");
    await reach(page, "idle");
  } finally {
    await connection.close();
  }
}
