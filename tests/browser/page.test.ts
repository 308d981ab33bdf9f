// The volunteer page, in a real Chromium, served by a real broker.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test, type TestContext } from "node:test";
import type { Page } from "playwright-core";
import { launch } from "./chromium.js";
import { end, pitchin, serve } from "./pitchin.js";

const SQUARES = `
@group(0) @binding(0) var<storage, read_write> squares: array<u32>;
@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) id: vec3u) { squares[id.x] = id.x * id.x; }`;

const LIMIT = { timeout: 180_000 };

// The name leads to our own broker, but the browser cannot know that it is loopback.
const browser = await launch({ args: ["--host-resolver-rules=MAP pool.test 127.0.0.1"] });
const folder = await mkdtemp(join(tmpdir(), "pitchin-page-"));
let broker = await serve(join(folder, "data"));

after(async () => {
  await Promise.all([browser.close(), end(broker.process)]);
  await rm(folder, { recursive: true });
});

async function blank(t: TestContext, from = browser): Promise<Page> {
  const page = await from.newPage({ viewport: { width: 320, height: 640 } });
  page.setDefaultTimeout(60_000);
  t.after(() => page.close());
  return page;
}

async function start(t: TestContext, link: string, from = browser): Promise<Page> {
  const page = await blank(t, from);
  await page.goto(link);
  await page.getByRole("button", { name: "Start" }).click();
  return page;
}

/** Waits for a state, and returns the page's words for it. An unexpected error fails at once. */
async function reach(page: Page, state: string): Promise<string> {
  const status = page.locator(`#status:is([data-state=${state}], [data-state=error])`);
  const seen = await status.evaluate((line) => [line.dataset["state"], line.textContent] as const);
  assert.equal(seen[0], state, seen[1]);
  return seen[1];
}

function locks(page: Page): Promise<number | undefined> {
  return page.evaluate(async () => (await navigator.locks.query()).held?.length);
}

test("nothing but the page is loaded before Start", LIMIT, async (t) => {
  const page = await blank(t);
  const seen: string[] = [];
  page.on("request", (request) => seen.push(request.url().replace(broker.url, "")));
  page.on("websocket", () => seen.push("a socket"));
  page.on("console", (message) => seen.push(message.text()));
  await page.goto(broker.invite, { waitUntil: "networkidle" });
  await reach(page, "off");
  const own = ["", "icon.svg", "page.js", "style.css", "volunteer.js"];
  assert.deepEqual(new Set(seen), new Set(own));
  assert.deepEqual(page.workers(), []);
  assert.equal(await locks(page), 0);
});

test("the keyboard starts, stops and starts again", LIMIT, async (t) => {
  const page = await blank(t);
  await page.goto(broker.invite);
  for (const key of ["Tab", "Tab", "End", "Tab", "Enter"]) await page.keyboard.press(key);
  await reach(page, "waiting");
  assert.equal(await page.locator("#percent").textContent(), "100%");
  assert.match(await page.locator("#device").innerText(), /swiftshader|software/i);
  assert.equal(await page.getByRole("button").textContent(), "Stop");
  assert.equal(await locks(page), 1);

  const [worker] = page.workers();
  assert.ok(worker);
  await Promise.all([worker.waitForEvent("close"), page.keyboard.press("Enter")]);
  await reach(page, "off");
  // This is granted only once the page has let go of the lock.
  await page.evaluate(() => navigator.locks.request("pitchin", () => undefined));

  await page.keyboard.press("Enter");
  await reach(page, "waiting");
});

test("a job is counted, and its kernel's name stays text", LIMIT, async (t) => {
  const name = `<img src=x id=injected><b>${"w".repeat(80)}.wgsl`;
  const [kernel, output] = [join(folder, name), join(folder, "squares.json")];
  await writeFile(kernel, SQUARES);
  const page = await start(t, broker.invite);
  await reach(page, "waiting");

  // The job may be over before a poll from here would see it, so the page itself watches.
  const watcher = await page.locator("#status").evaluateHandle((line) => ({
    seen: new Promise((resolve) => {
      new MutationObserver(() => {
        const { scrollWidth, clientWidth } = document.documentElement;
        resolve([line.textContent, line.childElementCount, scrollWidth - clientWidth]);
      }).observe(line, { childList: true });
    }),
  }));
  const job = ["--grid", "1000", "--out", `squares=${output}`, "--broker", broker.admin];
  await pitchin("run", kernel, ...job);

  assert.deepEqual(await watcher.evaluate(({ seen }) => seen), [`Computing ${name}`, 0, 0]);
  const squares = Array.from({ length: 1000 }, (_, index) => index * index);
  assert.deepEqual(JSON.parse(await readFile(output, "utf8")), squares);
  await page.locator("#items[value='1000']").waitFor();
  await reach(page, "waiting");
});

test("the page comes back by itself after the broker does", LIMIT, async (t) => {
  const page = await start(t, broker.invite);
  await reach(page, "waiting");
  broker.process.kill("SIGKILL");
  await once(broker.process, "exit");
  assert.match(await reach(page, "reconnecting"), /^Reconnecting: ./);
  broker = await serve(join(folder, "data"), new URL(broker.url).host);
  await reach(page, "waiting");
});

test("a wrong token is refused, and the right one can then be pasted", LIMIT, async (t) => {
  const page = await start(t, `${broker.url}#${"a".repeat(32)}`);
  assert.match(await reach(page, "error"), /token/);
  await page.goto(broker.invite);
  await page.locator("#status[data-state=off]").waitFor();
  await page.getByRole("button", { name: "Start" }).click();
  await reach(page, "waiting");
});

test("a browser with no adapter says so", LIMIT, async (t) => {
  const plain = await launch({ webgpu: false });
  t.after(() => plain.close());
  assert.match(await reach(await start(t, broker.invite, plain), "error"), /no GPU adapter/);
});

test("what stands in the way is named before Start", LIMIT, async (t) => {
  const page = await blank(t);
  await page.addInitScript(() => Reflect.deleteProperty(Navigator.prototype, "gpu"));
  for (const [link, cause] of [
    [broker.url, /no token/],
    [broker.invite.replace("127.0.0.1", "pool.test"), /insecure/],
    [broker.invite, /no WebGPU/],
  ] as const) {
    await page.goto(link);
    assert.match(await reach(page, "error"), cause);
    assert.ok(await page.getByRole("button", { name: "Start" }).isDisabled());
  }
});
