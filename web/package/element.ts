// Importing this defines `<pitchin-volunteer link="...">`, which lets a site's visitors pitch in.
// Nothing is loaded or computed until one of them presses Start.

import { about } from "./about.js";
import { buildCard, describeUse, showState, type Card } from "./card.js";
import { contribute } from "./contribute.js";
import { allCores, memoryBytes } from "./defaults.js";
import { splitLink } from "./link.js";
import { messageOf } from "./platform.js";
import type { Volunteer, VolunteerState } from "./volunteer.js";

declare global {
  interface HTMLElementTagNameMap {
    "pitchin-volunteer": VolunteerElement;
  }
}

const OFF: VolunteerState = {
  activity: "stopped",
  reason: undefined,
  job: undefined,
  devices: [],
  unused: [],
  items: 0,
  accepted: 0,
};

// A server that renders the page imports this too, and has no DOM.
const Base: typeof HTMLElement = globalThis.HTMLElement ?? Object;

/** It fires `change` when `state` does. There is no way to start it from a script. */
export class VolunteerElement extends Base {
  static readonly observedAttributes = ["link", "name", "intensity", "cores", "gpu"];

  readonly #card: Card = buildCard(this.attachShadow({ mode: "open" }));
  /** Aborts when what the visitor was offered no longer holds. */
  #offer: AbortController | undefined;
  /** Aborts to stop the work, and exists while there is any. */
  #work: AbortController | undefined;
  #volunteer: Volunteer | undefined;
  #state = OFF;

  constructor() {
    super();
    const { start, pause, intensity } = this.#card;
    start.addEventListener("click", ({ isTrusted }) => {
      if (this.#work) this.stop();
      else if (isTrusted) void this.#start();
    });
    pause.addEventListener("click", ({ isTrusted }) => {
      if (this.#state.activity !== "paused") this.#volunteer?.pause();
      else if (isTrusted) this.#volunteer?.resume();
    });
    intensity.addEventListener("input", () => {
      this.#showUse();
      void this.#volunteer?.set({ intensity: intensity.valueAsNumber });
    });
  }

  get state(): VolunteerState {
    return this.#state;
  }

  /** Ends any work. Only the visitor can start it again. */
  stop(): void {
    if (!this.#work) return;
    this.#work.abort();
    this.#work = this.#volunteer = undefined;
    this.#show({ ...OFF, items: this.#state.items, accepted: this.#state.accepted });
  }

  connectedCallback(): void {
    void this.#makeOffer();
  }

  disconnectedCallback(): void {
    this.stop();
    this.#offer?.abort();
    this.#offer = undefined;
  }

  /** Consent was for the old terms, so new ones stop the work and ask again. */
  attributeChangedCallback(_: string, before: string | null, now: string | null): void {
    if (this.#offer && before !== now) void this.#makeOffer();
  }

  async #makeOffer(): Promise<void> {
    this.disconnectedCallback();
    const { signal } = (this.#offer = new AbortController());
    const { title, purpose, host, start, intensity } = this.#card;
    intensity.value = this.getAttribute("intensity") ?? "50";
    title.textContent = "Lend this device";
    purpose.textContent = host.textContent = "";
    start.disabled = true;
    this.#showUse();
    this.#show(OFF);
    const link = this.getAttribute("link");
    try {
      if (link === null) throw new Error("the element needs an invite link, as its `link`");
      const pool = await about(link, { signal });
      if (pool.grant !== "volunteer") {
        throw new Error("this link grants more than volunteering; a page must hold an invite link");
      }
      title.textContent = `Lend this device to ${pool.name}`;
      purpose.textContent = pool.about;
      host.textContent = `The work comes from ${new URL(splitLink(link).url).host}.`;
      start.disabled = false;
    } catch (error) {
      if (!signal.aborted) this.#show({ ...OFF, reason: messageOf(error) });
    }
  }

  #terms(): { intensity: number; cores: number; gpu: boolean; memoryBytes: number } {
    const cores = Number.parseInt(this.getAttribute("cores") ?? "", 10);
    return {
      intensity: this.#card.intensity.valueAsNumber,
      cores: cores >= 0 ? Math.min(cores, allCores()) : allCores(),
      gpu: this.getAttribute("gpu") !== "false",
      memoryBytes: memoryBytes(),
    };
  }

  async #start(): Promise<void> {
    const work = (this.#work = new AbortController());
    const { signal } = work;
    const name = this.getAttribute("name");
    const options = { ...this.#terms(), ...(name ? { name } : {}), signal };
    this.#show({ ...OFF, activity: "connecting" });
    try {
      const volunteer = await contribute(this.getAttribute("link") ?? "", options);
      this.#volunteer = volunteer;
      volunteer.on("change", (state) => signal.aborted || this.#show(state));
      // The slider may have moved while the module was loading.
      await Promise.all([volunteer.set(this.#terms()), volunteer.ended]);
    } catch (error) {
      if (signal.aborted) return;
      work.abort();
      this.#work = this.#volunteer = undefined;
      this.#show({ ...this.#state, activity: "stopped", reason: messageOf(error) });
    }
  }

  #showUse(): void {
    describeUse(this.#card, this.#terms());
  }

  #show(state: VolunteerState): void {
    const changed = state !== this.#state;
    this.#state = state;
    showState(this.#card, state);
    if (changed) this.dispatchEvent(new Event("change", { bubbles: true }));
  }
}

// A page may load two copies, such as a bundled one and a broker's.
if ("customElements" in globalThis && !customElements.get("pitchin-volunteer")) {
  customElements.define("pitchin-volunteer", VolunteerElement);
}
