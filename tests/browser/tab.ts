// Plays a volunteer in a real tab, for tests that are not written in TypeScript:
//
//     node target/js/tests/browser/tab.js LINK NAME [INTENSITY [DEVICE]]
//
// DEVICE is `gpu`, the default, for WebGPU alone, or `none`, for a browser with no adapter and the
// page's own choice, which leaves the CPU.
//
// It presses Start and prints a line of JSON, a `Sighting`, for each change on the page. The line
// `close` on standard input closes the tab, and is answered with the state `closed`. The end of
// standard input ends the browser and this program.

import { createInterface } from "node:readline";
import { launch } from "./chromium.js";
import { choose } from "./pages.js";

interface Sighting {
  /** `connecting`, `waiting`, `working`, `reconnecting`, `error` or `closed`. */
  state: string;
  items: number;
  /** The page's words for the state. */
  message: string;
}

declare function sighted(sighting: Sighting): void;

/** Runs in the page. */
function watchAndStart(): void {
  const status = document.querySelector<HTMLElement>("#status")!;
  const reason = document.querySelector("#reason")!;
  const items = document.querySelector<HTMLDataElement>("#items")!;
  const observer = new MutationObserver(() => {
    const state = status.dataset["state"]!.replace("idle", "waiting");
    const message = `${status.textContent}: ${reason.textContent}`;
    sighted({ state, items: Number(items.value), message });
  });
  for (const element of [status, reason, items]) observer.observe(element, { childList: true });
  document.querySelector<HTMLElement>("#toggle")!.click();
}

const [link, name, intensity, device = "gpu"] = process.argv.slice(2);
if (link === undefined || name === undefined || !["gpu", "none"].includes(device)) {
  console.error("usage: tab.js LINK NAME [INTENSITY [gpu|none]]");
  process.exit(2);
}

let items = 0;
function print(sighting: Sighting): void {
  items = sighting.items;
  console.log(JSON.stringify(sighting));
}

const browser = await launch({ webgpu: device === "gpu" });
try {
  const page = await browser.newPage();
  page.on("console", (message) => console.error(`${name}: ${message.text()}`));
  page.on("crash", () => print({ state: "error", items, message: "the tab crashed" }));
  await page.exposeFunction("sighted", print);
  await page.goto(link);
  await page.locator("h1").waitFor();
  if (await page.locator("#join").isVisible()) {
    print({ state: "error", items, message: await page.locator("#explanation").innerText() });
  } else {
    await choose(page, { name, intensity, use: device === "gpu" ? "GPU only" : undefined });
    await page.evaluate(watchAndStart);
  }

  for await (const line of createInterface({ input: process.stdin })) {
    if (line !== "close") throw new Error(`the only command is \`close\`, not \`${line}\``);
    await page.close();
    print({ state: "closed", items, message: "the tab is closed" });
  }
} finally {
  await browser.close();
}
