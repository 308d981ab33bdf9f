// What the pages remember between visits. A browser that blocks site data remembers nothing.

/** Several pools may share an origin, each under its own path. */
function key(name: string): string {
  return `pitchin ${location.pathname} ${name}`;
}

/** The text that was remembered under a name. */
export function recall(name: string): string | undefined {
  try {
    return localStorage.getItem(key(name)) ?? undefined;
  } catch {
    return undefined;
  }
}

/** Remembers text under a name. */
export function remember(name: string, text: string): void {
  try {
    localStorage.setItem(key(name), text);
  } catch {
    // The page works all the same.
  }
}

/** Gives each field the value that it was left with, and remembers its changes. */
export function keep(
  ...fields: (HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement)[]
): void {
  for (const field of fields) {
    const box = field instanceof HTMLInputElement && field.type === "checkbox" ? field : undefined;
    const kept = recall(field.id);
    if (kept !== undefined && box) box.checked = kept === "true";
    else if (kept !== undefined) field.value = kept;
    field.addEventListener("input", () => remember(field.id, String(box?.checked ?? field.value)));
  }
}
