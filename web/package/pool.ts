// A pool of devices to run jobs on: those of a broker, or this machine's own.

import type { Census, Invite, JoinCode, Listing, Standing } from "./admin.js";
import { allCores, memoryBytes } from "./defaults.js";
import { PitchinError } from "./errors.js";
import { Handle, type Host } from "./job-handle.js";
import { describe } from "./job-results.js";
import type { Description, Job, Outputs, ProgramJob } from "./job.js";
import { splitLink } from "./link.js";
import { Line, type Planned } from "./pool-line.js";
import { Shelf } from "./pool-shelf.js";
import { pack } from "./request-order.js";
import type { KernelRequest, ProgramRequest, Request } from "./request.js";

/** Runs jobs, any number at once. It has a thread of its own, which keeps Node running. */
export interface Pool {
  /** Starts a job. This never throws: whatever is wrong, the job's result rejects. */
  run(request: ProgramRequest): ProgramJob;
  run<const Name extends string = string>(request: KernelRequest<Name>): Job<Outputs<Name>>;
  /** Leaves a job with the pool, downloads nothing, and gives its id once its inputs are durable. */
  submit(request: Request): Promise<string>;
  /**
   * Finds a job again. It is followed, and its `outputs` or else all are downloaded, from when its
   * result, its parts or its events are first asked for.
   */
  // oxlint-disable-next-line typescript/no-unnecessary-type-parameters -- an id does not tell
  job<Found extends Job | ProgramJob = Job>(id: string, options?: { outputs?: readonly string[] }): Found;
  /** Compiles and plans a job without running it. */
  check(request: Request): Promise<Description>;
  /** The link's newest jobs, newest first. */
  jobs(): Promise<Listing[]>;
  /** Where each connected device stands with a job. */
  explain(id: string): Promise<Standing[]>;
  /** The connected devices. This and the next two take an admin link. */
  workers(): Promise<Census>;
  /** The invites that are in force. */
  invites(): Promise<Invite[]>;
  /** A join code for a volunteers' invite, or for the broker's own. */
  joinCode(invite?: string): Promise<JoinCode>;
  /** Ends the pool's thread. A broker goes on with the jobs, and `job` finds them again. */
  close(): Promise<void>;
}

/** What `local` uses. */
export interface LocalOptions {
  /** By default, WebGPU if it has a real adapter, and the CPU for whatever that cannot run. */
  device?: "auto" | "gpu" | "cpu" | undefined;
  /** The CPU cores. All of them by default. */
  cores?: number | undefined;
  /** The most memory that a device may use. */
  memoryBytes?: number | undefined;
  /** Gives up on opening the devices. */
  signal?: AbortSignal | undefined;
}

/** How long `close` waits for a broker to hear of the jobs that were cancelled, in milliseconds. */
const LINGER = 2000;

/** Connects to the broker at `link`. A connection that is lost later comes back by itself. */
export async function connect(
  link: string,
  { signal }: { signal?: AbortSignal | undefined } = {},
): Promise<Pool> {
  splitLink(link);
  return open(await Line.open({ type: "connect", link }, signal), undefined);
}

/** Opens and tests this machine's own devices, as a pool that needs no broker. */
export async function local(options: LocalOptions = {}): Promise<Pool> {
  const { device = "auto", cores = allCores(), memoryBytes: bytes = memoryBytes() } = options;
  if (!["auto", "gpu", "cpu"].includes(device)) {
    throw new PitchinError("input", `\`device\` is auto, gpu or cpu, and not ${device}`);
  }
  if (![cores, bytes].every((count) => Number.isSafeInteger(count) && count > 0)) {
    throw new PitchinError("input", "`cores` and `memoryBytes` take whole numbers from 1 up");
  }
  const hardware = { gpu: device !== "cpu", cores: device === "gpu" ? 0 : cores, memoryBytes: bytes };
  return open(await Line.open({ type: "local", hardware }, options.signal), new Shelf());
}

/** A local pool has a `shelf`, in the place of a broker's memory of its jobs. */
function open(line: Line, shelf: Shelf | undefined): Pool {
  const lingering = new Set<Promise<unknown>>();
  const host: Host = {
    line,
    isLocal: shelf !== undefined,
    linger(promise) {
      const settled = promise.catch(() => undefined).finally(() => lingering.delete(settled));
      lingering.add(settled);
    },
  };

  function start(request: Request, isLeft: boolean): Handle {
    const outputs = isLeft && !shelf ? [] : undefined;
    const order = () => ({ type: "run", outputs, ...pack(request) }) as const;
    const job = new Handle(host, { order, signal: request.signal });
    shelf?.add(job, isLeft);
    return job;
  }

  const pool = {
    run: (request: Request) => start(request, false),
    submit(request: Request) {
      const job = start(request, true);
      job.detach();
      return job.id;
    },
    job: (id: string, { outputs }: { outputs?: readonly string[] } = {}) =>
      shelf?.find(id) ?? new Handle(host, { id, outputs }),
    check: async (request: Request) => describe(await line.ask<Planned>({ type: "check", ...pack(request) })),
    jobs: async () => shelf?.list() ?? line.ask<Listing[]>({ type: "jobs" }),
    explain: (id: string) => line.ask<Standing[]>({ type: "explain", id }),
    workers: () => line.ask<Census>({ type: "workers" }),
    invites: () => line.ask<Invite[]>({ type: "invites" }),
    joinCode: (id?: string) => line.ask<JoinCode>({ type: "joinCode", id }),
    async close() {
      if (lingering.size > 0) {
        let timer;
        const patience = new Promise((resolve) => (timer = setTimeout(resolve, LINGER)));
        await Promise.race([Promise.all(lingering), patience]);
        clearTimeout(timer);
      }
      line.close();
    },
  } satisfies Record<keyof Pool, unknown>;
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- a request decides its job's kind
  return pool as Pool;
}
