// The dashboard's table of jobs, and the choice of the one that is shown beside it.

import { button, element, make, write } from "./dom.js";
import { JobView } from "./job.js";
import { Pace } from "./pace.js";
import type { Listing, Pool } from "./package/index.js";
import { table, type Row } from "./table.js";
import { capital, duration, several } from "./words.js";

/** The jobs. Until the admin picks one, the view follows whichever is running. */
export class JobList {
  readonly #pool: Pool;
  readonly #view = new JobView(element("job"), "A job's progress and outputs appear here.");
  readonly #fill: (jobs: readonly Listing[]) => void;
  #jobs: readonly Listing[] = [];
  #paces = new Map<string, Pace>();
  #picked: string | undefined;

  constructor(pool: Pool) {
    this.#pool = pool;
    this.#fill = table<Listing>(element("jobs"), {
      title: "Jobs",
      columns: [
        ["Name", ""],
        ["State", "state"],
        ["Progress", "below"],
      ],
      pageRows: 6,
      empty: "No jobs yet. Try the playground.",
      key: ({ id }) => id,
      words: ({ id, name, state }) => `${id} ${name} ${state}`,
      row: (job) => this.#row(job),
    });
  }

  show(jobs: readonly Listing[]): void {
    const unfinished = jobs.filter(({ ended }) => ended === undefined);
    this.#jobs = [...unfinished, ...jobs.filter(({ ended }) => ended !== undefined)];
    this.#paces = new Map(
      unfinished.map(({ id, done }) => [id, (this.#paces.get(id) ?? new Pace()).note(done)]),
    );
    this.#refresh();
  }

  #refresh(): void {
    const jobs = this.#jobs;
    const chosen =
      jobs.find(({ id }) => id === this.#picked) ??
      jobs.find(({ id, state }) => id === this.#view.id && state === "running") ??
      jobs.find(({ state }) => state === "running") ??
      jobs[0];
    if (chosen && chosen.id !== this.#view.id) this.#view.show(this.#pool, chosen.id, chosen.name);
    this.#fill(jobs);
  }

  #row({ id, name }: Listing): Row<Listing> {
    const [state, bar, note] = [make("div", "lamp"), make("progress"), make("div", "fine")];
    const opener = button(name, () => {
      // On a phone the job is below the table.
      requestAnimationFrame(() => element("job").scrollIntoView({ block: "nearest" }));
    });
    Object.assign(opener, { className: "clip", title: name });
    bar.ariaLabel = "Progress";
    const cells = [[opener, make("div", "fine clip", id)], [state], [bar, note]];
    const row = make("tr", "", ...cells.map((cell) => make("td", "", ...cell)));
    row.addEventListener("click", () => {
      this.#picked = id;
      this.#refresh();
    });
    return {
      element: row,
      show: (job) => {
        row.dataset["state"] = job.state;
        opener.ariaCurrent = String(id === this.#view.id);
        bar.value = job.state === "done" ? 1 : job.done / (job.items || 1);
        write(state, capital(job.state));
        write(note, this.#words(job));
      },
    };
  }

  #words(job: Listing): string {
    const share = `${Math.floor((100 * job.done) / (job.items || 1))}%`;
    const words = [job.state === "done" ? several(job.done, "item") : share];
    if (job.failures > 0) words.push(several(job.failures, "failure"));
    if (job.ended !== undefined) words.push(`${duration(job.ended / 1000)} ago`);
    if (job.state === "running") words.push(...(this.#paces.get(job.id)?.words(job.items) ?? []));
    return words.join(" · ");
  }
}
