// Shows one of a job's outputs as it arrives: a picture, its first numbers, or a program's text.

import { make, write } from "./dom.js";
import type { Data, Description, Job, Output, Pool, ProgramJob } from "./package/index.js";
import { Picture } from "./picture.js";

/** A preview is downloaded unasked, so its output has at most this many numbers. */
const MOST_NUMBERS = { picture: 1 << 24, text: 1 << 18 };
const NUMBERS_SHOWN = 200;
const CHARACTERS_SHOWN = 2000;

export interface Preview {
  element: HTMLElement;
  /** Detaching it ends the download. */
  job: Job | ProgramJob;
  filled: Promise<void>;
}

function length({ shape }: Output): number {
  return shape.reduce((all, axis) => all * axis, 1);
}

function digits(data: Data): string[] {
  if (data instanceof Float32Array)
    return Array.from(data, (it) => String(Number(it.toPrecision(7))));
  return Array.from<number | bigint, string>(data, String);
}

async function draw(job: Job, picture: Picture, width: number): Promise<void> {
  for await (const { offset, data } of job) {
    if (data instanceof Uint32Array || data instanceof Float32Array)
      picture.add(offset * width, data);
  }
}

async function list(job: Job, name: string, element: HTMLElement): Promise<void> {
  let numbers: string[] = [];
  for await (const part of job) {
    if (part.name !== name) continue;
    if (part.offset === 0) numbers = [];
    numbers.push(...digits(part.data.subarray(0, NUMBERS_SHOWN + 1 - numbers.length)));
    const more = numbers.length > NUMBERS_SHOWN ? ", …" : "";
    write(element, `${name} = ${numbers.slice(0, NUMBERS_SHOWN).join(", ")}${more}`);
  }
}

async function print(job: ProgramJob, element: HTMLElement): Promise<void> {
  let text = "";
  for await (const { item, stdout } of job) {
    text += new TextDecoder().decode(stdout.subarray(0, 4 * CHARACTERS_SHOWN));
    const isFull = text.length > CHARACTERS_SHOWN || item > CHARACTERS_SHOWN;
    write(element, isFull && text ? `${text.slice(0, CHARACTERS_SHOWN)}…` : text);
    if (isFull) return job.detach();
  }
}

/** Begins a preview of the job, if it has an output that is small enough. */
export function preview(pool: Pool, id: string, description: Description): Preview | undefined {
  const element = make("pre");
  if (description.kind === "program") {
    const job = pool.job<ProgramJob>(id);
    return { element, job, filled: print(job, element) };
  }
  // A member in front of a buffer's array has no formats, and cannot be asked for alone.
  const outputs = description.outputs.filter(({ formats }) => formats.length > 0);
  const image = outputs.find(
    (it) => it.formats.includes("png") && length(it) <= MOST_NUMBERS.picture,
  );
  const output = image ?? outputs.find((it) => length(it) <= MOST_NUMBERS.text);
  if (!output) return undefined;
  const job = pool.job(id, { outputs: [output.name] });
  if (!image) return { element, job, filled: list(job, output.name, element) };
  const [height = 1, width = 1] = image.shape;
  const picture = new Picture(image.name, width, height);
  return { element: picture.element, job, filled: draw(job, picture, width) };
}
