// The volunteer's view: the terms, Start, and then how the work goes.

import { keepScreenOn } from "./awake.js";
import { element, make, mount, write } from "./dom.js";
import { contribute, preload } from "./package/index.js";
import type { Activity, IdleCause, Volunteer, VolunteerState } from "./package/index.js";
import { choices, setUpSettings } from "./settings.js";
import { Tally } from "./tally.js";
import { message, sentence, speed } from "./words.js";

/** A state is spoken only when it has lasted this long, so that short jobs cause no chatter. */
const SETTLE_MS = 1500;

const IDLE: Partial<Record<IdleCause, string>> = {
  "no-work": "Ready",
  battery: "Resting",
  hours: "Resting",
};

/** Puts the view in `parent`. Nothing is computed until the visitor presses Start. */
export function showLending(link: string, parent: Element): void {
  mount("lend-view", parent);
  element("certificate").hidden = !new URL(link).hash.includes(".");
  new Lending(link).listen();
  // If this fails, Start tries again and says why.
  preload().catch(() => undefined);
}

class Lending {
  readonly #link: string;
  readonly #tally = new Tally();
  readonly #title = document.title;
  /** From Start until the work has ended. */
  #run: AbortController | undefined;
  #volunteer: Volunteer | undefined;
  #isPaused = false;
  #cause: IdleCause | undefined;
  /** The last fault of each device that has had one. */
  readonly #faults = new Map<string, string>();
  #listed = "";
  #speech: { text: string; timer: ReturnType<typeof setTimeout> } | undefined;

  constructor(link: string) {
    this.#link = link;
  }

  listen(): void {
    setUpSettings(() => this.#apply());
    element("controls").addEventListener("submit", (event) => {
      event.preventDefault();
      if (this.#run) this.#pause(!this.#isPaused);
      else void this.#work();
    });
    element("stop").addEventListener("click", () => this.#run?.abort());
    element("anyway").addEventListener("click", () => {
      element("battery").click();
      element("toggle").focus();
    });
  }

  async #work(): Promise<void> {
    const { signal } = (this.#run = new AbortController());
    const { name, settings } = choices();
    this.#isPaused = false;
    this.#faults.clear();
    element("terms").hidden = true;
    element("work").hidden = false;
    this.#tally.begin();
    this.#show({ activity: "connecting" });
    element("status").scrollIntoView({ block: "nearest" });
    let failure: string | undefined;
    try {
      const volunteer = await contribute(this.#link, { ...settings, name, signal });
      this.#volunteer = volunteer;
      volunteer.on("computed", ({ items }) => this.#tally.computed(items));
      volunteer.on("accepted", ({ items }) => this.#tally.accepted(items));
      volunteer.on("idle", ({ cause }) => (this.#cause = cause));
      volunteer.on("device-failed", (fault) => {
        this.#faults.set(fault.name, fault.reason);
        this.#showDevices(volunteer.state);
      });
      volunteer.on("change", (state) => {
        if (state.activity !== "stopped") this.#show(state);
        this.#showDevices(state);
      });
      // The visitor may have been quicker than the download.
      if (this.#isPaused) volunteer.pause();
      if (JSON.stringify(choices().settings) !== JSON.stringify(settings)) this.#apply();
      await volunteer.ended;
    } catch (error) {
      if (!signal.aborted) failure = message(error);
    }
    this.#run = this.#volunteer = undefined;
    this.#show({ activity: failure ? "error" : "stopped", reason: failure });
  }

  #pause(isPaused: boolean): void {
    this.#isPaused = isPaused;
    this.#volunteer?.[isPaused ? "pause" : "resume"]();
    this.#showControls();
  }

  #apply(): void {
    this.#showControls();
    write(element("refusal"), "");
    this.#volunteer?.set(choices().settings).catch((error: unknown) => {
      write(element("refusal"), `The settings were not changed. ${sentence(error)}`);
    });
  }

  #showControls(): void {
    const [isRunning, toggle, stop] = [this.#run !== undefined, element("toggle"), element("stop")];
    if (!isRunning && document.activeElement === stop) toggle.focus();
    write(toggle, isRunning ? (this.#isPaused ? "Resume" : "Pause") : "Start");
    toggle.classList.toggle("primary", !isRunning || this.#isPaused);
    stop.hidden = !isRunning;
    element("name", HTMLInputElement).disabled = isRunning;
    keepScreenOn(isRunning && !this.#isPaused && choices().keepsScreenOn);
  }

  #show(state: {
    activity: Activity | "error";
    job?: string | undefined;
    reason?: string | undefined;
  }): void {
    const { activity, job, reason } = state;
    const words: Record<typeof activity, [headline: string, detail: string]> = {
      connecting: ["Getting ready", "Testing this device, and connecting."],
      working: ["Working", `On ${job}`],
      idle: [(this.#cause && IDLE[this.#cause]) ?? "Idle", sentence(reason ?? "")],
      paused: ["Paused", "Nothing runs until you press Resume."],
      reconnecting: ["Reconnecting", sentence(reason ?? "")],
      stopped: ["Stopped", "Thank you for pitching in."],
      error: ["Cannot work", sentence(reason ?? "")],
    };
    const [headline, detail] = words[activity];
    const [status, line] = [element("status"), element("reason")];
    if (status.textContent === headline && line.textContent === detail) return;
    write(status, headline, activity);
    write(line, detail);
    element("anyway").hidden = activity !== "idle" || this.#cause !== "battery";
    document.title = `${headline} · ${this.#title}`;
    this.#showControls();
    this.#speak(activity === "working" ? headline : `${headline}. ${detail}`);
  }

  #speak(text: string): void {
    if (text === this.#speech?.text) return;
    clearTimeout(this.#speech?.timer);
    this.#speech = { text, timer: setTimeout(() => write(element("spoken"), text), SETTLE_MS) };
  }

  #showDevices({ devices, unused }: VolunteerState): void {
    const lines = [
      ...devices.map(({ name, opsPerSecond }) => {
        const fault = this.#faults.get(name);
        return [name, fault ? `Its last fault: ${fault}` : speed(opsPerSecond)];
      }),
      ...unused.map(({ name, reason }) => [`${name} not used`, sentence(reason)]),
    ];
    if (this.#listed === (this.#listed = JSON.stringify(lines))) return;
    const items = lines.map(([name = "", note = ""]) =>
      make("li", "", make("b", "", name), " ", make("span", "fine", note)),
    );
    element("devices").replaceChildren(...items);
  }
}
