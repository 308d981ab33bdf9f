// Both ends of a core, which is a thread that runs kernels and programs. No memory is shared:
// buffers are handed over.

import { spawn, type Birth, type Port, type Source } from "../spawn.js";
import { initSync, Shell } from "../wasm/pitchin.js";
import type { Core, Order, Outcome, Setting, Stage } from "../wasm/pitchin.js";

/** What a core's thread is asked to do, and answers with an `Outcome`. */
type Work =
  | { stage: Stage | undefined; order: Order }
  | { setting: Setting | undefined; run: Uint8Array<ArrayBuffer> };

/** What a core's thread is told. */
type Request = Work | "clear";

/** A job's kernels, on the memory that they share. */
interface Kernels {
  memory: WebAssembly.Memory;
  /** Each says whether it was halted. */
  runs: ((...call: number[]) => boolean)[];
  /** When the running workgroup began, and how long it may take. */
  watch: { began: number; timeout: number };
}

const PAGE_BYTES = 1 << 16;

/** Starts a core. Once its thread has died, every order is rejected. */
export function startCore(source: Source): Core {
  let pending: { resolve(outcome: Outcome): void; reject(error: Error): void } | undefined;
  let death: Error | undefined;
  const die = (error: Error): void => {
    death ??= error;
    pending?.reject(death);
  };
  const heard = (outcome: Outcome): void => pending?.resolve(outcome);
  const thread = spawn(source.script, { heard, died: die });
  thread.postMessage({ ...source, role: "core" } satisfies Birth);
  const ask = (work: Work, handed: Uint8Array<ArrayBuffer>[]): Promise<Outcome> =>
    new Promise((resolve, reject) => {
      if (death) throw death;
      pending = { resolve, reject };
      const buffers = handed.map((bytes) => bytes.buffer);
      thread.postMessage(work, buffers);
    });
  return {
    run(stage, order) {
      const handed = [...(stage?.writes ?? []), ...order.writes].map(([, bytes]) => bytes);
      return ask({ stage, order }, handed);
    },
    runProgram: (setting, run) => ask({ setting, run }, setting ? [setting.terms, run] : [run]),
    clear: () => thread.postMessage("clear"),
    close() {
      die(new Error("the core is closed"));
      thread.close();
    },
  };
}

/** The thread's end: returns what handles its requests. */
export function serve(port: Port<Outcome>): (request: Request) => void {
  let kernels: Kernels | undefined;
  let shell: Shell | undefined;

  function runKernels(stage: Stage | undefined, order: Order): Outcome {
    if (stage) {
      // The old memory may be needed for the new.
      kernels = undefined;
      kernels = instantiate(stage.modules);
    }
    if (!kernels) throw new Error("a job's first order has no stage");
    if (!grow(kernels.memory, order.memoryBytes)) return "out-of-memory";
    return carryOut(kernels, stage, order);
  }

  function runProgram(setting: Setting | undefined, run: Uint8Array): Outcome {
    if (setting) {
      initSync({ module: setting.host });
      freeShell();
      shell = new Shell(setting.program, setting.terms);
    }
    if (!shell) throw new Error("a job's first run has no setting");
    return { done: [[shell.run(run)], false] };
  }

  function freeShell(): void {
    shell?.free();
    shell = undefined;
  }

  function attempt(work: Work): Outcome {
    try {
      return "order" in work ? runKernels(work.stage, work.order) : runProgram(work.setting, work.run);
    } catch (error) {
      return { refused: String(error) };
    }
  }

  return (request) => {
    if (request === "clear") {
      kernels = undefined;
      freeShell();
      return;
    }
    const outcome = attempt(request);
    const reads = typeof outcome === "object" && "done" in outcome ? outcome.done[0] : [];
    const buffers = reads.map((bytes) => bytes.buffer);
    port.postMessage(outcome, buffers);
  };
}

function instantiate(modules: WebAssembly.Module[]): Kernels {
  const memory = new WebAssembly.Memory({ initial: 0 });
  const watch = { began: 0, timeout: 0 };
  const overdue = (first: number): boolean => {
    if (first) watch.began = performance.now();
    return performance.now() - watch.began > watch.timeout;
  };
  const runs = modules.map((module) => {
    const { run } = new WebAssembly.Instance(module, { host: { memory, overdue } }).exports;
    if (typeof run !== "function") throw new Error("the module is not a kernel");
    return (...call: number[]): boolean => run(...call) !== 0;
  });
  return { memory, runs, watch };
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

function carryOut(kernels: Kernels, stage: Stage | undefined, order: Order): Outcome {
  const { memory, runs, watch } = kernels;
  const data = new Uint8Array(memory.buffer);
  for (const { start, end } of order.clears) data.fill(0, start, end);
  for (const [address, bytes] of stage?.writes ?? []) data.set(bytes, address);
  for (const [address, bytes] of order.writes) data.set(bytes, address);
  watch.timeout = order.timeout;
  const halted = order.calls.some(([module, ...call]) => runs[module]?.(...call));
  return { done: [order.reads.map(({ start, end }) => data.slice(start, end)), halted] };
}
