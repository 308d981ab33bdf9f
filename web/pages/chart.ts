// A chart of items a second over the last few minutes.

import { make, write } from "./dom.js";
import { roughly, several } from "./words.js";

/** Results come in bursts, a task at a time, so a point is the mean of enough seconds for a few. */
function smoothing(seconds: readonly number[]): number {
  const bursts = seconds.flatMap((items, second) => (items > 0 ? second : [])).slice(-10);
  const gaps = bursts.slice(1).map((second, index) => second - bursts[index]!);
  const usual = gaps.toSorted((a, b) => a - b)[gaps.length >> 1] ?? 1;
  return Math.min(2 + 3 * usual, 30);
}

function path(className: string, shape = ""): SVGPathElement {
  const made = document.createElementNS("http://www.w3.org/2000/svg", "path");
  made.setAttribute("class", className);
  made.setAttribute("d", shape);
  return made;
}

/** The least round number that is at least `peak`. */
function ceiling(peak: number): number {
  const power = 10 ** Math.floor(Math.log10(peak || 1));
  return power * ([1, 1.5, 2, 3, 4, 6, 8].find((step) => step * power >= peak) ?? 10);
}

/**
 * Puts a chart in `figure`. The function that it returns draws the items of each second, oldest
 * first, and gives the rate at their end.
 */
export function chart(
  figure: HTMLElement,
  minutes: number,
): (seconds: readonly number[]) => number {
  const [area, curve] = [path("area"), path("curve")];
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  svg.setAttribute("viewBox", "0 0 100 100");
  svg.setAttribute("preserveAspectRatio", "none");
  svg.append(path("rules", "M0 0H100M0 50H100M0 100H100"), area, curve);
  const [top, span] = [make("span"), several(minutes, "minute")];
  figure.append(top, svg, make("span", "", `${span} ago`), make("span", "", "now"));
  figure.className = "chart";
  figure.role = "img";

  return (seconds) => {
    const width = smoothing(seconds);
    const rates = seconds.map((_, index) => {
      const recent = seconds.slice(Math.max(index + 1 - width, 0), index + 1);
      return recent.reduce((sum, items) => sum + items) / recent.length;
    });
    const peak = Math.max(0, ...rates);
    const [most, step] = [ceiling(peak), 100 / (60 * minutes - 1)];
    const left = 100 - (rates.length - 1) * step;
    const points = rates.map(
      (rate, index) => `${left + index * step} ${100 - (100 * rate) / most}`,
    );
    curve.setAttribute("d", points.length > 0 ? `M${points.join("L")}` : "");
    area.setAttribute("d", `M${[`${left} 100`, ...points].join("L")}V100Z`);
    write(top, peak > 0 ? `${roughly(most)} a second` : "Nothing computed");
    figure.ariaLabel = `Items a second over the last ${span}: at most ${roughly(peak)}`;
    return rates.at(-1) ?? 0;
  };
}
