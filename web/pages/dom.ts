// Finds, makes and changes elements. Text only ever becomes a text node, so a stranger's stays text.

/** The element with this id, which must be of this type. */
export function element<T extends HTMLElement>(id: string, type: new () => T): T;
export function element(id: string): HTMLElement;
export function element(id: string, type = HTMLElement): HTMLElement {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return found;
}

/** Moves the contents of one of the page's templates to the end of `parent`. */
export function mount(template: string, parent: Element = document.body): void {
  parent.append(element(template, HTMLTemplateElement).content);
}

/** A new element. */
export function make<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className = "",
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** A new button. */
export function button(label: string, press: () => void): HTMLButtonElement {
  const made = make("button", "", label);
  made.type = "button";
  made.addEventListener("click", press);
  return made;
}

/** Sets text only if it differs: any write drops a selection, and a screen reader speaks it. */
export function write(target: HTMLElement, text: string, state?: string): void {
  if (state !== undefined && target.dataset["state"] !== state) target.dataset["state"] = state;
  if (target.textContent !== text) target.textContent = text;
}

/** Makes a list show these lines. */
export function writeList(list: HTMLElement, lines: readonly string[], className = ""): void {
  while (list.children.length > lines.length) list.lastElementChild?.remove();
  for (const [index, line] of lines.entries()) {
    const item = list.children[index];
    if (item instanceof HTMLElement) write(item, line);
    else list.append(make("li", className, line));
  }
}
