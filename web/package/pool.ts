// A pool of devices to run jobs on: those of a broker, or this machine's own.

import type { Census, Invite, JoinCode, Listing, Standing } from "./admin.js";
import type { Description, Job, Outputs, ProgramJob } from "./job.js";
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
