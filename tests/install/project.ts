// Throw-away projects outside the checkout, which install the npm package and put it to work.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { copyFile, mkdtemp, readFile, realpath, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { extname, join, resolve } from "node:path";
import { promisify } from "node:util";
import type { Browser, Page } from "playwright-core";
import type { Broker } from "../browser/pitchin.js";

/** Tests run from the repository's root. */
export const PROJECTS = resolve("tests/projects");

/** What `exercise` in tests/projects/job.js gives. */
const EXERCISED = { grant: "volunteer", workers: ["project"], pooled: [0, 8, 111], alone: [0, 8, 111] };

const TYPES: Record<string, string> = {
  ".html": "text/html",
  ".js": "text/javascript",
  ".wasm": "application/wasm",
};

/** A test, or a whole file's `after`. */
export interface Scope {
  after(tidy: () => unknown): void;
}

/** The path in an environment variable that `cargo xtask test` sets. */
export function given(name: string): string {
  return process.env[name] ?? assert.fail(`${name} is not set; \`cargo xtask test\` sets it`);
}

/** Runs a program to its end, and returns its standard output. A failure holds all it printed. */
export async function run(cwd: string, program: string, ...args: string[]): Promise<string> {
  // On Windows npm is a batch file.
  const shell = program === "npm" && process.platform === "win32";
  const running = promisify(execFile)(program, args, { cwd, shell });
  return running.then(
    ({ stdout }) => stdout,
    (error: Error & { stdout: string }) => assert.fail(`${error.message}\n${error.stdout}`),
  );
}

export async function scratch(scope: Scope): Promise<string> {
  const folder = await realpath(await mkdtemp(join(tmpdir(), "pitchin-install-")));
  scope.after(() => rm(folder, { recursive: true, maxRetries: 5 }));
  return folder;
}

/** A new project with `npm install SOURCE` done, the scripts of tests/projects, and no settings. */
export async function project(scope: Scope, source = given("PITCHIN_TARBALL")): Promise<string> {
  const folder = await scratch(scope);
  await writeFile(join(folder, "package.json"), `{ "private": true, "type": "module" }`);
  for (const name of ["app.js", "job.js", "consumer.mts"]) {
    await copyFile(join(PROJECTS, name), join(folder, name));
  }
  await run(folder, "npm", "install", "--no-audit", "--prefer-offline", source);
  return folder;
}

export function html(body: string): string {
  return `<!doctype html><html lang="en"><meta charset="utf-8"><title>A site</title>${body}</html>`;
}

/** Serves a folder on loopback, and returns its URL. */
export async function host(scope: Scope, folder: string, headers: Record<string, string> = {}) {
  const server = createServer((request, response) => {
    const path = new URL(request.url ?? "", "http://host").pathname.replace(/\/$/, "/index.html");
    const type = TYPES[extname(path)] ?? "application/octet-stream";
    readFile(join(folder, path)).then(
      (body) => response.writeHead(200, { "content-type": type, ...headers }).end(body),
      () => response.writeHead(path === "/favicon.ico" ? 204 : 404).end(),
    );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  scope.after(() => server.close().closeAllConnections());
  const address = server.address();
  assert.ok(typeof address === "object" && address);
  return `http://127.0.0.1:${address.port}/`;
}

async function setting({ invite, admin }: Pick<Broker, "invite" | "admin">) {
  return { invite, admin, kernel: await readFile("examples/collatz.wgsl", "utf8") };
}

/** Node has to exit by itself, and to print nothing else, not even a warning. */
export async function worksInNode(folder: string, broker: Pick<Broker, "invite" | "admin">) {
  const script = `
    import * as pitchin from "pitchin";
    import { exercise } from "./job.js";
    console.log(JSON.stringify(await exercise(pitchin, ${JSON.stringify(await setting(broker))})));`;
  const args = ["--input-type=module", "--eval", script];
  const { stdout, stderr } = await promisify(execFile)(process.execPath, args, { cwd: folder });
  assert.deepEqual([JSON.parse(stdout), stderr], [EXERCISED, ""]);
}

/** A page, the URLs that it and its threads have asked for, and the errors that they have had. */
export async function visit(scope: Scope, browser: Browser, url: string) {
  const page: Page = await browser.newPage();
  scope.after(() => page.close());
  page.setDefaultTimeout(60_000);
  const [requests, errors] = [[] as string[], [] as string[]];
  page.on("request", (request) => requests.push(request.url()));
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => {
    const isIcon = message.location().url.endsWith("favicon.ico");
    if (message.type() === "error" && !isIcon) errors.push(message.text());
  });
  await page.goto(url);
  return { page, requests, errors };
}

/** The page at `url` loads the module only when it is used, and once, and runs the main job. */
export async function worksInPage(scope: Scope, browser: Browser, url: string, broker: Broker) {
  const { page, requests, errors } = await visit(scope, browser, url);
  const modules = (): string[] => requests.filter((request) => request.includes(".wasm"));
  assert.deepEqual([errors, modules(), page.workers()], [[], [], []]);
  const outcome = await page.evaluate(
    (found) => Reflect.get(globalThis, "exercise")(found),
    await setting(broker),
  );
  assert.deepEqual([outcome, errors, modules().length], [EXERCISED, [], 1]);
  return page;
}

/** Writes a page that imports the package's files from `base`, with no bundler. */
export async function writePlainPage(folder: string, base: string): Promise<void> {
  const script = `
    import * as pitchin from "${base}index.js";
    import { exercise } from "./job.js";
    globalThis.exercise = (setting) => exercise(pitchin, setting);`;
  await writeFile(join(folder, "plain.js"), script);
  await writeFile(join(folder, "index.html"), html(`<script type="module" src="plain.js"></script>`));
}
