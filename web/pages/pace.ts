// A job's rate and the time that it has left, from how its count of done items has grown lately.

import { duration, roughly } from "./words.js";

const WINDOW_MS = 15_000;

export class Pace {
  #samples: { at: number; done: number }[] = [];

  /** Takes the count as it is now. */
  note(done: number): this {
    const at = performance.now();
    // Time spent waiting to begin says nothing of the pace, and a job may start afresh.
    this.#samples = this.#samples.filter(
      (old) => old.at > at - WINDOW_MS && old.done > 0 && old.done <= done,
    );
    this.#samples.push({ at, done });
    return this;
  }

  /** The rate and the time left in a job of so many items, once they can be told. */
  words(items: number): string[] {
    const [first, last] = [this.#samples[0], this.#samples.at(-1)];
    if (!first || !last || last.at - first.at < 500 || last.done === first.done) return [];
    const rate = (1000 * (last.done - first.done)) / (last.at - first.at);
    const speed = rate < 1 ? `${roughly(60 * rate)}/min` : `${roughly(rate)}/s`;
    return [speed, `${duration((items - last.done) / rate)} left`];
  }
}
