// The script of every thread. The first message gives it a role, which handles all the others.

import { node } from "./platform.js";
import { serve as about } from "./roles/about.js";
import { serve as core } from "./roles/core.js";
import { serve as submitter } from "./roles/submitter.js";
import { serve as volunteer } from "./roles/volunteer.js";
import { installSocket } from "./socket.js";
import { failure, type Birth, type Envelope, type Port } from "./spawn.js";
import init from "./wasm/pitchin.js";

const parent = node()?.getBuiltinModule("node:worker_threads").parentPort;

function send(envelope: Envelope<unknown>, transfer: ArrayBuffer[] = []): void {
  if (parent) parent.postMessage(envelope, transfer);
  else postMessage(envelope, { transfer });
}

function fail(error: unknown): void {
  send({ fatal: failure(error, "internal") });
}

/** Each role has requests of its own, which only its owner sends. */
interface Handler {
  handle(request: unknown): void;
}

async function begin({ role, ...source }: Birth): Promise<Handler> {
  const port: Port<unknown> = { postMessage: (message, transfer) => send({ message }, transfer) };
  // An instance takes megabytes, and a core needs one only for a WASI program.
  if (role === "core") return { handle: core(port) };
  await init({ module_or_path: source.module });
  installSocket();
  return { handle: { about, submitter, volunteer }[role](port, source) };
}

let handler: Promise<Handler> | undefined;

function receive(message: Birth): void {
  if (handler) handler.then((ready) => ready.handle(message)).catch(fail);
  else (handler = begin(message)).catch(fail);
}

if (parent) {
  parent.on("message", receive).on("messageerror", fail);
  process.on("uncaughtException", fail);
} else {
  addEventListener("message", ({ data }: MessageEvent) => receive(data));
  addEventListener("messageerror", () => fail("a message to a thread was lost"));
  // A panic in one of the module's own tasks reaches no promise that anybody awaits.
  addEventListener("unhandledrejection", (event) => fail(event.reason));
}
