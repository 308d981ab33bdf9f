// The dashboard's dialog with the invite link and a join code.

import { element, write } from "./dom.js";
import { redeem } from "./door.js";
import type { Pool } from "./package/index.js";
import { duration, sentence } from "./words.js";

/** Makes the Invite button open the dialog. A code is made only then, since each is a way in. */
export function setUpInvitation(connection: Promise<Pool>): void {
  const [link, note] = [element("link", HTMLInputElement), element("invitation-note")];
  const address = new URL("./", location.href);
  write(element("address"), address.href);
  element("local").hidden = !/^(localhost|127\.[\d.]+|\[::1\])$/.test(address.hostname);

  async function fill(): Promise<void> {
    const { code, left } = await (await connection).joinCode();
    write(element("join-code"), code);
    write(
      element("lifetime"),
      `The code lasts ${duration(left / 1000)} from now. The link does not expire.`,
    );
    // The code stands for the link, which is how a volunteer's browser learns it too.
    link.value ||= `${address.href}#${await redeem(code)}`;
  }

  async function copy(): Promise<void> {
    link.select();
    // An insecure page has no clipboard.
    await navigator.clipboard.writeText(link.value);
  }

  element("invite").addEventListener("click", () => {
    write(note, "");
    element("invitation", HTMLDialogElement).showModal();
    fill().catch((error: unknown) => write(note, sentence(error)));
  });
  element("copy").addEventListener("click", () => {
    copy().then(
      () => write(note, "The link is copied."),
      () => write(note, "The link is selected; copy it with the keyboard."),
    );
  });
}
