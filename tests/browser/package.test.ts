// The package's pools, in Node and in a page, with a real broker and worker and with none.

import assert from "node:assert/strict";
import { execFile, spawn, type ChildProcess } from "node:child_process";
import { readFile, writeFile } from "node:fs/promises";
import { devNull } from "node:os";
import { join } from "node:path";
import { after, test, type TestContext } from "node:test";
import { promisify } from "node:util";
import type { Page } from "playwright-core";
import type { ProgramJob } from "../../web/package/job.js";
import type { LocalOptions } from "../../web/package/pool.js";
import { host, html, scratch } from "../install/project.js";
import { launch } from "./chromium.js";
import { AFFINE, CASES, drawn, iota, refusal, wgsl, type Package } from "./package-cases.js";
import { entry, load } from "./package-load.js";
import { binary, end, pitchin as cli, serve } from "./pitchin.js";

const LIMIT = { timeout: 120_000 };
const execute = promisify(execFile);

/** A worker on the CPU, flat out. */
function work(invite: string, data: string): ChildProcess {
  const args = ["work", invite, "--device", "cpu", "--intensity", "100", "--on-battery", "work"];
  return spawn(binary(), [...args, "--data", data, "--config", devNull], { stdio: "ignore" });
}

after(() => Promise.all([browser.close(), end(worker), end(broker.process)]));
const folder = await scratch({ after });
const browser = await launch();
const broker = await serve(join(folder, "data"));
const worker = work(broker.invite, join(folder, "worker"));
const pitchin = await load();

const build = "build --locked --release --target wasm32-wasip1 --target-dir ../../target/wasi";
await execute("cargo", build.split(" "), { cwd: "tests/programs" });
const probe = await readFile("target/wasi/wasm32-wasip1/release/probe.wasm");

/** A page of another site than the broker's, which has the cases and the probe. */
async function visit(t: TestContext): Promise<Page> {
  const site = await scratch(t);
  await writeFile(join(site, "index.html"), html(""));
  await writeFile(join(site, "cases.js"), await readFile(new URL("package-cases.js", import.meta.url)));
  await writeFile(join(site, "probe.wasm"), probe);
  const page = await browser.newPage();
  const uncaught: Error[] = [];
  page.on("pageerror", (error) => uncaught.push(error));
  t.after(() => page.close().then(() => assert.deepEqual(uncaught, [])));
  await page.goto(await host(t, site));
  await page.evaluate(`import("${broker.url}package/index.js").then((it) => void (window.pitchin = it))`);
  return page;
}

declare const window: { pitchin: Package };

const VENUES: [string, string | LocalOptions, typeof CASES][] = [
  ["with a broker", broker.admin, CASES],
  ["alone", { cores: 2 }, CASES],
];

for (const [venue, where, cases] of VENUES) {
  test(`in Node, ${venue}`, LIMIT, async (t) => {
    const pool = await (typeof where === "string" ? pitchin.connect(where) : pitchin.local(where));
    t.after(() => pool.close());
    for (const [name, check] of Object.entries(cases)) await t.test(name, () => check(pool, { pitchin, probe }));
  });
}

const kernelsOnly = Object.entries(CASES).filter(([, check]) => !check.toString().includes("probe"));
VENUES.push(["alone on WebGPU", { device: "gpu" }, Object.fromEntries(kernelsOnly)]);

for (const [venue, where, cases] of VENUES) {
  test(`in a page, ${venue}`, LIMIT, async (t) => {
    const page = await visit(t);
    await page.evaluate(`(async () => {
      window.cases = await import("/cases.js").then((it) => it.CASES);
      window.probe = new Uint8Array(await (await fetch("/probe.wasm")).arrayBuffer());
      window.pool = await pitchin.${typeof where === "string" ? "connect" : "local"}(${JSON.stringify(where)});
    })()`);
    for (const name of Object.keys(cases)) {
      await t.test(name, () => page.evaluate<void>(`cases[${JSON.stringify(name)}](pool, { pitchin, probe })`));
    }
  });
}

test("a link that the command line has narrowed runs its job in a page, and no other", LIMIT, async (t) => {
  const kernel = wgsl(
    ["=params: Params", "ys: array<u32>"],
    "ys[i] = params.seed * params.scale + i;",
    "struct Params { seed: u32, scale: u32 }",
  );
  const [page, file] = [await visit(t), join(folder, "public.wgsl")];
  await writeFile(file, `${kernel}\n`);
  const narrow = async (origin: string): Promise<string> => {
    const terms = ["--submitter", "--free", "params.seed", "--rate", "2", "--origin", origin];
    const job = [file, "--grid", "2", "--set", 'params={"seed":0,"scale":10}', "--out", "ys=ys.npy"];
    return (await cli("invite", "create", "--broker", broker.admin, ...terms, "--", ...job)).trim();
  };
  const links = { own: await narrow(new URL(page.url()).origin), other: await narrow("https://example.org") };
  const outcomes = await page.evaluate(async ([source, { own, other }]) => {
    const pool = await window.pitchin.connect(own);
    const run = (seed: number, scale: number) =>
      pool.run({ kernel: source, grid: 2, set: { params: { seed, scale } }, outputs: ["ys"] }).result.then(
        ({ ys }) => ys.join(),
        (error) => error.code,
      );
    const elsewhere = await window.pitchin.connect(other).catch((error) => error.code);
    return [await run(7, 10), await run(7, 11), await run(8, 10), await pool.jobs(), elsewhere];
  }, [kernel, links] as const);
  assert.deepEqual(outcomes, ["70,71", "input", "rate", [], "refused"]);
});

test("jobs whose results have been taken make way in a link's quota", LIMIT, async (t) => {
  const link = await cli("invite", "create", "--broker", broker.admin, "--submitter", "--quota", "1MiB");
  const pool = await pitchin.connect(link.trim());
  t.after(() => pool.close());
  for (let job = 0; job < 4; job++) await pool.run({ kernel: AFFINE, inputs: { xs: iota(100_000) } }).result;
  assert.equal((await pool.jobs()).length, 1);
});

test("rows come while a job runs, and it outlives its broker and its pool", LIMIT, async (t) => {
  const data = await scratch(t);
  let own = await serve(join(data, "data"));
  const helper = work(own.invite, join(data, "worker"));
  const [pool, other] = [await pitchin.connect(own.admin), await pitchin.connect(own.admin)];
  t.after(() => Promise.all([pool.close(), other.close(), end(helper), end(own.process)]));
  const slow = "var y = i; for (var n = 0u; n < 100000u; n++) { y = y * 3u + (y >> 7u); }";
  const kernel = wgsl(["ys: array<u32>"], `${slow} ys[i] = select(i, 0u, y == 1u && i == 0u);`);
  const job = pool.run({ kernel, grid: 2 ** 18, outputs: ["ys"] });
  const states = new Set<string>();
  job.on("progress", ({ state }) => states.add(state));

  for await (const part of job) {
    assert.ok(part.data.length < 2 ** 18, "no part came before the end");
    break;
  }
  own.process.kill("SIGKILL");
  await new Promise((resolve) => own.process.once("exit", resolve));
  own = await serve(join(data, "data"), new URL(own.url).host);

  const left = other.job(await job.id);
  const followed = refusal(left.result, "closed", /closed/);
  assert.equal((await other.jobs()).length, 1);
  await other.close();
  await followed;
  assert.deepEqual(await drawn(job), { ys: iota(2 ** 18) });
  assert.ok(states.has("reconnecting"));
});

test("rows that were sent before a job starts again are sent again", LIMIT, async (t) => {
  const pool = await pitchin.connect(broker.admin);
  t.after(() => pool.close());
  const slow = "var y = i; for (var n = 0u; n < 100000u; n++) { y = y * 3u + (y >> 7u); }";
  const stray = "if i == 65535u { ys[0] = 9u; } else if i > 0u || y == 1u { ys[i] = i; }";
  const job = pool.run({ kernel: wgsl(["ys: array<u32>"], `${slow} ${stray}`), grid: 65_536 });
  const firsts = [];
  for await (const { offset, data } of job) if (offset === 0) firsts.push(data[0]);
  assert.deepEqual(firsts, [0, 9]);
  assert.deepEqual(await job.result, { ys: iota(65_536).fill(9, 0, 1).fill(0, -1) });
});

test("blobs that wait in Node's socket keep their bytes", LIMIT, async (t) => {
  const pool = await pitchin.connect(broker.admin);
  t.after(() => pool.close());
  const { ys } = await pool.run({ kernel: AFFINE, inputs: { xs: iota(2 ** 23) }, outputs: ["ys"] }).result;
  assert.deepEqual([ys.length, ys.findIndex((y, index) => y !== 3 * index + 1)], [2 ** 23, -1]);
});

test("a detached job goes on until somebody who finds it cancels it", LIMIT, async (t) => {
  const pool = await pitchin.connect(broker.admin);
  t.after(() => pool.close());
  const job = pool.run({ program: probe, args: ["{}"], each: { arg: ["echo", "spin"] } });
  job.detach();
  await refusal(job.result, "closed", /detached/);
  const found = pool.job<ProgramJob>(await job.id);
  await new Promise((resolve) => found.on("progress", resolve));
  await pool.job(await job.id).cancel();
  await refusal(found.result, "cancelled", /cancelled/);
  assert.deepEqual([(await found.describe()).items, (await pool.jobs())[0]?.state], [2, "cancelled"]);
});

test("an admin sees the pool, and other links are refused by name", LIMIT, async (t) => {
  const pool = await pitchin.connect(broker.admin);
  t.after(() => pool.close());
  const job = pool.run({ kernel: AFFINE, inputs: { xs: [1] } });
  await job.result;
  assert.equal((await pool.workers()).devices[0]?.profile.kind, "cpu");
  assert.equal((await pool.explain(await job.id))[0]?.reason, "the job has ended");
  assert.match((await pool.joinCode()).code, /^\w{4}-\w{4}$/);
  await cli("invite", "create", "--broker", broker.admin, "--label", "class");
  assert.ok((await pool.invites()).some(({ label, grant }) => label === "class" && grant === "volunteer"));

  await refusal(pitchin.connect(broker.invite), "refused", /refused/);
  await refusal(pitchin.connect(`${broker.url}#nonsense`), "link", /link/);
  await refusal(pitchin.local({ device: "gpu" }), "device", /WebGPU/);
  const gone = await serve(await scratch(t));
  await end(gone.process);
  await refusal(pitchin.connect(gone.admin), "unreachable", /cannot reach/);
});

test("Node exits once its pools are closed, with no word of jobs that nobody awaits", LIMIT, async () => {
  const script = `
    const { connect, local } = await import(process.argv[1]);
    for (const pool of [await connect(process.argv[2]), await local()]) {
      const run = (xs) => pool.run({ kernel: ${JSON.stringify(AFFINE)}, inputs: { xs } });
      run([-1]);
      for await (const { data } of run([2])) console.log(data[0]);
      run([3]);
      pool.close();
    }`;
  const said = await execute(process.execPath, ["--input-type=module", "-e", script, entry(), broker.admin]);
  assert.deepEqual(said, { stdout: "7\n7\n", stderr: "" });
});
