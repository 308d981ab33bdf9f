// Imports the package's scripts that were built with the binary, for tests and the benchmark.

import { basename, dirname, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import type { Package } from "./package-cases.js";
import { binary } from "./pitchin.js";

/** The URL of the package's entry. */
export function entry(): string {
  const folder = dirname(resolve(binary()));
  const profile = basename(folder) === "release" ? "wasm-release" : "wasm-dev";
  return pathToFileURL(join(folder, "../web", profile, "bundle/package/index.js")).href;
}

export function load(): Promise<Package> {
  return import(entry());
}
