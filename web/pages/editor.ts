// The playground's text area, with line numbers behind it of which one can be marked.

import { element, make } from "./dom.js";

export class Editor {
  readonly field = element("kernel", HTMLTextAreaElement);
  readonly #lines = element("lines");

  constructor() {
    this.field.addEventListener("input", () => this.mark(undefined));
    this.field.addEventListener("scroll", () => (this.#lines.scrollTop = this.field.scrollTop));
  }

  /** Numbers the lines, and marks the one that is `wrong`. */
  mark(wrong: number | undefined): void {
    const numbers = this.field.value.split("\n").map((_, index) => index + 1);
    const lines = numbers.map((line) => make("div", line === wrong ? "wrong" : "", String(line)));
    this.#lines.replaceChildren(...lines);
    this.#lines.scrollTop = this.field.scrollTop;
    this.field.ariaInvalid = String(wrong !== undefined);
  }

  /** Marks a line, and puts the caret at a column of it. */
  point(line: number, column = 1): void {
    const { field } = this;
    const lines = field.value.split("\n");
    // A column counts characters, and the caret counts UTF-16 units.
    const characters = Array.from(lines[line - 1] ?? "").slice(0, column - 1);
    const caret = [...lines.slice(0, line - 1), characters.join("")].join("\n").length;
    const lineHeight = this.#lines.firstElementChild!.clientHeight;
    field.focus();
    field.setSelectionRange(caret, caret);
    field.scrollTop = (line - 1) * lineHeight - field.clientHeight / 2;
    this.mark(line);
  }
}
