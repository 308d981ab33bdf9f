// The thread of a pool: hands its orders to the WebAssembly submitter, and passes on what that tells.

import type { Told } from "../errors.js";
import type { Answer, Message } from "../pool-line.js";
import { trust } from "../socket.js";
import type { Port, Source } from "../spawn.js";
import { Submitter } from "../wasm/pitchin.js";
import { startCore } from "./core.js";
import { gpuObstacle } from "./gpu.js";

/** A promise, and what resolves it. */
function latch(): [Promise<void>, () => void] {
  let open!: () => void;
  return [new Promise((resolve) => (open = resolve)), open];
}

export function serve(port: Port<Answer[]>, source: Source): (message: Message) => void {
  const submitter = new Submitter(() => startCore(source));
  const calls = new Map<number, Record<"cancel" | "drop", () => void>>();
  let answers: Answer[] = [];
  let handed: ArrayBuffer[] = [];

  /** What one turn brings goes in one message, since that may be thousands of small runs. */
  function send(answer: Answer, bytes?: Uint8Array<ArrayBuffer>): void {
    if (bytes) handed.push(bytes.buffer);
    if (answers.push(answer) > 1) return;
    queueMicrotask(() => {
      port.postMessage(answers, handed);
      [answers, handed] = [[], []];
    });
  }

  async function obey({ call, order }: Extract<Message, { order: unknown }>): Promise<void> {
    const [cancelled, cancel] = latch();
    const [dropped, drop] = latch();
    calls.set(call, { cancel, drop });
    if (order.type === "connect") trust(order.link);
    if (order.type === "local" && order.hardware.gpu) {
      const message = await gpuObstacle(order.hardware.cores);
      if (message !== undefined && order.hardware.cores === 0) {
        return send({ call, error: { code: "device", message } });
      }
      order.hardware.gpu = message === undefined;
    }
    const tell = (event: Extract<Answer, { event: unknown }>["event"]): void =>
      send({ call, event }, event.type === "numbers" ? event.bytes : undefined);
    await submitter.obey(order, { tell, cancelled, dropped }).then(
      (value: unknown) => send({ call, value }),
      (error: Told) => send({ call, error }),
    );
    // The module frees what waits for these only when they resolve.
    cancel();
    drop();
    calls.delete(call);
  }

  return (message) => {
    if ("order" in message) void obey(message);
    else calls.get(message.call)?.[message.stop]();
  };
}
