// The volunteer's settings: the fields, what they add up to, and the same in words.

import { canKeepScreenOn } from "./awake.js";
import { element, write } from "./dom.js";
import { keep } from "./memory.js";
import { allCores, memoryBytes, type Settings } from "./package/index.js";
import { several, size } from "./words.js";

/** What the fields say. */
export interface Choices {
  name: string;
  keepsScreenOn: boolean;
  settings: Settings;
}

const input = (id: string): HTMLInputElement => element(id, HTMLInputElement);
const select = (id: string): HTMLSelectElement => element(id, HTMLSelectElement);

/** Reads the fields. */
export function choices(): Choices {
  const [use, from, until] = [select("use").value, input("from").value, input("until").value];
  return {
    name: input("name").value.trim() || input("name").placeholder,
    keepsScreenOn: input("screen").checked,
    settings: {
      intensity: input("intensity").valueAsNumber,
      gpu: use !== "cpu",
      cores: use === "gpu" ? 0 : input("cores").valueAsNumber,
      memoryBytes: Number(select("memory").value),
      hours: from && until && from !== until ? `${from}-${until}` : undefined,
      onBattery: input("battery").checked ? "work" : "pause",
    },
  };
}

function batteryRule({ onBattery }: Settings): string {
  if (onBattery === "work") return "It works on battery too.";
  return "getBattery" in navigator
    ? "It pauses while this device is on battery."
    : "This browser does not say when it is on battery, so plug in.";
}

function describe(): void {
  const { settings } = choices();
  const { intensity, gpu, cores = 0, hours } = settings;
  const processors = [gpu && "The GPU", cores > 0 && several(cores, "CPU core")].filter(Boolean);
  const duty = intensity === 100 ? "flat out" : `busy ${intensity}% of the time`;
  const when = hours ? `, from ${hours.replace("-", " until ")}` : "";
  write(element("term-processors"), `${processors.join(" and ")}, ${duty}${when}.`);
  write(element("term-memory"), `Up to ${size(settings.memoryBytes ?? 0)}.`);
  write(element("term-battery"), batteryRule(settings));
  write(element("percent"), duty);
  write(element("count"), cores > 0 ? `${cores} of ${allCores()}` : "none");
  input("intensity").ariaValueText = `${intensity}%`;
  input("cores").disabled = cores === 0;
}

/** Fills in the fields as they were left, and calls `changed` whenever one is. */
export function setUpSettings(changed: () => void): void {
  const [memory, most] = [select("memory"), memoryBytes()];
  memory.append(
    ...[most, most / 2, most / 4].map((bytes) => new Option(size(bytes), String(bytes))),
  );
  input("cores").defaultValue = input("cores").max = String(allCores());
  input("screen").parentElement!.hidden = !canKeepScreenOn;
  // A phone stops working when its screen goes off, and a desktop does not.
  input("screen").checked = matchMedia("(pointer: coarse)").matches;

  const ids = ["intensity", "name", "cores", "from", "until", "battery", "screen"];
  const fields = [...ids.map(input), select("use"), memory];
  keep(...fields);
  memory.selectedIndex = Math.max(memory.selectedIndex, 0);
  for (const field of fields) {
    field.addEventListener("input", describe);
    // Most changes open the devices again, so only the intensity applies in the midst of a drag.
    field.addEventListener(field.id === "intensity" ? "input" : "change", changed);
  }
  describe();
}
