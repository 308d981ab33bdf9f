// From a press of Start to the first result that the broker accepts, with a job waiting. Each round
// has a new browser profile, so nothing is cached but what the page loads while it is read.

import { mkdtemp, rm } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { launchBare } from "../tests/browser/chromium.js";
import { choose } from "../tests/browser/pages.js";
import { end, pitchin, serve } from "../tests/browser/pitchin.js";
import { medians, seconds, type Figure, type Row } from "./measure.js";

/** How long the visitor reads the page. */
const READING_MS = 3000;

/** Runs in the page. Gives the milliseconds from Start until each step shows there. */
function timeStart(): Promise<Record<string, number>> {
  const steps = {
    "device tested": () => /FLOP/.test(document.querySelector("#devices")!.textContent),
    "task begun": () => document.querySelector("#status[data-state=working]"),
    accepted: () => document.querySelector("#items:not([value='0'])"),
  };
  const times: Record<string, number> = {};
  return new Promise((resolve, reject) => {
    const start = performance.now();
    new MutationObserver(() => {
      for (const [step, isShown] of Object.entries(steps)) {
        if (isShown()) times[step] ??= Math.round(performance.now() - start);
      }
      if ("accepted" in times) resolve(times);
      if (document.querySelector("#status[data-state=error]")) {
        reject(new Error(document.querySelector("#reason")!.textContent));
      }
    }).observe(document.body, { subtree: true, childList: true });
    document.querySelector<HTMLElement>("#toggle")!.click();
  });
}

async function round(folder: string, webgpu: boolean): Promise<number> {
  const home = await mkdtemp(join(folder, "round-"));
  const broker = await serve(join(home, "data"));
  const bare = launchBare(join(home, "profile"), webgpu);
  try {
    const job = ["examples/mandelbrot.wgsl", "--grid", "1280,720", "--set", "view.size=[1280,720]"];
    job.push("--set", "view.center=[-0.7463,0.1147]", "--set", "view.width=0.006");
    await pitchin("run", ...job, "--out", "image=image.png", "--detach", "--broker", broker.admin);
    const page = await (await bare.attach()).contexts()[0]!.newPage();
    await page.goto(broker.invite);
    await choose(page, { use: webgpu ? "GPU only" : undefined });
    await sleep(READING_MS);
    const times = await page.evaluate(timeStart);
    console.error(`  milliseconds until: ${JSON.stringify(times)}`);
    return times["accepted"]! / 1000;
  } finally {
    await Promise.all([end(bare.process), bare.closed, end(broker.process)]);
    await rm(home, { recursive: true });
  }
}

export const firstResult: Row = async ({ rounds, folder }) => {
  const times = await medians(rounds, {
    CPU: () => round(folder, false),
    WebGPU: () => round(folder, true),
  });
  return Object.entries(times).map(([device, value]): Figure => {
    const name = `From Start to the first accepted result, ${device}`;
    return {
      name,
      ours: seconds(value),
      peer: "",
      result: { value, unit: " s", must: "<", target: 1 },
    };
  });
};
