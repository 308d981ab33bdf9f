// Asks a real Chromium for its verdict on each source in tests/verdicts.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readdir, readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { after, test } from "node:test";
import { launch } from "./chromium.js";

const FOLDER = "tests/verdicts";
const OUT = "@group(0) @binding(0) var<storage, read_write> out: array<u32>;";

// WebGPU needs a secure page, which one from loopback is.
const server = createServer((_, response) => response.end()).listen(0, "127.0.0.1");
await once(server, "listening");
const address = server.address();
assert.ok(address !== null && typeof address === "object");
const browser = await launch();
after(async () => {
  await browser.close();
  server.close();
});

const page = await browser.newPage();
await page.goto(`http://127.0.0.1:${address.port}/`);
const device = await page.evaluateHandle(async () => {
  const adapter = await navigator.gpu.requestAdapter();
  if (!adapter) throw new Error("Chromium offers no WebGPU adapter");
  return adapter.requestDevice({ requiredFeatures: ["subgroups"] });
});

function firstError(source: string): Promise<string | undefined> {
  return device.evaluate(async (gpu, code) => {
    const { messages } = await gpu.createShaderModule({ code }).getCompilationInfo();
    return messages.find(({ type }) => type === "error")?.message;
  }, source);
}

for (const file of (await readdir(FOLDER)).filter((name) => name.endsWith(".wgsl"))) {
  test(`Chromium gives the stated verdicts on ${file}`, async () => {
    const cases = (await readFile(join(FOLDER, file), "utf8")).split("\n//= ").slice(1);
    assert.notEqual(cases.length, 0);
    const errors = await Promise.all(cases.map((text) => firstError(`// ${text}\n${OUT}`)));
    for (const [index, text] of cases.entries()) {
      const ours = /^\/\/ refused: /m.test(text) ? "refuses" : "accepts";
      const stated = /^\/\/ browser: (\w+)/m.exec(text)?.[1] ?? ours;
      const error = errors[index];
      const report = `${text}\n${error ?? "Chromium found no error"}`;
      if (stated !== "either") assert.equal(error ? "refuses" : "accepts", stated, report);
      if (error && file === "uniformity.wgsl") assert.match(error, /uniform/, report);
    }
  });
}
