// What `<pitchin-volunteer>` looks like and says. It uses no markup and no inline style, which a
// content security policy may forbid, and what a broker sends reaches it only as text.

import type { VolunteerState } from "./volunteer.js";

const STYLE = `
:host {
  display: block; max-width: 28rem; color-scheme: light dark;
  --accent: var(--pitchin-accent, light-dark(#1d5fd1, #8ab4ff));
  --faint: light-dark(#565d68, #a9b0bb);
  --line: light-dark(#c9ced6, #464c57);
}
:host([hidden]), [hidden], p:empty:not([role]) { display: none }
section {
  display: grid; gap: 0.7em; padding: 1.1em 1.25em; border: 1px solid var(--line);
  border-radius: 0.75em; line-height: 1.4; overflow-wrap: anywhere;
  background: light-dark(#fff, #1a1d23); color: light-dark(#16191f, #eceff4);
}
p { margin: 0 }
#title { font-size: 1.15em; font-weight: 600 }
#host, #use, #tally { font-size: 0.875em; color: var(--faint) }
label, div { display: flex; gap: 0.6em; align-items: center }
input { flex: 1; min-width: 0; min-height: 1.75em; accent-color: var(--accent) }
#percent { min-width: 4.5ch; text-align: end; font-variant-numeric: tabular-nums }
button {
  flex: 1; min-height: 2.75em; border: 1px solid var(--accent); border-radius: 0.5em;
  background: none; color: var(--accent); font: inherit; font-weight: 600; cursor: pointer;
}
[data-activity="stopped"] #start { background: var(--accent); color: light-dark(#fff, #10131a) }
button:disabled { opacity: 0.45; cursor: default }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 2px }
#status::before {
  content: ""; display: inline-block; width: 0.6em; height: 0.6em; margin-inline-end: 0.5em;
  border-radius: 50%; background: var(--line);
}
[data-activity="working"] #status::before { background: light-dark(#15803d, #4ade80) }
#status.failed::before { background: light-dark(#b91c1c, #f87171) }
`;

export type Card = ReturnType<typeof buildCard>;

function part<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  id: string,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  element.id = id;
  element.part.add(id);
  element.append(...children);
  return element;
}

/** Fills `root`, and returns the parts that change. */
export function buildCard(root: ShadowRoot) {
  const card = {
    title: part("p", "title"),
    purpose: part("p", "purpose"),
    host: part("p", "host"),
    use: part("p", "use"),
    intensity: Object.assign(part("input", "intensity"), { type: "range", min: "1", max: "100" }),
    percent: Object.assign(part("span", "percent"), { ariaHidden: "true" }),
    start: part("button", "start"),
    pause: part("button", "pause"),
    status: Object.assign(part("p", "status"), { role: "status" }),
    tally: part("p", "tally"),
  };
  const section = part("section", "card", card.title, card.purpose, card.host, card.use);
  section.append(part("label", "slider", "Intensity", card.intensity, card.percent));
  section.append(part("div", "buttons", card.start, card.pause), card.status, card.tally);
  section.setAttribute("aria-labelledby", "title");
  card.start.setAttribute("aria-describedby", "host use");

  const sheet = new CSSStyleSheet();
  sheet.replaceSync(STYLE);
  root.adoptedStyleSheets = [sheet];
  root.append(section);
  return { ...card, section };
}

/** Says what pressing Start agrees to. */
export function describeUse(
  card: Card,
  terms: { intensity: number; cores: number; gpu: boolean; memoryBytes: number },
): void {
  const { intensity, cores, gpu, memoryBytes } = terms;
  const processor = cores > 0 && `${cores} processor ${cores === 1 ? "core" : "cores"}`;
  const devices = [gpu && "your graphics card", processor].filter(Boolean).join(" and ");
  const battery = "getBattery" in navigator ? "It pauses on battery." : "It also runs on battery.";
  card.use.textContent =
    `While this page is open, it uses ${devices || "nothing"} up to ${intensity}% of the time, ` +
    `up to ${memoryBytes / 2 ** 30} GiB of memory, and your connection. ${battery}`;
  card.percent.textContent = card.intensity.ariaValueText = `${intensity}%`;
}

export function showState(card: Card, state: VolunteerState): void {
  const stopped = state.activity === "stopped";
  card.section.dataset["activity"] = state.activity;
  card.pause.hidden = stopped || state.activity === "connecting";
  card.status.classList.toggle("failed", stopped && state.reason !== undefined);
  write(card.start, stopped ? "Start" : "Stop");
  write(card.pause, state.activity === "paused" ? "Resume" : "Pause");
  write(card.status, sentence(state));
  const tally = [
    state.items > 0 && `${state.items.toLocaleString()} item${state.items > 1 ? "s" : ""} computed.`,
    ...state.unused.map(({ name, reason }) => `The ${name} is not used: ${reason}.`),
  ];
  write(card.tally, tally.filter(Boolean).join(" "));
}

/** A screen reader speaks every write to a status, even one that changes nothing. */
function write(element: HTMLElement, text: string): void {
  if (element.textContent !== text) element.textContent = text;
}

function sentence({ activity, reason, job }: VolunteerState): string {
  switch (activity) {
    case "stopped":
      return reason === undefined ? "Nothing runs until you press Start" : `Cannot work: ${reason}`;
    case "connecting":
      return "Testing this device and connecting…";
    case "working":
      return `Computing ${job}`;
    case "paused":
      return "Paused";
    case "idle":
      return `Idle: ${reason}`;
    case "reconnecting":
      return `Offline: ${reason}`;
  }
}
