// The volunteer page. Whatever comes from a peer reaches the document only as `textContent`.

import { allCores, memoryBytes, volunteer, type Observer, type Status } from "./volunteer.js";

function element<T extends HTMLElement>(id: string, type: new () => T): T {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return found;
}

const settings = element("settings", HTMLFieldSetElement);
const name = element("name", HTMLInputElement);
const use = element("use", HTMLSelectElement);
const cores = element("cores", HTMLInputElement);
const intensity = element("intensity", HTMLInputElement);
const toggle = element("toggle", HTMLButtonElement);
const line = element("status", HTMLElement);
const devices = element("devices", HTMLElement);
const items = element("items", HTMLDataElement);

/** Ends the work, while there is any. */
let stop: (() => void) | undefined;

function describe(status: Status): string {
  switch (status.state) {
    case "off":
      return "Nothing runs until you press Start";
    case "connecting":
      return "Testing this device and connecting…";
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
  device(device, trouble) {
    const rows = [...devices.querySelectorAll("li")];
    const row =
      rows.find(({ dataset }) => dataset["name"] === device) ??
      devices.appendChild(document.createElement("li"));
    row.dataset["name"] = device;
    row.classList.toggle("fine", trouble !== undefined);
    row.textContent = trouble === undefined ? device : `${device} (${trouble})`;
  },
  computed(count) {
    const total = Number(items.value) + count;
    items.value = String(total);
    items.textContent = total.toLocaleString();
  },
};

/** Stops any work, and offers to start if the link allows it. */
function reset(): void {
  stop?.();
  toggle.disabled = !location.hash;
  const reason = "this link has no token; copy all of it, with the part after the #";
  show(toggle.disabled ? { state: "error", reason } : { state: "off" });
}

function showSettings(): void {
  cores.disabled = use.value === "gpu";
  element("count", HTMLElement).textContent = cores.disabled
    ? "None"
    : `${cores.value} of ${navigator.hardwareConcurrency}`;
  element("percent", HTMLElement).textContent = `${intensity.value}%`;
}

element("form", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  if (stop) return reset();
  devices.replaceChildren();
  const options = {
    name: name.value,
    intensity: intensity.valueAsNumber,
    memoryBytes: memoryBytes(),
    gpu: use.value !== "cpu",
    cores: use.value === "gpu" ? 0 : cores.valueAsNumber,
  };
  stop = volunteer(options, observer);
});
settings.addEventListener("input", showSettings);
// A browser restores the form's values, with no event, when the visitor comes back to the page.
addEventListener("pageshow", showSettings);
// Pasting a link that differs only in its token does not load the page again.
addEventListener("hashchange", reset);

cores.defaultValue = cores.max = String(allCores());
element("memory", HTMLElement).textContent = `${memoryBytes() / 2 ** 30} GiB`;
showSettings();
reset();
