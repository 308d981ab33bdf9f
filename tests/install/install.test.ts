// Each way of installing runs the main job outside the checkout, with a tab. Under
// `cargo xtask release-check` all are built from cold, and the binary is from `cargo install --git`.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { copyFile, readdir, readFile, writeFile } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { test, type TestContext } from "node:test";
import { fileURLToPath, pathToFileURL } from "node:url";
import { launch } from "../browser/chromium.js";
import { binary, end, serve, type Broker } from "../browser/pitchin.js";
import { given, host, project, run, scratch } from "./project.js";
import { worksInNode, worksInPage, writePlainPage } from "./project.js";

const LIMIT = { timeout: 300_000 };
const TAB = fileURLToPath(new URL("../browser/tab.js", import.meta.url));

/** The binary serves its own page to a tab, and the tab computes the job. */
async function runsMainJob(t: TestContext, pitchin: string, kernel: string): Promise<void> {
  const children: ReturnType<typeof spawn>[] = [];
  t.after(() => Promise.all(children.map(end)));
  const cwd = await scratch(t);
  const args = ["serve", "--json", "--listen", "127.0.0.1:0", "--data", "data", "--log-level", "warn"];
  const server = spawn(pitchin, args, { cwd, stdio: ["ignore", "pipe", "inherit"] });
  children.push(server);
  const [ready] = await once(createInterface({ input: server.stdout }), "line");
  const { invite, admin }: Broker = JSON.parse(ready);
  const tab = spawn(process.execPath, [TAB, invite, "tab", "100"], { stdio: ["pipe", "ignore", "inherit"] });
  const closed = once(tab, "exit");

  await writeFile(join(cwd, "n.json"), "[1, 6, 27]");
  const job = ["--in", "values=n.json", "--out", "values=steps.json", "--broker", admin, "--json"];
  const printed = await run(cwd, pitchin, "run", kernel, ...job).finally(() => tab.stdin.end());
  await closed;
  const { workers }: { workers: { name: string }[] } = JSON.parse(printed);
  assert.deepEqual(JSON.parse(await readFile(join(cwd, "steps.json"), "utf8")), [0, 8, 111]);
  assert.equal(workers[0]?.name, "tab");
}

async function packageWorks(t: TestContext, source: string): Promise<void> {
  let broker: Broker | undefined;
  t.after(() => broker && end(broker.process));
  const folder = await project(t, source);
  broker = await serve(join(folder, "data"));
  await worksInNode(folder, broker);
  const browser = await launch();
  t.after(() => browser.close());
  await writePlainPage(folder, "./node_modules/pitchin/dist/");
  await worksInPage(t, browser, await host(t, folder), broker);
}

test("the binary needs no other file", LIMIT, async (t) => {
  const alone = join(await scratch(t), basename(binary()));
  await copyFile(binary(), alone);
  await runsMainJob(t, alone, resolve("examples/collatz.wgsl"));
});

test("the archive holds all that it promises, and runs its own example", LIMIT, async (t) => {
  const [folder, archive] = [await scratch(t), given("PITCHIN_ARCHIVE")];
  await copyFile(archive, join(folder, "tarball"));
  await run(folder, "tar", "-xzf", "tarball");
  const root = join(folder, basename(archive, ".tar.gz"));
  assert.deepEqual((await readdir(folder)).toSorted(), [basename(root), "tarball"]);
  const texts = {
    "README.md": "# Pitchin",
    "docs/installing.md": "# Installing",
    "completions/pitchin.bash": "complete ",
    "completions/_pitchin": "#compdef pitchin",
    "packaging/pitchin-work.service": "[Service]",
  };
  for (const [path, text] of Object.entries(texts)) {
    assert.ok((await readFile(join(root, path), "utf8")).includes(text), path);
  }
  await runsMainJob(t, join(root, basename(binary())), join(root, "examples/collatz.wgsl"));
});

test("npm installs the tarball", LIMIT, (t) => packageWorks(t, given("PITCHIN_TARBALL")));

test("npm builds and installs the repository", { timeout: 1_800_000 }, (t) =>
  packageWorks(t, `git+${pathToFileURL(given("PITCHIN_REPOSITORY")).href}`),
);
