// Which devices a tab uses, and what it says of those that it does not.

import assert from "node:assert/strict";
import type { Page } from "playwright-core";
import { launch } from "./chromium.js";
import { rigged, says, SQUARES, type Rig } from "./page-rig.js";
import { reach } from "./pages.js";

function devices(page: Page): Promise<string[]> {
  return page.locator("#devices b").allTextContents();
}

/** Runs `code` in the page's Web Worker, which hears from the page only then. */
async function beforeWorker(page: Page, code: string): Promise<Page> {
  const ran = page.waitForEvent("worker").then((worker) => worker.evaluate(`${code}; 0`));
  await page.exposeFunction("ran", () => ran);
  await page.addInitScript(`Worker = class extends Worker {
    postMessage(message) { (this.ready ??= ran()).then(() => super.postMessage(message)); }
  }`);
  return page;
}

/** Asserts that the page gives this cause for having no GPU, and computes on every core. */
async function goesOnWithTheCpu(rig: Rig, page: Page, cause: RegExp): Promise<void> {
  await reach(page, "idle");
  const cores = await page.evaluate(() => Math.min(navigator.hardwareConcurrency, 32));
  assert.deepEqual(await devices(page), [
    `CPU, ${cores} core${cores === 1 ? "" : "s"}`,
    "GPU not used",
  ]);
  assert.match(await page.locator("#devices li").last().innerText(), cause);
  await rig.computes(page);
}

rigged("a real GPU and the CPU are used together", async (rig) => {
  const real = `Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { value: false })`;
  const page = await rig.start(await beforeWorker(await rig.tab(), real));
  await reach(page, "idle");
  assert.match((await devices(page)).join("\n"), /^WebGPU adapter\nCPU, \d+ cores?$/);
  await rig.computes(page);
});

rigged("a software adapter is passed over, until only the GPU is asked for", async (rig) => {
  const page = await rig.start(await rig.tab());
  await goesOnWithTheCpu(rig, page, /software/);
  await page.getByLabel("Use", { exact: true }).selectOption("GPU only");
  await says(page, "#devices", "WebGPU software adapter");
  await rig.computes(page);
  assert.deepEqual(await devices(page), ["WebGPU software adapter"]);
});

rigged("a browser with no adapter says so, and contributes unless told not to", async (rig) => {
  const plain = await launch({ webgpu: false });
  rig.defer(() => plain.close());
  const unwilling = await rig.start(await rig.tab({}, plain), { use: "GPU only" });
  assert.match(await reach(unwilling, "error"), /no GPU adapter/);
  const page = await rig.start(await rig.tab({}, plain));
  await goesOnWithTheCpu(rig, page, /no GPU adapter/);
  await page.getByLabel("Use", { exact: true }).selectOption("GPU only");
  await says(page, "#refusal", /not changed.*no GPU adapter/);
  await rig.computes(page);
});

rigged("a browser with no WebGPU says so, and contributes", async (rig) => {
  const page = await beforeWorker(await rig.tab(), "delete WorkerNavigator.prototype.gpu");
  await goesOnWithTheCpu(rig, await rig.start(page), /no WebGPU/);
});

rigged("an insecure page says so, and contributes", async (rig) => {
  const page = await rig.start(
    await rig.tab(),
    {},
    rig.broker.invite.replace("127.0.0.1", "pool.test"),
  );
  assert.equal(await page.evaluate(() => "locks" in navigator || "gpu" in navigator), false);
  await goesOnWithTheCpu(rig, page, /insecure/);
});

rigged("a core that does not load, or that dies, is named as the cause", async (rig) => {
  const dies = `Worker.prototype.postMessage = function () {
    queueMicrotask(() => this.dispatchEvent(new ErrorEvent("error", { message: "it died" })));
  }`;
  const missing = `Worker = class extends Worker { constructor() { super("missing.js") } }`;
  for (const [code, cause] of [
    [missing, /CPU: .*cannot load/],
    [dies, /CPU: .*it died/],
  ] as const) {
    const page = await rig.start(await beforeWorker(await rig.tab(), code), { use: "CPU only" });
    assert.match(await reach(page, "error"), cause);
  }
});

rigged("a core whose task is slow in no one loop is ended", async (rig) => {
  const slow = SQUARES.replace(
    "squares[id.x] = id.x * id.x;",
    "for (var k = 0u; k < 100000u; k++) { squares[id.x] = 3u * squares[id.x] + k; }",
  );
  const page = await rig.start(await rig.tab(), { use: "CPU only" });
  await reach(page, "idle");
  const cores = page.workers().slice(1);
  assert.notEqual(cores.length, 0);
  const run = rig.run(slow, ["--grid", "1", "--repeat", "1000000", "--timeout", "500ms"]);
  const ends = cores.map((core) => core.waitForEvent("close"));
  await Promise.all([assert.rejects(run, /error: .*--timeout/), ...ends]);
  await says(page, "#devices", "last fault: a task ran out of time");
  await rig.computes(page);
});

rigged("a core reaches addresses past 2 GiB, and outlives an order that fails", async (rig) => {
  const page = await rig.tab();
  await page.goto(rig.broker.url);
  const outcomes = await page.evaluate(async () => {
    // Imports `host.memory`, and exports `run`, which stores its second argument at its first, and returns 0.
    const hex =
      "0061736d01000000" +
      "01090160047f7f7f7f017f" +
      "02100104686f7374066d656d6f7279020000" +
      "03020100" +
      "0707010372756e0000" +
      "0a0d010b002000200136020041000b";
    const module = await WebAssembly.compile(Uint8Array.fromHex(hex));
    const core = new Worker("package/thread.js", { type: "module" });
    core.postMessage({ role: "core" });
    const high = 3 * 2 ** 30;
    const ask = (memoryBytes: number, address: number, stage?: object): Promise<unknown> => {
      const order = {
        memoryBytes,
        clears: [{ start: high, end: high + 1 }],
        writes: [[high + 1, Uint8Array.of(7)]],
        calls: [[0, address, 9, 0, 0]],
        reads: [{ start: high, end: high + 3 }],
      };
      core.postMessage({ stage, order });
      return new Promise((heard) =>
        core.addEventListener("message", ({ data }) => heard(data.message)),
      );
    };
    return [
      await ask(2 ** 33, 0, { modules: [module], writes: [] }),
      await ask(high + 8, 2 ** 32 - 4),
      await ask(high + 8, high + 2),
    ];
  });
  assert.deepEqual(outcomes, [
    "out-of-memory",
    { refused: "RuntimeError: memory access out of bounds" },
    { done: [[Uint8Array.of(0, 7, 9)], false] },
  ]);
});
