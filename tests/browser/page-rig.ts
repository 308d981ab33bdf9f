// What the tests of the pages share: one Chromium, and for each test a broker of its own.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import type { BrowserContextOptions, Page } from "playwright-core";
import { launch } from "./chromium.js";
import { choose, press } from "./pages.js";
import { end, pitchin, serve, type Broker } from "./pitchin.js";

export const SQUARES = `
@group(0) @binding(0) var<storage, read_write> squares: array<u32>;
@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) id: vec3u) { squares[id.x] = id.x * id.x; }`;

/** Each item takes tens of microseconds, so a job lasts as long as its grid makes it. */
export const SLOW = SQUARES.replace(
  "squares[id.x] = id.x * id.x;",
  "var x = id.x; for (var i = 0; i < 20000; i++) { x = (x ^ (x >> 7)) * 747796405 + 1; } squares[id.x] = x;",
);

/** More items of `SLOW` than any test has time for. */
export const ENDLESS = 200_000_000;

/** Markup, and one word that is wider than any screen. */
export const HOSTILE = `<img src=x id=injected><b>${"w".repeat(36)}`;

export const PHONE = { viewport: { width: 320, height: 640 }, hasTouch: true, isMobile: true };

// The name leads to our own broker, but the browser cannot know that it is loopback.
const browser = await launch({ args: ["--host-resolver-rules=MAP pool.test 127.0.0.1"] });
after(() => browser.close());

/** A broker, a folder, and whatever a test opens. */
export class Rig {
  readonly folder: string;
  broker!: Broker;
  readonly #chores: (() => unknown)[] = [];
  /** What no page caught. */
  readonly uncaught: Error[] = [];

  constructor(folder: string) {
    this.folder = folder;
  }

  /** Starts the broker, or kills it and starts it again. */
  async serve(address?: string, ...flags: string[]): Promise<void> {
    await this.kill();
    this.broker = await serve(join(this.folder, "data"), address, "--name", "Ada's lab", ...flags);
  }

  async kill(): Promise<void> {
    if (this.broker?.process.kill("SIGKILL")) await once(this.broker.process, "exit");
  }

  /** Has something done when the test ends, before what was deferred earlier. */
  defer(chore: () => unknown): void {
    this.#chores.unshift(chore);
  }

  async close(): Promise<void> {
    for (const chore of this.#chores) await chore();
    await end(this.broker.process);
    await rm(this.folder, { recursive: true });
  }

  /** A new tab in a profile of its own. */
  async tab(options: BrowserContextOptions = {}, from = browser): Promise<Page> {
    const context = await from.newContext(options);
    this.defer(() => context.close());
    context.setDefaultTimeout(60_000);
    context.on("weberror", (thrown) => this.uncaught.push(thrown.error()));
    return context.newPage();
  }

  /** Opens the invite link, and presses Start. */
  async start(
    page: Page,
    choices: Parameters<typeof choose>[1] = {},
    link = this.broker.invite,
  ): Promise<Page> {
    await page.goto(link);
    await choose(page, choices);
    await press(page, "Start");
    return page;
  }

  /** Runs a command as the admin. */
  async admin(...args: string[]): Promise<string> {
    return (await pitchin(...args, "--broker", this.broker.admin)).trim();
  }

  /** Runs a kernel with `pitchin run`. */
  async run(source: string, flags: string[], name = "squares.wgsl"): Promise<string> {
    await writeFile(join(this.folder, name), source);
    return this.admin("run", join(this.folder, name), ...flags);
  }

  /** Leaves a job of `SLOW` with the broker, and gives its id. */
  async leave(items: number, name = "slow.wgsl"): Promise<string> {
    const flags = ["--grid", String(items), "--out", "squares=squares.json", "--detach", "--json"];
    return JSON.parse(await this.run(SLOW, flags, name)).job;
  }

  /** Runs a job that only this page can have computed. */
  async computes(page: Page): Promise<void> {
    const output = join(this.folder, "squares.json");
    const before = Number(await page.locator("#items").getAttribute("value"));
    await this.run(SQUARES, ["--grid", "1000", "--out", `squares=${output}`]);
    const squares = Array.from({ length: 1000 }, (_, index) => index * index);
    assert.deepEqual(JSON.parse(await readFile(output, "utf8")), squares);
    await page.locator(`#items[value='${before + 1000}']`).waitFor();
  }
}

/** A test with a rig. It fails if any of its pages throws. */
export function rigged(name: string, body: (rig: Rig) => Promise<void>): void {
  test(name, { timeout: 180_000 }, async (t) => {
    const rig = new Rig(await mkdtemp(join(tmpdir(), "pitchin-page-")));
    await rig.serve();
    t.after(() => rig.close());
    await body(rig);
    assert.deepEqual(rig.uncaught, []);
  });
}

/** Waits until an element has this text. */
export async function says(page: Page, selector: string, text: string | RegExp): Promise<void> {
  await page.locator(selector, { hasText: text }).first().waitFor();
}

/** Asserts that the page has taken no markup from a name, and does not scroll sideways. */
export async function isUnharmed(page: Page): Promise<void> {
  assert.equal(await page.locator("#injected").count(), 0);
  const width = await page.evaluate(() => document.documentElement.scrollWidth);
  assert.equal(width, page.viewportSize()?.width);
}
