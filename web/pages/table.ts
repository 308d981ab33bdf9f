// A table that shows one page of a long list, with a filter. Rows are changed in place, so the
// focus and any selection outlive an update.

import { button, make, write } from "./dom.js";
import { count } from "./words.js";

/** A row's element, and how it shows a newer version of its entry. */
export interface Row<Entry> {
  element: HTMLTableRowElement;
  show(entry: Entry): void;
}

/** What a table holds. */
export interface Layout<Entry> {
  title: string;
  /** Each column's heading, and the classes of its cells. */
  columns: [heading: string, className: string][];
  pageRows: number;
  /** What to say when there are no entries. */
  empty: string;
  /** Tells the rows of a page apart, and keeps each with its entry. */
  key(entry: Entry, index: number): string;
  /** The text that the filter searches. */
  words(entry: Entry): string;
  row(entry: Entry): Row<Entry>;
}

/** Puts a table in `parent`, and returns the function that gives it its entries. */
export function table<Entry>(
  parent: HTMLElement,
  layout: Layout<Entry>,
): (entries: readonly Entry[]) => void {
  const { title, columns, pageRows } = layout;
  let [entries, page, rows] = [[] as readonly Entry[], 0, new Map<string, Row<Entry>>()];

  const filter = make("input");
  Object.assign(filter, { type: "search", placeholder: "Filter" });
  filter.ariaLabel = `Filter ${title.toLowerCase()}`;
  filter.addEventListener("input", () => turnTo(0));
  const head = make("tr", "", ...columns.map(([heading, classes]) => make("th", classes, heading)));
  const [body, empty, range] = [make("tbody"), make("p", "empty"), make("span", "fine")];
  const grid = make("table", "", make("thead", "", head), body);
  const previous = button("Previous", () => turnTo(page - 1));
  const next = button("Next", () => turnTo(page + 1));
  const pager = make("div", "pager", range, previous, next);
  parent.append(make("div", "heading", make("h2", "", title), filter), grid, empty, pager);
  filter.hidden = grid.hidden = pager.hidden = true;

  function rowFor(entry: Entry): Row<Entry> {
    const row = layout.row(entry);
    for (const [index, [, classes]] of columns.entries())
      row.element.cells[index]!.className = classes;
    return row;
  }

  function turnTo(wanted: number): void {
    const sought = filter.value.trim().toLowerCase();
    const found = entries.filter(
      (it) => !sought || layout.words(it).toLowerCase().includes(sought),
    );
    const last = Math.max(Math.ceil(found.length / pageRows) - 1, 0);
    page = Math.max(Math.min(wanted, last), 0);
    const first = page * pageRows;
    const shown = new Map(
      found.slice(first, first + pageRows).map((it, at) => [layout.key(it, at), it]),
    );

    for (const [key, row] of rows) if (!shown.has(key)) row.element.remove();
    rows = new Map(
      [...shown].map(([key, entry], index) => {
        const row = rows.get(key) ?? rowFor(entry);
        row.show(entry);
        const there = body.rows[index] ?? null;
        if (there !== row.element) body.insertBefore(row.element, there);
        return [key, row];
      }),
    );

    grid.hidden = found.length === 0;
    pager.hidden = last === 0;
    filter.hidden = !sought && entries.length <= pageRows;
    write(empty, found.length > 0 ? "" : sought ? "Nothing matches the filter." : layout.empty);
    write(range, `${count(first + 1)}–${count(first + shown.size)} of ${count(found.length)}`);
    // A button that is really disabled would lose the focus.
    previous.ariaDisabled = String(page === 0);
    next.ariaDisabled = String(page === last);
  }

  return (all) => {
    entries = all;
    turnTo(page);
  };
}
