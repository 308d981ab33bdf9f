// The dashboard, in a real Chromium, served by a real broker.

import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { BrowserContextOptions, Page } from "playwright-core";
import {
  ENDLESS,
  HOSTILE,
  isUnharmed,
  PHONE,
  rigged,
  says,
  SQUARES,
  type Rig,
} from "./page-rig.js";
import { choose, press, reach } from "./pages.js";

/** Green, and slow enough to be seen arriving. `PIXEL` is the output's element. */
const GREEN = `
@group(0) @binding(0) var<storage, read_write> image: array<PIXEL>;
@compute @workgroup_size(8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var x = id.x;
    for (var i = 0; i < 20000; i++) { x = (x ^ (x >> 7)) * 747796405 + 1; }
    image[id.y * 64 + id.x] = PACK(vec4f(0, 1, f32(x & 1) / 1000, 1));
}`;

async function open(rig: Rig, options?: BrowserContextOptions): Promise<Page> {
  const page = await rig.tab(options);
  await page.goto(rig.broker.admin);
  await says(page, "#connection", "Live");
  return page;
}

function view(page: Page, name: string): Promise<void> {
  return page.getByRole("tab", { name }).click();
}

async function lend(
  page: Page,
  choices: Parameters<typeof choose>[1] = { intensity: "100" },
): Promise<void> {
  await view(page, "Lend this device");
  await choose(page, choices);
  await press(page, "Start");
}

/** The colours at the left end of a picture's first and last rows. */
function corners(page: Page, place: string): Promise<number[][]> {
  return page.locator(`${place} canvas`).evaluate((canvas: HTMLCanvasElement) => {
    const context = canvas.getContext("2d")!;
    return [0, canvas.height - 1].map((y) => [...context.getImageData(0, y, 1, 1).data]);
  });
}

rigged("a job says why it waits, shows its pace once it runs, and is cancelled", async (rig) => {
  const page = await open(rig);
  await says(page, "#jobs", "No jobs yet");
  const job = await rig.leave(ENDLESS);
  await says(page, "#job", /Waiting.*no device is connected/);

  const volunteer = await rig.start(await rig.tab(), { name: "Grace" });
  await says(page, "#jobs tbody", /slow\.wgsl.*Running.*\/s · .* left/);
  await says(page, "#workers tbody", /Grace.*CPU.*GFLOP\/s.*Working.*slow\.wgsl/);
  await says(page, "#pool-devices", "1 of 1");
  await says(page, "#pool-rate", /[1-9]/);
  await press(volunteer, "Pause");
  await says(page, "#workers tbody", /Resting.*paused/);
  await says(page, "#job", /Waiting.*paused/);

  await press(page, "Cancel");
  assert.doesNotMatch(await rig.admin("job", "show", job), /cancelled/);
  await press(page, "Really cancel");
  await says(page, "#jobs tbody", "Cancelled");
  assert.match(await rig.admin("job", "list"), /cancelled/);
});

rigged("an output is previewed and downloaded, and a failure is given", async (rig) => {
  const page = await open(rig);
  await lend(page);
  await rig.computes(page);
  await view(page, "Pool");
  await says(page, "#job pre", "squares = 0, 1, 4, 9, 16");
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    press(page, "Download squares.json"),
  ]);
  assert.equal(download.suggestedFilename(), "squares.json");
  const [ours, theirs] = [await download.path(), join(rig.folder, "squares.json")];
  assert.deepEqual(await readFile(ours), await readFile(theirs));

  const wrong = SQUARES.replace("squares[id.x]", "squares[id.x + 2000]");
  await assert.rejects(
    rig.run(wrong, ["--grid", "10", "--out", `squares=${theirs}`], "wrong.wgsl"),
  );
  await says(page, "#job", /wrong\.wgsl.*Failed.*wrong\.wgsl:4/);
  await press(page, "squares.wgsl");
  await says(page, "#job", /squares\.wgsl.*Done.*Computed by Browser tab/);
});

rigged("a program's output is previewed as text, and downloaded", async (rig) => {
  // Its data is the span of a text and then the text, which `_start` hands to `fd_write`.
  const hex =
    "0061736d01000000" +
    "010c0260047f7f7f7f017f600000" +
    "02230116776173695f736e617073686f745f70726576696577310866645f77726974650000" +
    "03020101" +
    "0503010001" +
    "071302066d656d6f72790200065f73746172740001" +
    "0a0f010d00410141004101412010001a0b" +
    "0b1e010041000b180800000010000000";
  const [program, line] = [join(rig.folder, "print.wasm"), "<b id=injected>\n"];
  await writeFile(program, Buffer.concat([Buffer.from(hex, "hex"), Buffer.from(line)]));
  const page = await open(rig);
  await rig.start(await rig.tab());
  await rig.admin("run", program, "--each", "arg=1..200");
  await says(page, "#job pre", /^<b id=injected>.*…$/s);
  await isUnharmed(page);
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    press(page, "Download stdout.bin"),
  ]);
  assert.equal(await readFile(await download.path(), "utf8"), line.repeat(200));
});

for (const [pixel, pack] of [
  ["u32", "pack4x8unorm"],
  ["vec4f", ""],
] as const) {
  rigged(`a picture of ${pixel} fills in as its tasks land`, async (rig) => {
    const flags = ["--grid", "64,2048", "--task-size", "4", "--out", "image=image.png", "--detach"];
    await rig.run(GREEN.replace("PIXEL", pixel).replace("PACK", pack), flags);
    const page = await open(rig);
    const [green, nothing] = [
      [0, 255, 0, 255],
      [0, 0, 0, 0],
    ];
    assert.deepEqual(await corners(page, "#job"), [nothing, nothing]);

    const volunteer = await rig.start(await rig.tab(), { intensity: "5" });
    await volunteer.locator("#items:not([value='0'])").waitFor();
    await press(volunteer, "Pause");
    while ((await corners(page, "#job"))[0]![3] === 0);
    assert.deepEqual(await corners(page, "#job"), [green, nothing]);

    await volunteer.getByLabel("Intensity").fill("100");
    await press(volunteer, "Resume");
    while ((await corners(page, "#job"))[1]![3] === 0);
    assert.deepEqual(await corners(page, "#job"), [green, green]);
  });
}

rigged(
  "the playground draws its example, gives numbers, and marks an error's line",
  async (rig) => {
    const page = await open(rig);
    await lend(page);
    await view(page, "Playground");
    await press(page, "Run on the pool");
    await says(page, "#outcome", "Done");
    while ((await corners(page, "#outcome"))[1]![3] !== 255);

    const kernel = page.getByLabel("Kernel");
    await page.getByLabel("Grid").fill("5");
    await page.getByLabel("Values").fill("scale = ten");
    await press(page, "Run on the pool");
    await says(page, "#mistake", "`scale = ten` is not NAME = JSON");

    await page.getByLabel("Values").fill("scale = 10");
    const source = SQUARES.replace("* id.x", "* scale");
    await kernel.fill(source);
    await kernel.press("Control+Enter");
    await says(page, "#mistake", /^Line 4: .*scale/);
    assert.deepEqual(await page.locator("#lines .wrong").allTextContents(), ["4"]);
    assert.equal(
      await kernel.evaluate((it: HTMLTextAreaElement) => it.selectionStart),
      source.indexOf("scale"),
    );

    await kernel.fill(`override scale: u32;${source}`);
    await kernel.press("Control+Enter");
    await says(page, "#outcome pre", /^squares = 0, 10, 20, 30, 40$/);
    assert.equal(await page.locator("#lines .wrong").count(), 0);

    await kernel.fill(`override scale: u32;${source.replace("[id.x]", "[id.x + 1]")}`);
    await kernel.press("Control+Enter");
    await says(page, "#outcome", /Failed.*shapes/);
    await says(page, "#lines .wrong", "4");
    await page.getByLabel("Shapes").fill("squares = 6");
    await kernel.press("Control+Enter");
    await says(page, "#outcome pre", /^squares = 0, 0, 10, 20, 30, 40$/);
    await page.reload();
    assert.match(await kernel.inputValue(), /^override scale/);
  },
);

rigged("the keyboard reaches every view, and copies the invite link", async (rig) => {
  const page = await open(rig, { permissions: ["clipboard-read", "clipboard-write"] });
  for (const [key, shown] of [
    ["Tab", "#jobs"],
    ["ArrowRight", "#kernel"],
    ["ArrowRight", "#toggle"],
    ["ArrowRight", "#jobs"],
  ]) {
    await page.keyboard.press(key!);
    assert.ok(await page.locator(shown!).isVisible());
  }
  for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
  while ((await page.getByLabel("Invite link").inputValue()) === "");
  await page.keyboard.press("Enter");
  await says(page, "#invitation-note", "copied");
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), rig.broker.invite);
  await page.keyboard.press("Escape");
  assert.equal(await page.evaluate(() => document.activeElement?.id), "invite");
});

rigged("strangers' names stay text, and fit a phone", async (rig) => {
  await rig.leave(ENDLESS, `${HOSTILE}.wgsl`);
  const page = await open(rig, PHONE);
  await lend(page, { name: HOSTILE });
  await reach(page, "working");
  await isUnharmed(page);
  await view(page, "Playground");
  await page.getByLabel("Values").fill(HOSTILE);
  await press(page, "Run on the pool");
  await says(page, "#mistake", HOSTILE);
  await isUnharmed(page);
  await view(page, "Pool");
  for (const place of ["#jobs", "#job", "#workers"]) await says(page, place, HOSTILE);
  await isUnharmed(page);
  await press(page, "Invite");
  await isUnharmed(page);
});

rigged("many jobs are shown a page at a time", async (rig) => {
  const page = await open(rig);
  await page.evaluate(async (kernel) => {
    const { connect } = await import(`${location.origin}/package/index.js`);
    const pool = await connect(location.href);
    for (let batch = 0; batch < 100; batch += 20) {
      const grids = Array.from({ length: 20 }, (_, index) => batch + index + 1);
      await Promise.all(
        grids.map((grid) => pool.submit({ kernel, grid, name: `number ${grid}.` })),
      );
    }
    await pool.close();
  }, SQUARES);
  await says(page, "#jobs", "1–6 of 100");
  assert.equal(await page.locator("#jobs tbody tr").count(), 6);
  await press(page, "Next");
  await says(page, "#jobs", "7–12 of 100");
  await page.getByLabel("Filter jobs").fill("number 77.");
  await press(page, "number 77.");
  await says(page, "#job", /number 77\..*0 of 77 items/);
});

rigged("the dashboard comes back after the broker does, until its link is revoked", async (rig) => {
  const { id, link } = JSON.parse(await rig.admin("invite", "create", "--admin", "--json"));
  await rig.leave(100);
  const page = await rig.tab();
  await page.goto(link);
  await says(page, "#job", "Waiting");
  await rig.kill();
  await says(page, "#connection", "Reconnecting");
  await rig.serve(new URL(rig.broker.url).host);
  await says(page, "#connection", "Live");
  await rig.start(await rig.tab());
  await says(page, "#job", "Done");
  await rig.admin("invite", "revoke", id);
  await says(page, "#trouble", /revoked/);
  await says(page, "#connection", "Disconnected");
});
