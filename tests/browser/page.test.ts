// The volunteer page, in a real Chromium, served by a real broker.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { launchBare } from "./chromium.js";
import { ENDLESS, HOSTILE, isUnharmed, PHONE, rigged, says, SQUARES } from "./page-rig.js";
import { choose, press, reach } from "./pages.js";
import { end } from "./pitchin.js";

function focused(page: Page): Promise<string | undefined> {
  return page.evaluate(() => document.activeElement?.id || document.activeElement?.textContent);
}

/** The time of day in UTC, so many hours from now. */
function inHours(hours: number): string {
  return new Date(Date.now() + hours * 3_600_000).toISOString().slice(11, 16);
}

async function contributesMore(page: Page): Promise<void> {
  const items = await page.locator("#items").getAttribute("value");
  await page.locator(`#items:not([value='${items}'])`).waitFor();
}

rigged("the terms come first, and nothing computes or connects before Start", async (rig) => {
  await rig.serve(undefined, "--about", "Folding paper cranes.");
  await rig.leave(ENDLESS);
  const page = await rig.tab();
  const seen: string[] = [];
  page.on("websocket", () => seen.push("a socket"));
  page.on("worker", () => seen.push("a thread"));
  page.on("console", (message) => seen.push(message.text()));
  const preloaded = page.waitForResponse(/\.wasm$/);
  await page.goto(rig.broker.invite, { waitUntil: "networkidle" });
  await preloaded;
  const text = await page.locator("main").innerText();
  for (const term of [
    /Ada's lab/,
    /Folding paper/,
    /GPU and \d+ CPU core.*50%/,
    /Up to .*iB/,
    /cached/,
    /pauses .* battery/,
  ]) {
    assert.match(text, term);
  }
  assert.deepEqual(seen, []);
  assert.equal(await page.locator("#certificate").isVisible(), false);

  await choose(page, {});
  await press(page, "Start");
  await contributesMore(page);
  await says(page, "#reason", "On slow.wgsl");
  await says(page, "#rate", /[1-9]/);
  assert.match((await page.locator("#own-chart").getAttribute("aria-label")) ?? "", /at most \d/);
});

rigged("the keyboard sets, starts, pauses, stops and starts again", async (rig) => {
  const page = await rig.tab();
  const keys = async (all: string): Promise<void> => {
    for (const key of all.split(" ")) await page.keyboard.press(key);
  };
  await page.goto(rig.broker.invite);
  await page.locator("#toggle").waitFor();
  await keys("Tab End Tab Tab Enter Tab A d a Tab End Tab Tab Home");
  await keys("Shift+Tab Shift+Tab Shift+Tab Shift+Tab Shift+Tab Enter");
  await reach(page, "idle");
  await says(page, "#percent", "flat out");
  await says(page, "#devices", /^CPU, 1 core [^,]*$/);
  assert.match(await rig.admin("worker", "list"), /Ada/);
  assert.equal(
    await page.locator("#toggle").evaluate((it) => getComputedStyle(it).outlineStyle),
    "solid",
  );

  const ends = page.workers().map((worker) => worker.waitForEvent("close"));
  assert.equal(ends.length, 2);
  await keys("Enter");
  await reach(page, "paused");
  await says(page, "#spoken", /^Paused/);
  await Promise.all([...ends, keys("Tab Enter")]);
  await reach(page, "stopped");
  assert.equal(await focused(page), "toggle");
  await keys("Enter");
  await reach(page, "idle");
});

rigged("a pause hands back the work, and Resume takes it up", async (rig) => {
  const job = await rig.leave(ENDLESS);
  const page = await rig.start(await rig.tab());
  await contributesMore(page);
  await press(page, "Pause");
  await reach(page, "paused");
  while (!/paused/.test(await rig.admin("job", "explain", job)));
  await press(page, "Resume");
  await reach(page, "working");
  await contributesMore(page);
});

rigged("the intensity applies while the work goes on", async (rig) => {
  const page = await rig.start(await rig.tab(), { intensity: "1" });
  await reach(page, "idle");
  page.on("websocket", () => rig.uncaught.push(new Error("the page connected again")));
  // These are seconds of work, which at 1% would outlast the test.
  await rig.leave(200_000);
  await contributesMore(page);
  await page.getByLabel("Intensity").fill("100");
  await page.locator("#items[value='200000']").waitFor();
});

rigged("the battery and the hours are given as reasons, and can be overruled", async (rig) => {
  const page = await rig.tab({ timezoneId: "UTC" });
  await page.addInitScript(
    `navigator.getBattery = async () => Object.assign(new EventTarget(), { charging: false })`,
  );
  await page.goto(rig.broker.invite);
  await press(page, "Start");
  await says(page, "#reason", "battery");
  await press(page, "Work on battery too");
  await says(page, "#status", "Ready");

  const from = inHours(2);
  await page.getByText("Settings", { exact: true }).click();
  await page.getByLabel("Work only from").fill(from);
  await page.getByLabel("Until").fill(inHours(4));
  await says(page, "#status", "Resting");
  await says(page, "#reason", from);
  await page.getByLabel("Until").clear();
  await rig.computes(page);
});

rigged(
  "a reload keeps the settings, the tally, the identity and the cache, and does not start",
  async (rig) => {
    const [table, bytes] = [join(rig.folder, "table.bin"), 4 << 20];
    await writeFile(table, randomBytes(bytes));
    const kernel = `@group(0) @binding(1) var<storage> table: array<u32>;
    ${SQUARES.replace("id.x * id.x", "table[arrayLength(&table) - 1 - id.x]")}`;
    const page = await rig.tab();
    let received = 0;
    page.on("websocket", (socket) =>
      socket.on("framereceived", ({ payload }) => (received += payload.length)),
    );
    // A grid that divided the table would have it taken for rows, which are not cached.
    const run = async (items: number): Promise<number> => {
      received = 0;
      const files = ["--in", `table=${table}`, "--out", `squares=${join(rig.folder, "out.bin")}`];
      await rig.run(kernel, ["--grid", String(items), ...files]);
      return received;
    };
    // The lock that a working tab holds is named after the place where its identity is kept.
    const identity = (): Promise<string | null> =>
      page.evaluate(async () =>
        localStorage.getItem((await navigator.locks.query()).held![0]!.name!),
      );

    await rig.start(page, { name: "Grace", intensity: "80" });
    assert.ok((await run(101)) >= bytes, `only ${received} bytes came at first`);
    await page.locator("#items[value='101']").waitFor();
    const before = await identity();
    assert.match(before ?? "", /^[\da-f]+$/);

    await page.reload({ waitUntil: "networkidle" });
    await says(page, "#so-far", "101 items");
    assert.deepEqual(page.workers(), []);
    assert.equal(await page.getByLabel("Name shown").inputValue(), "Grace");
    assert.equal(await page.getByLabel("Intensity").inputValue(), "80");
    await press(page, "Start");
    assert.ok((await run(53)) < bytes / 4, `${received} bytes came again`);
    await page.locator("#total[value='154']").waitFor();
    assert.equal(await identity(), before);
  },
);

rigged("a hidden tab goes on working", async (rig) => {
  const bare = launchBare(join(rig.folder, "profile"), false);
  rig.defer(() => Promise.all([end(bare.process), bare.closed]));
  const browser = await bare.attach();
  const page = await rig.start(await browser.contexts()[0]!.newPage());
  await press(page, "Pause");
  await reach(page, "paused");
  // A tab counts as visible while Playwright is attached, so it resumes by itself once it is not.
  await page.evaluate(() => {
    document.addEventListener("visibilitychange", () => {
      if (document.hidden) document.getElementById("toggle")?.click();
    });
  });
  await (await page.context().newPage()).bringToFront();
  await browser.close();

  const output = join(rig.folder, "squares.json");
  await rig.run(SQUARES, ["--grid", "4", "--out", `squares=${output}`]);
  assert.deepEqual(JSON.parse(await readFile(output, "utf8")), [0, 1, 4, 9]);
});

rigged("a phone shows Start at once, keeps its screen on, and takes names as text", async (rig) => {
  await rig.serve(undefined, "--about", HOSTILE);
  await rig.leave(ENDLESS, `${HOSTILE}.wgsl`);
  const page = await rig.tab(PHONE);
  await page.addInitScript(`navigator.wakeLock.request = async () => {
    document.body.dataset.awake = true;
    return { released: false, release() { this.released = true; document.body.dataset.awake = false; } };
  }`);
  await page.goto(rig.broker.invite);
  await says(page, "#about", HOSTILE);
  const start = (await page.locator("#toggle").boundingBox())!;
  assert.ok(start.y + start.height <= PHONE.viewport.height);
  await isUnharmed(page);

  await choose(page, {});
  await press(page, "Start");
  await says(page, "#reason", HOSTILE);
  await isUnharmed(page);
  await page.locator("body[data-awake=true]").waitFor();
  await press(page, "Pause");
  await page.locator("body[data-awake=false]").waitFor();
});

rigged("the page comes back by itself after the broker does", async (rig) => {
  const page = await rig.start(await rig.tab());
  await reach(page, "idle");
  await rig.kill();
  assert.match(await reach(page, "reconnecting"), /\w/);
  await rig.serve(new URL(rig.broker.url).host);
  await rig.computes(page);
});
