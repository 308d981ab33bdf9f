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

async function start(page: Page, link = broker.invite, use?: string): Promise<Page> {
  await page.goto(link);
  if (use) await page.getByLabel("Use").selectOption(use);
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

function devices(page: Page): Promise<string[]> {
  return page.locator("#devices li").allTextContents();
}

/** Runs a job that only this page can have computed. */
async function computes(page: Page, name = "squares.wgsl"): Promise<void> {
  const [kernel, output] = [join(folder, name), join(folder, "squares.json")];
  await writeFile(kernel, SQUARES);
  const job = ["--grid", "1000", "--out", `squares=${output}`, "--broker", broker.admin];
  await pitchin("run", kernel, ...job);
  const squares = Array.from({ length: 1000 }, (_, index) => index * index);
  assert.deepEqual(JSON.parse(await readFile(output, "utf8")), squares);
  await page.locator("#items[value='1000']").waitFor();
}

/** Runs `code` in the page's Web Worker, which is told to start only then. */
async function beforeWorker(page: Page, code: string): Promise<Page> {
  const ran = page.waitForEvent("worker").then((worker) => worker.evaluate(`${code}; 0`));
  await page.exposeFunction("ran", () => ran);
  await page.addInitScript(`Worker = class extends Worker {
    postMessage(start) { ran().then(() => super.postMessage(start)); }
  }`);
  return page;
}

/** Asserts that the page gives this cause for having no GPU, and computes on every core. */
async function goesOnWithTheCpu(page: Page, cause: RegExp): Promise<void> {
  await reach(page, "waiting");
  const cores = await page.evaluate(() => Math.min(navigator.hardwareConcurrency, 32));
  const [gpu = "", ...others] = await devices(page);
  assert.match(gpu, /^GPU \(not used: /);
  assert.match(gpu, cause);
  assert.deepEqual(others, [`CPU, ${cores} core${cores === 1 ? "" : "s"}`]);
  await computes(page);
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
  const keys = "Tab Tab End Tab Home Tab End Tab Enter";
  for (const key of keys.split(" ")) await page.keyboard.press(key);
  await reach(page, "waiting");
  assert.equal(await page.locator("#percent").textContent(), "100%");
  assert.deepEqual(await devices(page), ["CPU, 1 core"]);
  assert.equal(await page.getByRole("button").textContent(), "Stop");
  assert.equal(await locks(page), 1);

  const ends = page.workers().map((worker) => worker.waitForEvent("close"));
  assert.equal(ends.length, 2);
  await Promise.all([...ends, page.keyboard.press("Enter")]);
  await reach(page, "off");
  // This is granted only once the page has let go of the lock.
  await page.evaluate(() => navigator.locks.request("pitchin", () => undefined));

  await page.keyboard.press("Enter");
  await reach(page, "waiting");
});

test("a job is counted, and its kernel's name stays text", LIMIT, async (t) => {
  const name = `<img src=x id=injected><b>${"w".repeat(80)}.wgsl`;
  const page = await start(await blank(t));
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
  await computes(page, name);
  assert.deepEqual(await watcher.evaluate(({ seen }) => seen), [`Computing ${name}`, 0, 0]);
  await reach(page, "waiting");
});

test("the page comes back by itself after the broker does", LIMIT, async (t) => {
  const page = await start(await blank(t));
  await reach(page, "waiting");
  broker.process.kill("SIGKILL");
  await once(broker.process, "exit");
  assert.match(await reach(page, "reconnecting"), /^Reconnecting: ./);
  broker = await serve(join(folder, "data"), new URL(broker.url).host);
  await reach(page, "waiting");
});

test("a wrong token is refused, and the right one can then be pasted", LIMIT, async (t) => {
  const page = await start(await blank(t), `${broker.url}#${"a".repeat(32)}`);
  assert.match(await reach(page, "error"), /token/);
  await page.goto(broker.invite);
  await page.locator("#status[data-state=off]").waitFor();
  await page.getByRole("button", { name: "Start" }).click();
  await reach(page, "waiting");
});

test("a link with no token is refused before Start", LIMIT, async (t) => {
  const page = await blank(t);
  await page.goto(broker.url);
  assert.match(await reach(page, "error"), /no token/);
  assert.ok(await page.getByRole("button", { name: "Start" }).isDisabled());
});

test("a real GPU and the CPU are used together", LIMIT, async (t) => {
  const real = `Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", {
    value: false,
  })`;
  const page = await start(await beforeWorker(await blank(t), real));
  await reach(page, "waiting");
  assert.match((await devices(page)).join("\n"), /^WebGPU adapter\nCPU, \d+ cores?$/);
  await computes(page);
});

test("a software adapter is passed over", LIMIT, async (t) => {
  await goesOnWithTheCpu(await start(await blank(t)), /software/);
});

test("a software adapter is used when only the GPU is asked for", LIMIT, async (t) => {
  const page = await start(await blank(t), broker.invite, "GPU only");
  await reach(page, "waiting");
  assert.deepEqual(await devices(page), ["WebGPU software adapter"]);
  await computes(page);
});

test("a browser with no adapter says so, and contributes unless told not to", LIMIT, async (t) => {
  const plain = await launch({ webgpu: false });
  t.after(() => plain.close());
  const unwilling = await start(await blank(t, plain), broker.invite, "GPU only");
  assert.match(await reach(unwilling, "error"), /no GPU adapter/);
  await goesOnWithTheCpu(await start(await blank(t, plain)), /no GPU adapter/);
});

test("a browser with no WebGPU says so, and contributes", LIMIT, async (t) => {
  const page = await beforeWorker(await blank(t), "delete WorkerNavigator.prototype.gpu");
  await goesOnWithTheCpu(await start(page), /no WebGPU/);
});

test("an insecure page says so, and contributes", LIMIT, async (t) => {
  const page = await start(await blank(t), broker.invite.replace("127.0.0.1", "pool.test"));
  assert.equal(await page.evaluate(() => "locks" in navigator || "gpu" in navigator), false);
  await goesOnWithTheCpu(page, /insecure/);
});

test("a core that does not load, or that dies, is named as the cause", LIMIT, async (t) => {
  const dies = `Worker.prototype.postMessage = function () {
    queueMicrotask(() => this.dispatchEvent(new ErrorEvent("error", { message: "it died" })));
  }`;
  const missing = `Worker = class extends Worker { constructor() { super("missing.js") } }`;
  for (const [code, cause] of [
    [missing, /CPU: .*did not load/],
    [dies, /CPU: .*it died/],
  ] as const) {
    const page = await start(await beforeWorker(await blank(t), code), broker.invite, "CPU only");
    assert.match(await reach(page, "error"), cause);
  }
});

test("a core in an endless loop is ended", LIMIT, async (t) => {
  const kernel = join(folder, "endless.wgsl");
  const loop = "while squares[0] != 1 { squares[0] += 2; }";
  await writeFile(kernel, SQUARES.replace("squares[id.x] = id.x * id.x;", loop));
  const page = await start(await blank(t), broker.invite, "CPU only");
  await reach(page, "waiting");
  const cores = page.workers().filter((worker) => worker.url().endsWith("/core-worker.js"));
  assert.notEqual(cores.length, 0);
  const job = ["--grid", "1", "--shape", "squares=1", "--timeout", "200ms"];
  const run = pitchin("run", kernel, ...job, "--broker", broker.admin);
  const ends = cores.map((core) => core.waitForEvent("close"));
  await Promise.all([assert.rejects(run, /error: .*--timeout/), ...ends]);
  assert.match((await devices(page)).join(), /last fault: a task ran out of time/);
  await computes(page);
});

test("a core reaches addresses past 2 GiB, and outlives an order that fails", LIMIT, async (t) => {
  const page = await blank(t);
  await page.goto(broker.url);
  const outcomes = await page.evaluate(async () => {
    // Exports `memory`, and `run`, which stores its second argument at its first.
    const hex =
      "0061736d01000000" +
      "01080160047f7f7f7f00" +
      "03020100" +
      "0503010001" +
      "071002066d656d6f727902000372756e0000" +
      "0a0b010900200020013602000b";
    const module = await WebAssembly.compile(Uint8Array.fromHex(hex));
    const core = new Worker("core-worker.js", { type: "module" });
    const high = 3 * 2 ** 30;
    const ask = (memoryBytes: number, address: number, stage?: object): Promise<unknown> => {
      const order = {
        memoryBytes,
        clears: [{ start: high, end: high + 1 }],
        writes: [[high + 1, Uint8Array.of(7)]],
        calls: [[address, 9, 0, 0]],
        reads: [{ start: high, end: high + 3 }],
      };
      core.postMessage({ stage, order });
      return new Promise((heard) => core.addEventListener("message", ({ data }) => heard(data)));
    };
    return [
      await ask(2 ** 33, 0, { module, writes: [] }),
      await ask(high + 8, 2 ** 32 - 4),
      await ask(high + 8, high + 2),
    ];
  });
  assert.deepEqual(outcomes, [
    "out-of-memory",
    { refused: "RuntimeError: memory access out of bounds" },
    { reads: [Uint8Array.of(0, 7, 9)] },
  ]);
});
