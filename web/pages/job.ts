// One job in full: its progress, why it waits, a preview of an output, downloads and Cancel.

import { button, make, write, writeList } from "./dom.js";
import { Pace } from "./pace.js";
import type { Description, Format, Job, Pool, Progress } from "./package/index.js";
import { persist } from "./persist.js";
import { preview, type Preview } from "./preview.js";
import { capital, count, message, several } from "./words.js";

const REASONS_SHOWN = 5;
const FORMATS: Format[] = ["png", "npy", "json", "bin"];

function save(bytes: Uint8Array<ArrayBuffer>, download: string): void {
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(make("a"), { href, download }).click();
  // A browser may ask where to save it before it reads it.
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A place that shows one job at a time. */
export class JobView {
  readonly #parent: HTMLElement;
  #sheet: Sheet | undefined;

  constructor(parent: HTMLElement, placeholder: string) {
    this.#parent = parent;
    parent.append(make("p", "empty", placeholder));
  }

  get id(): string | undefined {
    return this.#sheet?.id;
  }

  /** `failed` hears of any error that is shown. */
  show(pool: Pool, id: string, name: string, failed?: (message: string) => void): void {
    this.#sheet?.close();
    this.#sheet = new Sheet(pool, id, failed);
    this.#parent.replaceChildren(...this.#sheet.open(name));
  }
}

class Sheet {
  readonly id: string;
  readonly #pool: Pool;
  readonly #failed: ((message: string) => void) | undefined;
  readonly #pace = new Pace();
  readonly #state = make("b", "lamp");
  readonly #summary = make("span", "fine");
  readonly #bar = make("progress");
  readonly #reasons = make("ul");
  readonly #fault = make("p", "fault");
  readonly #outputs = make("div", "outputs");
  readonly #credits = make("p", "fine");
  readonly #cancel = button("Cancel", () => this.#confirm());
  /** Tells of the progress, and downloads nothing. */
  readonly #job: Job;
  #preview: Preview | undefined;
  #isClosed = false;

  constructor(pool: Pool, id: string, failed: ((message: string) => void) | undefined) {
    this.#failed = failed;
    this.#pool = pool;
    this.id = id;
    this.#job = pool.job(id, { outputs: [] });
  }

  /** Begins to follow the job, and returns the elements that show it. */
  open(name: string): HTMLElement[] {
    const title = make("h2", "", name);
    title.tabIndex = -1;
    this.#bar.ariaLabel = "Progress";
    this.#bar.value = 0;
    this.#fault.role = "alert";
    this.#cancel.hidden = true;
    this.#cancel.addEventListener("blur", () => write(this.#cancel, "Cancel"));
    this.#follow().catch((error: unknown) => {
      if (this.#job.progress.state !== "cancelled") this.#fail(error);
    });
    const heading = make("div", "heading", title, this.#cancel);
    const standing = make("div", "standing", this.#state, this.#summary);
    return [heading, standing, this.#bar, this.#reasons, this.#fault, this.#outputs, this.#credits];
  }

  close(): void {
    this.#isClosed = true;
    this.#job.detach();
    this.#preview?.job.detach();
  }

  #fail(error: unknown): void {
    write(this.#fault, message(error));
    this.#failed?.(message(error));
  }

  async #follow(): Promise<void> {
    const job = this.#job;
    job.on("progress", () => this.#show(job.progress, job.notices));
    job.on("notice", () => this.#show(job.progress, job.notices));
    const description = await persist(() => this.#pool.job(this.id).describe());
    if (this.#isClosed) return;
    this.#preview = preview(this.#pool, this.id, description);
    this.#outputs.append(this.#preview?.element ?? "", ...this.#downloads(description));
    await Promise.all([job.result, this.#preview?.filled]);
  }

  #show(progress: Progress, notices: readonly string[]): void {
    const { state, items, done, devices, workers } = progress;
    const words = [
      state === "done" ? several(done, "item") : `${count(done)} of ${several(items, "item")}`,
    ];
    if (state === "running")
      words.push(several(devices, "device"), ...this.#pace.note(done).words(items));
    write(this.#state, capital(state), state);
    write(this.#summary, words.join(" · "));
    this.#bar.dataset["state"] = state;
    this.#bar.value = done / (items || 1);
    this.#bar.hidden = state === "done";

    const alone = state === "waiting" && progress.reasons.length === 0;
    const reasons = alone
      ? ["no device is connected; invite some, or lend this one"]
      : progress.reasons;
    const more =
      reasons.length > REASONS_SHOWN ? [`and ${count(reasons.length - REASONS_SHOWN)} more`] : [];
    writeList(this.#reasons, [...reasons.slice(0, REASONS_SHOWN), ...more, ...notices], "notice");

    const names = [...new Set(workers.map(({ name }) => name))];
    const others = names.length > 4 ? ` and ${several(names.length - 4, "other")}` : "";
    write(
      this.#credits,
      names.length > 0 ? `Computed by ${names.slice(0, 4).join(", ")}${others}.` : "",
    );

    const isOver = state === "done" || state === "failed" || state === "cancelled";
    if (isOver && document.activeElement === this.#cancel)
      this.#cancel.parentElement?.querySelector("h2")?.focus();
    this.#cancel.hidden = isOver;
    for (const each of this.#outputs.querySelectorAll("button")) each.disabled = state !== "done";
  }

  /** The first press only asks, since a job cannot be taken up again. */
  #confirm(): void {
    if (this.#cancel.textContent === "Cancel") return write(this.#cancel, "Really cancel");
    this.#pool
      .job(this.id)
      .cancel()
      .catch((error: unknown) => this.#fail(error));
  }

  #downloads({ kind, outputs }: Description): HTMLElement[] {
    const row = (name: string, detail: string, formats: Format[]): HTMLElement => {
      const buttons = formats.map((format) => {
        const made = button(`.${format}`, () => void this.#download(made, name, format));
        const disabled = this.#job.progress.state !== "done";
        return Object.assign(made, { ariaLabel: `Download ${name}.${format}`, disabled });
      });
      const label = make("span", "", make("b", "", name), " ", make("span", "fine", detail));
      return make("div", "output", label, make("div", "buttons", ...buttons));
    };
    if (kind === "program") return [row("stdout", "of every run", ["bin"])];
    return outputs.map(({ name, scalar, shape, formats }) => {
      return row(
        name,
        [scalar, shape.join(" × ")].filter(Boolean).join(", "),
        FORMATS.filter((it) => formats.includes(it)),
      );
    });
  }

  async #download(pressed: HTMLElement, name: string, format: Format): Promise<void> {
    if (pressed.ariaDisabled === "true") return;
    pressed.ariaDisabled = "true";
    write(this.#fault, "");
    const job = this.#pool.job(this.id, { outputs: [name] });
    try {
      save(await job.file(name, format), `${name}.${format}`);
    } catch (error) {
      this.#fail(error);
    }
    job.detach();
    pressed.ariaDisabled = "false";
  }
}
