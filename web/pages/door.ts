// The view for a visitor whose link opens nothing: why not, and the form for a join code.

import { element, mount, write } from "./dom.js";
import { sentence } from "./words.js";

/** The part after the `#` of the invite link that a join code stands for. */
export async function redeem(code: string): Promise<string> {
  // A header holds only Latin-1, and a phone may turn the hyphen into a dash.
  const headers = { "pitchin-code": code.replaceAll(/[^a-z\d]/gi, "") };
  const response = await fetch("join", { method: "POST", headers }).catch(() => {
    throw new Error("the pool does not answer; check your connection and try again");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.text();
}

/** Shows the form, under an explanation if the visitor came with a link. */
export function showDoor(refusal?: { heading: string; explanation: string }): void {
  mount("door-view");
  const [code, fault] = [element("code", HTMLInputElement), element("code-fault")];
  if (refusal) {
    write(element("heading"), refusal.heading);
    write(element("explanation"), refusal.explanation);
    write(element("code-hint"), "If you have a join code, you can lend this device with that.");
  } else {
    code.focus();
  }
  element("join").addEventListener("submit", (event) => {
    event.preventDefault();
    write(fault, "");
    redeem(code.value).then(
      (fragment) => location.replace(`#${fragment}`),
      (error: unknown) => {
        write(fault, sentence(error));
        code.focus();
        code.select();
      },
    );
  });
}
