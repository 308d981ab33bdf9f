// The playground: a kernel, its grid and its values, run on the pool as a job like any other.

import { element, write } from "./dom.js";
import { Editor } from "./editor.js";
import { JobView } from "./job.js";
import { keep } from "./memory.js";
import { KernelError, type KernelRequest, type Pool } from "./package/index.js";
import { message } from "./words.js";

const NAME = "playground.wgsl";

const EXAMPLE = `// A Julia set. Change c in the values below, and run it again.
@group(0) @binding(0) var<uniform> size: vec2u;
@group(0) @binding(1) var<uniform> c: vec2f;
@group(0) @binding(2) var<storage, read_write> image: array<u32>;

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var z = 2.4 * (vec2f(id.xy) - vec2f(size) / 2) / f32(size.y);
    var n = 0.0;
    for (; n < 500 && dot(z, z) < 256; n += 1) {
        z = vec2f(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;
    }
    let t = sqrt(max(n + 2 - log2(log2(dot(z, z) + 2)), 0) / 500);
    let colour = 0.5 - 0.5 * cos(t * vec3f(5, 8, 10));
    image[id.y * size.x + id.x] = pack4x8unorm(vec4f(colour, 1));
}
`;

function parseGrid(text: string): number[] | undefined {
  const axes = text
    .split(/[\s,x×]+/)
    .filter(Boolean)
    .map(Number);
  if (axes.length > 3 || !axes.every((axis) => Number.isInteger(axis) && axis > 0)) {
    throw new Error("the grid takes one to three whole numbers, such as 800, 600");
  }
  return axes.length > 0 ? axes : undefined;
}

/** Lines of `NAME = JSON`. It is for the pool to say whether each value suits its name. */
function parseLines<Parsed>(text: string): Record<string, Parsed> {
  const lines = text.split("\n").filter((line) => line.trim());
  const pairs = lines.map((line): [string, Parsed] => {
    const [, name = "", json = ""] = /^([^=]*)=(.*)/.exec(line) ?? [];
    try {
      return [name.trim(), JSON.parse(json)];
    } catch {
      throw new Error(`\`${line.trim()}\` is not NAME = JSON, such as size = [800, 600]`);
    }
  });
  return Object.fromEntries(pairs);
}

/** Makes the playground's form run jobs. */
export function setUpPlayground(connection: Promise<Pool>): void {
  const editor = new Editor();
  const kernel = editor.field;
  const grid = element("grid", HTMLInputElement);
  const values = element("values", HTMLTextAreaElement);
  const shapes = element("shapes", HTMLTextAreaElement);
  const fields = [kernel, grid, values, shapes];
  const form = element("experiment", HTMLFormElement);
  const [mistake, run] = [element("mistake"), element("run")];
  const view = new JobView(element("outcome"), "The result appears here.");

  function showMistake(error: unknown): void {
    if (error instanceof KernelError && error.line !== undefined) {
      write(mistake, `Line ${error.line}: ${error.reason}`);
      editor.point(error.line, error.column);
    } else {
      write(mistake, message(error));
    }
  }

  async function submit(): Promise<void> {
    const source = kernel.value;
    const request: KernelRequest = {
      kernel: { name: NAME, source },
      grid: parseGrid(grid.value),
      set: parseLines(values.value),
      shapes: parseLines(shapes.value),
    };
    const pool = await connection;
    const id = await pool.submit(request);
    const previous = view.id && pool.job(view.id);
    view.show(pool, id, "Result", (failure) => {
      // What goes wrong while a kernel runs has its place only in the message.
      const line = /playground\.wgsl:(\d+)/.exec(failure)?.[1];
      if (line && kernel.value === source) editor.mark(Number(line));
    });
    element("outcome").scrollIntoView({ block: "nearest" });
    // Nobody is waiting for it any more. If it has ended, there is nothing to cancel.
    if (previous) previous.cancel().catch(() => undefined);
  }

  function fillIn(): void {
    kernel.value = EXAMPLE;
    grid.value = "800, 600";
    values.value = "size = [800, 600]\nc = [-0.8, 0.156]";
    shapes.value = "";
    write(mistake, "");
  }

  fillIn();
  keep(...fields);
  editor.mark(undefined);
  element("example").addEventListener("click", () => {
    fillIn();
    for (const field of fields) field.dispatchEvent(new Event("input"));
  });
  form.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) form.requestSubmit();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (run.ariaDisabled === "true") return;
    run.ariaDisabled = "true";
    write(mistake, "");
    editor.mark(undefined);
    void submit()
      .catch(showMistake)
      .finally(() => (run.ariaDisabled = "false"));
  });
}
