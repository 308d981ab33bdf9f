// The jobs that a local pool remembers. Their results are in memory, so it cannot keep them all.

import type { Listing } from "./admin.js";
import type { Handle } from "./job-handle.js";

/** The jobs that are kept after they have ended, apart from those that wait to be collected. */
const ENDED_JOBS = 4;

interface Entry {
  job: Handle;
  name: string;
  /** Whether it was submitted, and has not been asked for since. */
  isLeft: boolean;
  ended: number | undefined;
}

export class Shelf {
  /** By id, oldest first. */
  readonly #entries = new Map<string, Entry>();

  add(job: Handle, isLeft: boolean): void {
    const entry: Entry = { job, name: "", isLeft, ended: undefined };
    const end = (): void => {
      entry.ended = performance.now();
      const idle = [...this.#entries].filter(([, it]) => it.ended !== undefined && !it.isLeft);
      for (const [id] of idle.slice(0, -ENDED_JOBS)) this.#entries.delete(id);
    };
    // A job that gets no id has failed, which its owner hears of.
    job.id.then((id) => this.#entries.set(id, entry), end);
    job.describe().then(({ name }) => (entry.name = name), end);
    job.result.then(end, end);
  }

  find(id: string): Handle | undefined {
    const entry = this.#entries.get(id);
    if (entry) entry.isLeft = false;
    return entry?.job;
  }

  list(): Listing[] {
    return [...this.#entries].toReversed().map(([id, { job, name, ended }]) => {
      const { state, items, done } = job.progress;
      return {
        id,
        name,
        state: state === "reconnecting" ? "waiting" : state,
        items,
        done,
        failures: job.failures.length,
        ended: ended === undefined ? undefined : performance.now() - ended,
      };
    });
  }
}
