// Counts a volunteer's items: each second, on this visit, and on all visits.

import { chart } from "./chart.js";
import { element, write } from "./dom.js";
import { recall, remember } from "./memory.js";
import { count, roughly, several } from "./words.js";

const MINUTES = 2;
const now = (): number => Math.floor(Date.now() / 1000);

/** The figures and the chart of the volunteer's view. */
export class Tally {
  readonly #draw = chart(element("own-chart"), MINUTES);
  /** By the clock and not by a timer's ticks, which a hidden tab gets once a minute. */
  readonly #seconds = new Map<number, number>();
  #began: number | undefined;
  #visit = 0;
  #total = Number(recall("items")) || 0;
  #unsaved = 0;

  constructor() {
    if (this.#total > 0)
      write(element("so-far"), `You have computed ${several(this.#total, "item")} here so far.`);
    addEventListener("pagehide", () => this.#save());
    document.addEventListener("visibilitychange", () => this.#tick());
  }

  /** Starts the chart, unless it runs. */
  begin(): void {
    if (this.#began !== undefined) return;
    this.#began = now();
    write(element("so-far"), "");
    setInterval(() => this.#tick(), 1000);
    this.#tick();
  }

  /** The chart shows the work as it is done, which may be long before a task ends. */
  computed(items: number): void {
    this.#seconds.set(now(), (this.#seconds.get(now()) ?? 0) + items);
  }

  /** The counts are of what the broker has taken. */
  accepted(items: number): void {
    this.#visit += items;
    this.#total += items;
    this.#unsaved += items;
    this.#showCounts();
  }

  #showCounts(): void {
    for (const [id, items] of Object.entries({ items: this.#visit, total: this.#total })) {
      element(id, HTMLDataElement).value = String(items);
      write(element(id), count(items));
    }
  }

  /** Adds to what is stored, since other tabs do too. */
  #save(): void {
    if (this.#unsaved > 0)
      remember("items", String((Number(recall("items")) || 0) + this.#unsaved));
    this.#unsaved = 0;
  }

  #tick(): void {
    this.#save();
    const end = now();
    const first = Math.max(this.#began ?? end, end - 60 * MINUTES);
    for (const second of this.#seconds.keys()) if (second < first) this.#seconds.delete(second);
    if (document.hidden) return;
    const history = Array.from(
      { length: end - first },
      (_, at) => this.#seconds.get(first + at) ?? 0,
    );
    write(element("rate"), roughly(this.#draw(history)));
    this.#showCounts();
  }
}
