// Asks a broker whose it is, before anything is loaded or lent.

import { PitchinError } from "./errors.js";
import { isPinned, splitLink } from "./link.js";
import { messageOf, node } from "./platform.js";
import type { Answer } from "./roles/about.js";
import { startThread } from "./start.js";

/** What a pool's owner says of it, and what the link is good for. */
export interface About {
  name: string;
  about: string;
  grant: "volunteer" | "submitter" | "admin";
  version: string;
}

/** One small request. In a browser it loads no WebAssembly, and starts no thread. */
export async function about(
  link: string,
  { signal }: { signal?: AbortSignal | undefined } = {},
): Promise<About> {
  const { url } = splitLink(link);
  const ask = node() && isPinned(link) ? askPinned : askTrusted;
  const { status, body } = await ask(link, signal).catch((cause: unknown) => {
    signal?.throwIfAborted();
    if (cause instanceof PitchinError && cause.code !== "internal") throw cause;
    throw new PitchinError("unreachable", `cannot reach ${url}: ${messageOf(cause)}`, { cause });
  });
  if (status === 403) throw new PitchinError("refused", `the broker refused: ${body.trim()}`);
  try {
    const found: About = JSON.parse(body);
    if (status === 200 && typeof found.grant === "string") return found;
  } catch {
    // Whatever it is, it is no broker.
  }
  throw new PitchinError("unreachable", `what answers at ${url} is not a broker (status ${status})`);
}

async function askTrusted(link: string, signal: AbortSignal | undefined): Promise<Answer> {
  const { url, secret } = splitLink(link);
  const headers = { authorization: `Bearer ${secret}` };
  const response = await fetch(`${url}about`, { headers, signal: signal ?? null });
  return { status: response.status, body: await response.text() };
}

/** A fingerprint is checked by the WebAssembly module, which lives in threads. */
async function askPinned(link: string, signal: AbortSignal | undefined): Promise<Answer> {
  let heard!: (answer: Answer) => void;
  let died!: (reason: unknown) => void;
  const answer = new Promise<Answer>((resolve, reject) => ([heard, died] = [resolve, reject]));
  const thread = await startThread<string, Answer>("about", { heard, died }, signal);
  signal?.addEventListener("abort", died);
  thread.postMessage(link);
  return answer.finally(() => {
    thread.close();
    signal?.removeEventListener("abort", died);
  });
}
