// The volunteer page. Whatever comes from a peer reaches the document only as `textContent`.

import { memoryBytes, obstacle, volunteer, type Observer, type Status } from "./volunteer.js";

function element<T extends HTMLElement>(id: string, type: new () => T): T {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return found;
}

const settings = element("settings", HTMLFieldSetElement);
const name = element("name", HTMLInputElement);
const intensity = element("intensity", HTMLInputElement);
const toggle = element("toggle", HTMLButtonElement);
const line = element("status", HTMLElement);
const items = element("items", HTMLDataElement);

/** Ends the work, while there is any. */
let stop: (() => void) | undefined;

function describe(status: Status): string {
  switch (status.state) {
    case "off":
      return "Nothing runs until you press Start";
    case "connecting":
      return "Testing your GPU and connecting…";
    case "waiting":
      return "Connected, and waiting for work";
    case "working":
      return `Computing ${status.kernel}`;
    case "reconnecting":
      return `Reconnecting: ${status.reason}`;
    case "error":
      return `Cannot work: ${status.reason}`;
  }
}

function show(status: Status): void {
  const running = status.state !== "off" && status.state !== "error";
  if (!running) stop = undefined;
  const text = describe(status);
  // A screen reader speaks every write to the line, even one that changes nothing.
  if (line.textContent === text) return;
  line.textContent = text;
  line.dataset["state"] = status.state;
  settings.disabled = running;
  toggle.textContent = running ? "Stop" : "Start";
  // On a small phone, the answer to Start would be below the fold.
  if (status.state === "connecting" || status.state === "error") {
    line.parentElement?.scrollIntoView({ block: "nearest" });
  }
}

const observer: Observer = {
  status: show,
  device(description) {
    element("device", HTMLElement).textContent = description;
  },
  computed(count) {
    const total = Number(items.value) + count;
    items.value = String(total);
    items.textContent = total.toLocaleString();
  },
};

/** Stops any work, and offers to start unless something stands in the way. */
function reset(): void {
  stop?.();
  const reason = obstacle();
  toggle.disabled = reason !== undefined;
  show(reason === undefined ? { state: "off" } : { state: "error", reason });
}

function showIntensity(): void {
  element("percent", HTMLElement).textContent = `${intensity.value}%`;
}

element("form", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  if (stop) return reset();
  const options = { name: name.value, intensity: intensity.valueAsNumber };
  stop = volunteer({ ...options, memoryBytes: memoryBytes() }, observer);
});
intensity.addEventListener("input", showIntensity);
// A browser restores the form's values, with no event, when the visitor comes back to the page.
addEventListener("pageshow", showIntensity);
// Pasting a link that differs only in its token does not load the page again.
addEventListener("hashchange", reset);

element("memory", HTMLElement).textContent = `${memoryBytes() / 2 ** 30} GiB of`;
reset();
