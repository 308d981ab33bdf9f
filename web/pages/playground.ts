// The playground: a kernel, its grid and its values, run on the pool as a job like any other.

import { element, make, write } from "./dom.js";
import { JobView } from "./job.js";
import { keep } from "./memory.js";
import { KernelError, type KernelRequest, type Pool, type Value } from "./package/index.js";
import { sentence } from "./words.js";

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

function parseValues(text: string): Record<string, Value> {
  const lines = text.split("\n").filter((line) => line.trim());
  const pairs = lines.map((line): [string, Value] => {
    const [, name = "", json = ""] = /^([^=]*)=(.*)/.exec(line) ?? [];
    try {
      return [name.trim(), JSON.parse(json)];
    } catch {
      throw new Error(`the value \`${line.trim()}\` is not NAME = JSON, such as c = [0.3, 0.5]`);
    }
  });
  return Object.fromEntries(pairs);
}

/** Makes the playground's form run jobs. */
export function setUpPlayground(connection: Promise<Pool>): void {
  const [kernel, values] = [
    element("kernel", HTMLTextAreaElement),
    element("values", HTMLTextAreaElement),
  ];
  const [form, grid] = [element("experiment", HTMLFormElement), element("grid", HTMLInputElement)];
  const [lines, mistake, run] = [element("lines"), element("mistake"), element("run")];
  const view = new JobView(element("outcome"), "The result appears here.");

  function numberLines(wrong?: number): void {
    const numbers = kernel.value.split("\n").map((_, index) => index + 1);
    lines.replaceChildren(
      ...numbers.map((line) => make("div", line === wrong ? "wrong" : "", String(line))),
    );
    lines.scrollTop = kernel.scrollTop;
    kernel.ariaInvalid = String(wrong !== undefined);
  }

  function showMistake(error: unknown): void {
    if (!(error instanceof KernelError) || error.line === undefined)
      return write(mistake, sentence(error));
    const { line, column = 1, reason } = error;
    const all = kernel.value.split("\n");
    // A column counts characters, and the caret counts UTF-16 units.
    const before = [
      ...all.slice(0, line - 1),
      Array.from(all[line - 1] ?? "")
        .slice(0, column - 1)
        .join(""),
    ];
    const caret = before.join("\n").length;
    write(mistake, `Line ${line}: ${reason}`);
    kernel.focus();
    kernel.setSelectionRange(caret, caret);
    kernel.scrollTop = (line - 1) * lines.firstElementChild!.clientHeight - kernel.clientHeight / 2;
    numberLines(line);
  }

  async function submit(): Promise<void> {
    const request: KernelRequest = {
      kernel: { name: NAME, source: kernel.value },
      grid: parseGrid(grid.value),
      set: parseValues(values.value),
    };
    const pool = await connection;
    const [previous, id] = [view.id, await pool.submit(request)];
    view.show(pool, id, "Result");
    element("outcome").scrollIntoView({ block: "nearest" });
    // Nobody is waiting for it any more. If it has ended, there is nothing to cancel.
    if (previous && previous !== id)
      pool
        .job(previous)
        .cancel()
        .catch(() => undefined);
  }

  function fillIn(): void {
    [kernel.value, grid.value, values.value] = [
      EXAMPLE,
      "800, 600",
      "size = [800, 600]\nc = [-0.8, 0.156]",
    ];
    write(mistake, "");
  }

  fillIn();
  keep(kernel, grid, values);
  numberLines();
  kernel.addEventListener("input", () => numberLines());
  kernel.addEventListener("scroll", () => (lines.scrollTop = kernel.scrollTop));
  element("example").addEventListener("click", () => {
    fillIn();
    for (const field of [kernel, grid, values]) field.dispatchEvent(new Event("input"));
  });
  form.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) form.requestSubmit();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (run.ariaDisabled === "true") return;
    run.ariaDisabled = "true";
    write(mistake, "");
    numberLines();
    void submit()
      .catch(showMistake)
      .finally(() => (run.ariaDisabled = "false"));
  });
}
