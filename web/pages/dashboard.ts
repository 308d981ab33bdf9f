// The admin's view. It asks the broker about the pool every second, while the page is visible.

import { chart } from "./chart.js";
import { element, mount, write } from "./dom.js";
import { setUpInvitation } from "./invitation.js";
import { JobList } from "./jobs.js";
import { showLending } from "./lend.js";
import { connect, type Pool } from "./package/index.js";
import { persist, sleep } from "./persist.js";
import { setUpPlayground } from "./playground.js";
import { count, roughly, sentence } from "./words.js";
import { deviceTable } from "./workers.js";

const POLL_MS = 1000;
/** An answer that takes longer than this means that the connection is gone. */
const PATIENCE_MS = 3000;

async function visible(): Promise<void> {
  while (document.hidden) {
    await new Promise((resolve) =>
      document.addEventListener("visibilitychange", resolve, { once: true }),
    );
  }
}

function setUpTabs(): void {
  const tabs = [...element("tabs").querySelectorAll("button")];
  const choose = (chosen: HTMLElement): void => {
    for (const tab of tabs) {
      tab.ariaSelected = String(tab === chosen);
      tab.tabIndex = tab === chosen ? 0 : -1;
      element(tab.getAttribute("aria-controls")!).hidden = tab !== chosen;
    }
  };
  for (const [index, tab] of tabs.entries()) {
    tab.addEventListener("click", () => choose(tab));
    tab.addEventListener("keydown", ({ key }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      const next = step && tabs.at((index + step) % tabs.length);
      if (!next) return;
      choose(next);
      next.focus();
    });
  }
  choose(tabs[0]!);
}

function showConnection(state: "connecting" | "live" | "reconnecting" | "error"): void {
  const words = {
    connecting: "Connecting",
    live: "Live",
    reconnecting: "Reconnecting",
    error: "Disconnected",
  };
  write(element("connection"), words[state], state);
  document.body.classList.toggle("stale", state !== "live");
}

function showLoss(): void {
  showConnection("reconnecting");
}

async function watch(connection: Promise<Pool>): Promise<never> {
  const draw = chart(element("pool-chart"), 5);
  const showDevices = deviceTable(element("workers"));
  const pool = await connection;
  const list = new JobList(pool);
  for (;;) {
    await visible();
    const timer = setTimeout(showLoss, PATIENCE_MS);
    const asked = persist(() => Promise.all([pool.workers(), pool.jobs()]), showLoss);
    const [census, jobs] = await asked.finally(() => clearTimeout(timer));
    const { devices, throughput, totals } = census;
    const working = devices.filter(({ activity }) => activity === "working");
    write(element("pool-rate"), roughly(draw(throughput)));
    write(element("pool-devices"), `${count(working.length)} of ${count(devices.length)}`);
    write(element("pool-jobs"), count(jobs.filter(({ ended }) => ended === undefined).length));
    write(element("pool-items"), count(totals.items));
    showDevices(devices);
    list.show(jobs);
    showConnection("live");
    await sleep(POLL_MS);
  }
}

/** Shows the dashboard, and keeps it up to date for as long as the link is good. */
export async function showDashboard(link: string, name: string): Promise<void> {
  const sheet = Object.assign(document.createElement("link"), {
    rel: "stylesheet",
    href: "dashboard.css",
  });
  await new Promise((resolve) =>
    document.head.appendChild(sheet).addEventListener("load", resolve),
  );
  mount("dashboard-view");
  write(element("pool"), name);
  showConnection("connecting");
  setUpTabs();
  showLending(link, element("lend-panel"));
  const connection = persist(() => connect(link), showLoss);
  setUpPlayground(connection);
  setUpInvitation(connection);
  await watch(connection).catch((error: unknown) => {
    showConnection("error");
    write(element("trouble"), sentence(error));
  });
}
