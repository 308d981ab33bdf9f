// The thread of a volunteer: runs the WebAssembly worker, starts its cores, passes on its events.

import { PitchinError, type Told } from "../errors.js";
import { messageOf } from "../platform.js";
import { trust } from "../socket.js";
import { failure, type Port, type Source } from "../spawn.js";
import { checkLink, contribute } from "../wasm/pitchin.js";
import type { Contribution, Manners, Options, Power, WorkerEvent } from "../wasm/pitchin.js";
import { startCore } from "./core.js";
import { gpuObstacle } from "./gpu.js";

/** `start` comes first. It and each `set` are answered, in order, with `done`. */
export type Request =
  | { type: "start"; link: string; options: Options; power: Power }
  | { type: "set"; settings: Partial<Manners> }
  | { type: "power"; power: Power }
  | { type: "pause" | "resume" | "stop" };

/** Nothing follows `ended`. */
export type Answer =
  | WorkerEvent
  | { type: "done"; failure?: Told }
  | { type: "ended"; failure?: Told };

export function serve(port: Port<Answer>, source: Source): (request: Request) => void {
  let work: Contribution | undefined;
  let wanted: Manners;
  let obstacle: string | undefined;
  let hasDevice = false;
  let queue = Promise.resolve();

  /** One step at a time, so no event overtakes the `done` that lets the caller add listeners. */
  function inTurn(step: () => Promise<void> | void): void {
    queue = queue.then(step);
  }

  function explainGpu(): void {
    if (obstacle) port.postMessage({ type: "device-unused", name: "GPU", reason: obstacle });
  }

  function report(event: WorkerEvent): void {
    inTurn(() => {
      port.postMessage(event);
      if (event.type === "starting") explainGpu();
      if (event.type === "starting" || event.type === "device") hasDevice = event.type === "device";
    });
  }

  /** Hands the manners to `apply`, less a GPU that is not there. They hold unless it throws. */
  async function adopt(manners: Manners, apply: (possible: Manners) => void): Promise<void> {
    const reason = manners.gpu ? await gpuObstacle(manners.cores) : undefined;
    if (reason !== undefined && manners.cores === 0) throw new PitchinError("device", reason);
    apply({ ...manners, gpu: manners.gpu && reason === undefined });
    [wanted, obstacle] = [manners, reason];
  }

  async function start(link: string, options: Options, power: Power): Promise<void> {
    try {
      checkLink(link);
    } catch (error) {
      throw new PitchinError("input", messageOf(error));
    }
    trust(link);
    await adopt(options, (manners) => {
      work = contribute(link, { ...options, ...manners }, () => startCore(source), report);
      work.setPower(power);
      work.ended.then(
        () => inTurn(() => port.postMessage({ type: "ended" })),
        (error: unknown) => inTurn(() => fail(error)),
      );
    });
  }

  function fail(error: unknown): void {
    port.postMessage({ type: "ended", failure: failure(error, hasDevice ? "refused" : "device") });
  }

  async function set(settings: Partial<Manners>): Promise<void> {
    const before = obstacle;
    await adopt({ ...wanted, ...settings }, (manners) => work?.set(manners));
    if (obstacle !== before) explainGpu();
  }

  function answer(attempt: Promise<void>): Promise<void> {
    return attempt.then(
      () => port.postMessage({ type: "done" }),
      (error: unknown) => port.postMessage({ type: "done", failure: failure(error, "input") }),
    );
  }

  function handle(request: Request): Promise<void> | void {
    switch (request.type) {
      case "start":
        return answer(start(request.link, request.options, request.power));
      case "set":
        return answer(set(request.settings));
      case "power":
        return work?.setPower(request.power);
      case "pause":
      case "resume":
      case "stop":
        return work?.[request.type]();
    }
  }

  return (request) => inTurn(() => handle(request));
}
