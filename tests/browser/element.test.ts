// `<pitchin-volunteer>` on a site with a strict policy, loaded from the broker by one script tag.

import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { after, test, type TestContext } from "node:test";
import { setTimeout } from "node:timers/promises";
import type { Page } from "playwright-core";
import { host, html, scratch, visit } from "../install/project.js";
import { launch } from "./chromium.js";
import { end, pitchin, serve } from "./pitchin.js";

const LIMIT = { timeout: 180_000 };

after(() => Promise.all([browser.close(), end(broker.process)]));
const browser = await launch({ webgpu: false });
const broker = await serve(await scratch({ after }));

async function site(t: TestContext, attributes = `link="${broker.invite}" name="visitor" cores="1"`) {
  const folder = await scratch(t);
  const script = `<script type="module" src="${broker.url}package/element.js"></script>`;
  const element = `<pitchin-volunteer ${attributes}></pitchin-volunteer>`;
  await writeFile(join(folder, "index.html"), html(script + element));
  const rules = [
    "default-src 'none'",
    `script-src ${broker.url} 'wasm-unsafe-eval'`,
    `worker-src blob: ${broker.url}`,
    `connect-src ${broker.url} ${broker.url.replace("http", "ws")}`,
  ];
  const url = await host(t, folder, { "content-security-policy": rules.join("; ") });
  return { folder, ...(await visit(t, browser, url)) };
}

function says(page: Page, words: RegExp): Promise<void> {
  return page.getByRole("status").filter({ hasText: words }).waitFor();
}

function press(page: Page, name: string): Promise<void> {
  return page.getByRole("button", { name }).click();
}

/** The browser is asked, because Playwright may miss the end of a thread that another has started. */
async function hasThreads(page: Page): Promise<boolean> {
  const session = await page.context().newCDPSession(page);
  const { targetInfo: own } = await session.send("Target.getTargetInfo");
  const { targetInfos } = await session.send("Target.getTargets");
  await session.detach();
  return targetInfos.some((it) => it.type === "worker" && it.browserContextId === own.browserContextId);
}

async function threadsEnd(page: Page): Promise<void> {
  while (await hasThreads(page)) await setTimeout(50);
}

test("it says whose work it is, and loads nothing until a person presses Start", LIMIT, async (t) => {
  const { page, requests, errors } = await site(t);
  const card = page.getByRole("region", { name: /^Lend this device to \S/ });
  const text = await card.innerText();
  assert.ok(text.includes(`The work comes from ${new URL(broker.url).host}.`), text);
  assert.match(text, /your graphics card and 1 processor core up to 50% of the time/);
  assert.equal(await card.evaluate((section) => getComputedStyle(section).display), "grid");

  const start = page.getByRole("button", { name: "Start" });
  await start.evaluate((button: HTMLElement) => button.click());
  await says(page, /^Nothing runs until you press Start$/);
  const heavy = requests.filter((url) => /\.wasm|thread/.test(url));
  assert.deepEqual([heavy, page.workers(), errors], [[], [], []]);
});

test("it works, pauses, resumes and stops, all by keyboard", LIMIT, async (t) => {
  const { page, folder, errors } = await site(t);
  await page.getByRole("region", { name: /device to/ }).waitFor();
  for (const key of ["Tab", "End", "Tab", "Enter"]) await page.keyboard.press(key);
  await says(page, /^Idle: /);
  await page.getByText("up to 100% of the time").waitFor();
  await page.getByText("The GPU is not used: this browser has WebGPU but offers no GPU").waitFor();

  for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
  await says(page, /^Paused$/);
  await page.keyboard.press("Enter");
  const [input, output] = [join(folder, "n.json"), join(folder, "steps.json")];
  await writeFile(input, "[1, 6, 27]");
  const job = ["--in", `values=${input}`, "--out", `values=${output}`, "--broker", broker.admin];
  await pitchin("run", "examples/collatz.wgsl", ...job);
  assert.deepEqual(JSON.parse(await readFile(output, "utf8")), [0, 8, 111]);
  await page.getByText("1 item computed.").waitFor();

  for (const key of ["Shift+Tab", "Enter"]) await page.keyboard.press(key);
  await says(page, /^Nothing runs/);
  await threadsEnd(page);
  assert.deepEqual(errors, []);
});

test("new terms, or leaving the page, end the work that was agreed to", LIMIT, async (t) => {
  const { page } = await site(t);
  const element = page.locator("pitchin-volunteer");
  await press(page, "Start");
  await says(page, /^Idle: /);
  await element.evaluate((self) => self.setAttribute("intensity", "90"));
  await says(page, /^Nothing runs/);
  await threadsEnd(page);

  await press(page, "Start");
  await says(page, /^Idle: /);
  assert.ok(await hasThreads(page));
  await element.evaluate((self) => self.remove());
  await threadsEnd(page);
});

test("a link that is missing, wrong or more than an invite cannot be started", LIMIT, async (t) => {
  const cases: [string, RegExp][] = [
    ["", /needs an invite link/],
    [`link="${broker.url}"`, /has no token/],
    [`link="${broker.url}#${"a".repeat(32)}"`, /the broker refused/],
    [`link="${broker.admin}"`, /grants more than volunteering/],
  ];
  for (const [attributes, words] of cases) {
    const { page } = await site(t, attributes);
    await says(page, words);
    assert.ok(await page.getByRole("button", { name: "Start" }).isDisabled(), attributes);
  }
});

async function identity(page: Page): Promise<string> {
  await page.goto(`${broker.url}healthz`);
  return page.evaluate(`import("/package/index.js")
    .then(({ contribute }) => contribute("${broker.invite}", { cores: 1 }))
    .then(() => identity)`);
}

test("a tab keeps its identity across a reload, and two at once have their own", LIMIT, async (t) => {
  const context = await browser.newContext();
  t.after(() => context.close());
  // The identity is known only to the thread that is sent it.
  await context.addInitScript(`
    const post = Worker.prototype.postMessage;
    Worker.prototype.postMessage = function (message, transfer) {
      globalThis.identity ??= message.options?.identity;
      post.call(this, message, transfer);
    };`);
  const [first, second] = [await context.newPage(), await context.newPage()];
  const [one, two] = [await identity(first), await identity(second)];
  assert.match(`${one} ${two}`, /^[\da-f]+ [\da-f]+$/);
  assert.notEqual(one, two);
  assert.equal(await identity(first), one);
});

test("it pauses when the battery takes over, and goes on when the mains are back", LIMIT, async (t) => {
  const { page } = await site(t);
  await page.evaluate(`
    globalThis.battery = Object.assign(new EventTarget(), { charging: false });
    navigator.getBattery = async () => battery;
    0`);
  await press(page, "Start");
  await says(page, /^Idle: .*battery/);
  await page.evaluate(`battery.charging = true; battery.dispatchEvent(new Event("chargingchange"))`);
  await says(page, /^Idle: (?!.*battery)/);
});
