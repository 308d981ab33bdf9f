// Both ends of a core, which is a thread that runs compiled kernels. Browsers and Node share this
// file, and differ only in how they start a thread. No memory is shared: buffers are handed over.

import type { Core, Order, Outcome, Stage } from "./wasm/pitchin.js";

/** What a core's thread is told. Only an order is answered, with an `Outcome`. */
export type Request = { stage: Stage | undefined; order: Order } | "clear";

/** One end of a channel between threads. */
export interface Port<Message> {
  postMessage(message: Message, transfer: ArrayBuffer[]): void;
}

/** Starts a thread that runs `serve`, and passes on each of its answers, and its death. */
export type Spawn = (
  answered: (outcome: Outcome) => void,
  died: (error: Error) => void,
) => Port<Request> & { terminate(): unknown };

interface Kernel {
  memory: WebAssembly.Memory;
  run(...call: Order["calls"][number]): void;
}

const PAGE_BYTES = 1 << 16;

/** Starts a core. Once its thread has died, every order is rejected. */
export function startCore(spawn: Spawn): Core {
  let pending: { resolve(outcome: Outcome): void; reject(error: Error): void } | undefined;
  let death: Error | undefined;
  const die = (error: Error): void => {
    death ??= error;
    pending?.reject(death);
  };
  const thread = spawn((outcome) => pending?.resolve(outcome), die);
  return {
    run: (stage, order) =>
      new Promise((resolve, reject) => {
        if (death) throw death;
        pending = { resolve, reject };
        const writes = [...(stage?.writes ?? []), ...order.writes];
        const buffers = writes.map(([, bytes]) => bytes.buffer);
        thread.postMessage({ stage, order }, buffers);
      }),
    clear: () => thread.postMessage("clear", []),
    close() {
      die(new Error("the core is closed"));
      thread.terminate();
    },
  };
}

/** The thread's end: returns what handles its requests. */
export function serve(port: Port<Outcome>): (request: Request) => void {
  let kernel: Kernel | undefined;

  function attempt(stage: Stage | undefined, order: Order): Outcome {
    try {
      if (stage) {
        // The old memory may be needed for the new.
        kernel = undefined;
        kernel = instantiate(stage.module);
      }
      if (!kernel) throw new Error("a job's first order has no stage");
      if (!grow(kernel.memory, order.memoryBytes)) return "out-of-memory";
      return { reads: carryOut(kernel, stage, order) };
    } catch (error) {
      return { refused: String(error) };
    }
  }

  return (request) => {
    if (request === "clear") {
      kernel = undefined;
      return;
    }
    const outcome = attempt(request.stage, request.order);
    const reads = typeof outcome === "object" && "reads" in outcome ? outcome.reads : [];
    const buffers = reads.map((bytes) => bytes.buffer);
    port.postMessage(outcome, buffers);
  };
}

function instantiate(module: WebAssembly.Module): Kernel {
  const { memory, run } = new WebAssembly.Instance(module).exports;
  if (!(memory instanceof WebAssembly.Memory) || typeof run !== "function") {
    throw new Error("the module is not a kernel");
  }
  return { memory, run: (...call) => run(...call) };
}

/** Whether the memory has, or could be given, this many bytes. */
function grow(memory: WebAssembly.Memory, bytes: number): boolean {
  const missing = Math.ceil((bytes - memory.buffer.byteLength) / PAGE_BYTES);
  try {
    if (missing > 0) memory.grow(missing);
    return true;
  } catch {
    return false;
  }
}

function carryOut(kernel: Kernel, stage: Stage | undefined, order: Order) {
  const data = new Uint8Array(kernel.memory.buffer);
  for (const { start, end } of order.clears) data.fill(0, start, end);
  for (const [address, bytes] of stage?.writes ?? []) data.set(bytes, address);
  for (const [address, bytes] of order.writes) data.set(bytes, address);
  for (const call of order.calls) kernel.run(...call);
  return order.reads.map(({ start, end }) => data.slice(start, end));
}
