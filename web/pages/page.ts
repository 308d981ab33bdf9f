// The broker's one page. It asks what its link grants, and shows the view for that.

import { element, mount, write } from "./dom.js";
import { showDoor } from "./door.js";
import { showLending } from "./lend.js";
import { about, PitchinError, type About } from "./package/index.js";
import { message, sentence } from "./words.js";

/** The address with no file name or query, which the package would take for the broker's path. */
const link = new URL(`./${location.hash}`, location.href).href;

async function show(pool: About): Promise<void> {
  document.title = `${pool.name} · Pitchin`;
  switch (pool.grant) {
    case "volunteer":
      mount("invite-view");
      write(element("pool"), pool.name);
      write(element("about"), pool.about);
      return showLending(link, document.querySelector("main")!);
    case "admin":
      return (await import("./dashboard.js")).showDashboard(link, pool.name);
    case "submitter":
      return showDoor({
        heading: "This link is for running jobs",
        explanation:
          `It lets the pitchin command or the npm package send jobs to ${pool.name}. ` +
          "To lend this device, ask for an invite link.",
      });
  }
}

function refuse(error: unknown): void {
  const isFinal = error instanceof PitchinError && error.code === "refused";
  showDoor({
    heading: isFinal ? "This link does not work" : "The pool does not answer",
    explanation: isFinal
      ? sentence(message(error).replace("the broker refused: ", ""))
      : `${sentence(error)} Reload the page to try again.`,
  });
}

// Opening a link that differs only in its token does not load the page again.
addEventListener("hashchange", () => location.reload());

if (location.hash) await about(link).then(show, refuse);
else showDoor();
