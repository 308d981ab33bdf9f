// Starts threads, the same in a page and in Node. Each runs `thread.ts`, in one of its roles.

import { PitchinError, type ErrorCode, type Told } from "./errors.js";
import { messageOf, node } from "./platform.js";

/** What a thread can be started as. Each is a file in `roles/`. */
export type Role = "about" | "core" | "submitter" | "volunteer";

/** What every thread is made from. */
export interface Source {
  script: string;
  module: WebAssembly.Module;
}

/** The first message that a thread gets. */
export interface Birth extends Source {
  role: Role;
}

/** What was thrown, with the given code unless it has its own. */
export function failure(error: unknown, code: ErrorCode): Told {
  return { code: error instanceof PitchinError ? error.code : code, message: messageOf(error) };
}

/** What a thread sends: a message of its role, or the reason why it cannot go on. */
export type Envelope<Message> = { message: Message } | { fatal: Told };

/** One end of the channel between a thread and its owner. */
export interface Port<Message> {
  postMessage(message: Message, transfer?: ArrayBuffer[]): void;
}

/** The owner's end. An open thread keeps Node running. */
export interface Thread<Request> extends Port<Request> {
  /** Ends the thread and those that it started, even in an endless loop. Nothing more is heard. */
  close(): void;
}

/** Hears a thread. `died` is called at most once, when the thread is already closed. */
export interface Owner<Answer> {
  heard(answer: Answer): void;
  died(error: Error): void;
}

/** Starts a thread from `script`, which does nothing until it is sent a `Birth`. */
export function spawn<Answer>(script: string, owner: Owner<Answer>): Thread<unknown> {
  let open = true;
  const close = (): void => {
    open = false;
    thread.close();
  };
  const died = (error: Error): void => {
    if (!open) return;
    close();
    owner.died(error instanceof PitchinError ? error : new PitchinError("internal", error.message));
  };
  const heard = (envelope: Envelope<Answer>): void => {
    if ("fatal" in envelope) died(new PitchinError(envelope.fatal.code, envelope.fatal.message));
    else if (open) owner.heard(envelope.message);
  };
  const process = node();
  const thread = process ? inNode(process, script, { heard, died }) : inPage(script, { heard, died });
  return { postMessage: (message, transfer) => thread.postMessage(message, transfer), close };
}

function inNode<T>(process: NodeJS.Process, script: string, owner: Owner<T>): Thread<unknown> {
  const threads = process.getBuiltinModule("node:worker_threads");
  // The program's own flags, such as `--input-type` or a loader, are not meant for our script.
  const worker = new threads.Worker(new URL(script), { execArgv: [] })
    .on("message", (message: T) => owner.heard(message))
    .on("messageerror", (error) => owner.died(error))
    .on("error", (error) => owner.died(error))
    .on("exit", () => owner.died(new Error("a thread ended")));
  return {
    postMessage: (message, transfer) => worker.postMessage(message, transfer),
    close: () => void worker.terminate(),
  };
}

function inPage<T>(script: string, owner: Owner<T>): Thread<unknown> {
  // A worker's script must have the page's origin, but what it imports need not.
  const foreign = new URL(script).origin !== location.origin;
  const stub = new Blob([`import ${JSON.stringify(script)};`], { type: "text/javascript" });
  const url = foreign ? URL.createObjectURL(stub) : script;
  const worker = new Worker(vouch(url), { type: "module", name: "pitchin" });
  worker.addEventListener("message", ({ data }: MessageEvent<T>) => owner.heard(data));
  worker.addEventListener("messageerror", () => owner.died(new Error("a thread's answer was lost")));
  worker.addEventListener("error", (event) => {
    // Left alone, a core's error would go on to end the thread that started it.
    event.preventDefault();
    const policy = `a content security policy must allow it${foreign ? ", and `worker-src blob:`" : ""}`;
    // A script that does not load gives a bare event, with no message.
    owner.died(new Error(event.message || `cannot load ${script} (${policy})`));
  });
  return {
    postMessage: (message, transfer = []) => worker.postMessage(message, transfer),
    close() {
      worker.terminate();
      if (foreign) URL.revokeObjectURL(url);
    },
  };
}

declare const trustedTypes: { createPolicy<Rules>(name: string, rules: Rules): Rules };

let vouching: { createScriptURL(url: string): string } | undefined;

/** A page that requires Trusted Types takes a script's URL only from a policy. */
function vouch(url: string): string {
  if (typeof trustedTypes === "undefined") return url;
  vouching ??= trustedTypes.createPolicy("pitchin", { createScriptURL: (own: string) => own });
  return vouching.createScriptURL(url);
}
