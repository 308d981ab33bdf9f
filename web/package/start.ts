// Starts a thread with the WebAssembly module loaded, from the program's own thread.

import { compile, files } from "./load.js";
import { spawn, type Birth, type Owner, type Role, type Thread } from "./spawn.js";

/**
 * Resolves once the module is compiled; messages can be sent from then on. It rejects, leaving no
 * thread behind, if the module cannot be loaded or `signal` aborts first.
 */
export async function startThread<Request, Answer>(
  role: Role,
  owner: Owner<Answer>,
  signal?: AbortSignal,
): Promise<Thread<Request>> {
  signal?.throwIfAborted();
  const script = files().script.href;
  let refuse: ((reason: unknown) => void) | undefined;
  const refused = new Promise<never>((_, reject) => (refuse = reject));
  const abort = (): void => refuse?.(signal?.reason);
  // The script loads while the module does.
  const thread = spawn<Answer>(script, {
    heard: (answer) => owner.heard(answer),
    died: (error) => (refuse ? refuse(error) : owner.died(error)),
  });
  signal?.addEventListener("abort", abort);
  try {
    const module = await Promise.race([compile(), refused]);
    thread.postMessage({ role, script, module } satisfies Birth);
    return thread;
  } catch (error) {
    thread.close();
    throw error;
  } finally {
    refuse = undefined;
    signal?.removeEventListener("abort", abort);
  }
}
