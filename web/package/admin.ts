// What a pool tells of its jobs, its workers and its invites. Times are in milliseconds.

import type { State } from "./job.js";

/** One line in a pool's list of jobs. */
export interface Listing {
  id: string;
  name: string;
  state: State;
  /** The items in the job, those that have a result, and those that are known to have failed. */
  items: number;
  done: number;
  failures: number;
  /** How long ago it ended, if it has. */
  ended: number | undefined;
}

/** Where one device stands with a job. */
export interface Standing {
  /** The worker's name. */
  name: string;
  device: string;
  /** The items of the job that it holds. */
  items: number;
  /** Why it holds none. */
  reason: string | undefined;
}

/** What a device can do and how fast, as measured. */
export interface Profile {
  name: string;
  /** `"gpu"` or `"cpu"`. A software GPU driver is a CPU. */
  kind: string;
  vendor: string;
  /** The interface through which it is used, such as `vulkan` or `webgpu`. */
  backend: string;
  features: { f16: boolean; subgroups: boolean; wasi: boolean };
  /** The bytes that its owner lends. */
  memoryBytes: number;
  cores: number;
  opsPerSecond: number;
}

/** One connected device. */
export interface Member {
  /** Names its worker's connection, which the worker's other devices share. */
  connection: number;
  /** Its worker's name, which is a stranger's text. */
  name: string;
  profile: Profile;
  activity: "working" | "stalled" | "resting" | "benched" | "idle";
  /** What it is working on. */
  job: { id: string; name: string } | undefined;
  /** Why it is resting or benched. */
  reason: string | undefined;
  /** The items that it has computed on this connection, and how long that has lasted. */
  items: number;
  connected: number;
}

/** The pool at one moment. */
export interface Census {
  /** The connected devices, oldest first: all of them, up to a thousand. */
  devices: Member[];
  /** The items that were accepted in each of the last five minutes' seconds. */
  throughput: number[];
  /** What has happened since the broker started. */
  totals: { items: number; tasks: number; jobsDone: number; jobsFailed: number };
}

/** One invite. */
export interface Invite {
  id: string;
  label: string;
  grant: "volunteer" | "submitter" | "admin";
  /** A narrowed link's terms, in words. */
  terms: string | undefined;
  /** The time until it expires, if it ever does. */
  left: number | undefined;
  link: string;
}

/** What a volunteer can type in the place of a link. */
export interface JoinCode {
  code: string;
  /** The time until it expires. */
  left: number;
}
