// The packed tarball in throw-away projects, none of which has a setting for it.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdir, readFile, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { after, test, type TestContext } from "node:test";
import { promisify, stripVTControlCharacters } from "node:util";
import { gzipSync } from "node:zlib";
import { host, html, project, PROJECTS, run, scratch, visit } from "../install/project.js";
import { worksInNode, worksInPage, writePlainPage } from "../install/project.js";
import { launch } from "./chromium.js";
import { binary, end, serve, type Broker } from "./pitchin.js";

const LIMIT = { timeout: 180_000 };
const DIST = "node_modules/pitchin/dist";

after(() => Promise.all([browser.close(), end(broker.process)]));
const browser = await launch();
const broker = await serve(await scratch({ after }));

/** The least that docs/embedding.md asks for, with nothing else allowed. */
function policy(...more: string[]): Record<string, string> {
  const pool = `${broker.url} ${broker.url.replace("http", "ws")}`;
  const rules = ["default-src 'none'", "script-src 'self' 'wasm-unsafe-eval'", `connect-src 'self' ${pool}`];
  return { "content-security-policy": [...rules, ...more].join("; ") };
}

async function bundledPageWorks(t: TestContext, url: string): Promise<void> {
  const page = await worksInPage(t, browser, url, broker);
  assert.equal(await page.evaluate("isDefined"), true);
}

async function viteProject(t: TestContext): Promise<string> {
  const folder = await project(t);
  await writeFile(join(folder, "index.html"), html(`<script type="module" src="/app.js"></script>`));
  return folder;
}

for (const version of [7, 8]) {
  const vite = join(PROJECTS, `node_modules/vite${version}/bin/vite.js`);

  test(`Vite ${version}'s development server, which bundles dependencies ahead`, LIMIT, async (t) => {
    let server: ReturnType<typeof spawn> | undefined;
    t.after(() => server && end(server));
    const cwd = await viteProject(t);
    const args = [vite, "--host", "127.0.0.1", "--port", "0"];
    server = spawn(process.execPath, args, { cwd, stdio: ["pipe", "pipe", "inherit"] });
    let url: string | undefined;
    for await (const line of createInterface({ input: server.stdout! })) {
      if ((url = /http:\S+/.exec(stripVTControlCharacters(line))?.[0])) break;
    }
    await bundledPageWorks(t, url ?? assert.fail("Vite ended before it was ready"));
    assert.ok((await readdir(join(cwd, "node_modules/.vite/deps"))).includes("pitchin.js"));
  });

  test(`Vite ${version}'s build, under a strict policy`, LIMIT, async (t) => {
    const folder = await viteProject(t);
    await run(folder, process.execPath, vite, "build");
    await bundledPageWorks(t, await host(t, join(folder, "dist"), policy()));
  });
}

for (const mode of ["production", "development"]) {
  test(`webpack 5 in ${mode}`, LIMIT, async (t) => {
    const folder = await project(t);
    const webpack = createRequire(`${PROJECTS}/`)("webpack");
    const output = { path: join(folder, "dist") };
    const built = await promisify(webpack)({ mode, context: folder, entry: "./app.js", output });
    const { errors, warnings }: Record<string, { message: string }[]> = built.toJson();
    // It remarks on any file over 244 KiB.
    const remarks = warnings?.filter(({ message }) => !/size limit|performance/.test(message));
    assert.deepEqual([errors, remarks], [[], []]);
    await writeFile(join(output.path, "index.html"), html(`<script src="main.js"></script>`));
    await bundledPageWorks(t, await host(t, output.path));
  });
}

test("a plain script under a strict policy, which has no blob: and no eval", LIMIT, async (t) => {
  const folder = await project(t);
  await writePlainPage(folder, `./${DIST}/`);
  const headers = policy("require-trusted-types-for 'script'", "trusted-types pitchin");
  await worksInPage(t, browser, await host(t, folder, headers), broker);
});

test("a plain script from another origin, which is a CDN or the broker", LIMIT, async (t) => {
  const folder = await project(t);
  // A server need not know the type of a `.wasm`.
  const open = { "access-control-allow-origin": "*", "content-type": "text/javascript" };
  for (const base of [await host(t, join(folder, DIST), open), `${broker.url}package/`]) {
    await writePlainPage(folder, base);
    const rules = [
      "default-src 'none'",
      `script-src 'self' ${base} 'wasm-unsafe-eval'`,
      `worker-src blob: ${base}`,
      `connect-src ${base} ${broker.url} ${broker.url.replace("http", "ws")}`,
    ];
    const site = await host(t, folder, { "content-security-policy": rules.join("; ") });
    await worksInPage(t, browser, site, broker);
  }
});

test("a policy that forbids the threads or the module is named as the cause", LIMIT, async (t) => {
  const folder = await project(t);
  await writePlainPage(folder, `./${DIST}/`);
  for (const rule of ["worker-src 'none'", "script-src 'self'"]) {
    const site = await host(t, folder, { "content-security-policy": rule });
    const { page } = await visit(t, browser, site);
    const attempt = `import("./${DIST}/index.js").then(({ contribute }) => contribute("${broker.invite}"))`;
    await assert.rejects(page.evaluate(attempt), /cannot load .*content security policy/is, rule);
  }
});

test("Node runs a job, volunteers, and exits by itself", LIMIT, async (t) => {
  const folder = await project(t);
  await worksInNode(folder, broker);
  // As a server does that renders a page.
  const imports = `await import("pitchin"); await import("pitchin/element"); console.log("nothing")`;
  assert.equal(await run(folder, process.execPath, "--input-type=module", "-e", imports), "nothing\n");
});

test("Node accepts a broker's own certificate by the link's fingerprint alone", LIMIT, async (t) => {
  let server: ReturnType<typeof spawn> | undefined;
  t.after(() => server && end(server));
  const folder = await project(t);
  const args = ["serve", "--json", "--listen", "0.0.0.0:0", "--data", "data", "--log-level", "error"];
  server = spawn(binary(), args, { cwd: folder, stdio: ["ignore", "pipe", "inherit"] });
  const [ready]: string[] = await once(createInterface({ input: server.stdout! }), "line");
  const secure: Broker = JSON.parse(ready!.replaceAll(/https:\/\/[^/]+:/g, "https://127.0.0.1:"));
  await worksInNode(folder, secure);

  const bare = secure.invite.replace(/\.\w+$/, "");
  const script = `
    import { about, contribute } from "pitchin";
    const tell = (error) => console.log(error.code, error.message);
    const wrong = "${bare}.${"a".repeat(32)}";
    await about(wrong).catch(tell);
    for (const link of [wrong, "${bare}"]) await (await contribute(link, { cores: 1 })).ended.catch(tell);`;
  const told = (await run(folder, process.execPath, "--input-type=module", "-e", script)).split("\n");
  const mismatch = "refused the broker's certificate is not the one in the link";
  assert.deepEqual(told.slice(0, 2), [mismatch, mismatch]);
  assert.match(told[2] ?? "", /^refused .* is not trusted .* the end of the link is missing$/);
});

test("TypeScript checks a consumer, and the declarations themselves", LIMIT, async (t) => {
  const folder = await project(t);
  const tsc = resolve("node_modules/typescript/bin/tsc");
  const strict = ["--noEmit", "--strict", "--exactOptionalPropertyTypes", "--target", "es2022"];
  for (const module of ["nodenext", "preserve"]) {
    assert.equal(await run(folder, process.execPath, tsc, ...strict, "--module", module, "consumer.mts"), "");
  }
});

// The aim is 900 KB, which is missed: docs/npm.md has the figure. This only keeps it from growing.
test("the whole download stays under 1,060 KB gzipped", LIMIT, async (t) => {
  const dist = join(await project(t), DIST);
  const names = (await readdir(dist, { recursive: true })).filter((name) => /\.(js|wasm)$/.test(name));
  assert.ok(names.includes("thread.js") && names.includes(join("wasm", "pitchin_bg.wasm")));
  const files = await Promise.all(names.map((name) => readFile(join(dist, name))));
  const bytes = files.reduce((sum, file) => sum + gzipSync(file, { level: 9 }).length, 0);
  t.diagnostic(`${bytes} bytes`);
  assert.ok(bytes < 1_060_000, `it is ${bytes} bytes`);
});
