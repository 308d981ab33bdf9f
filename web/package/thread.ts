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

async function begin({ role, ...source }: Birth): Promise<(request: never) => void> {
  const port: Port<unknown> = { postMessage: (message, transfer) => send({ message }, transfer) };
  // An instance takes megabytes, and a core needs one only for a WASI program.
  if (role === "core") return core(port);
  await init({ module_or_path: source.module });
  installSocket();
  return { about, submitter, volunteer }[role](port, source);
}

let handler: Promise<(request: never) => void> | undefined;

function receive(message: never): void {
  if (handler) handler.then((handle) => handle(message)).catch(fail);
  else (handler = begin(message)).catch(fail);
}

if (parent) {
  parent.on("message", receive).on("messageerror", fail);
  process.on("uncaughtException", fail);
} else {
  addEventListener("message", ({ data }: MessageEvent<never>) => receive(data));
  addEventListener("messageerror", () => fail("a message to a thread was lost"));
  // A panic in one of the module's own tasks reaches no promise that anybody awaits.
  addEventListener("unhandledrejection", (event) => fail(event.reason));
}
