// The dashboard's table of connected devices.

import { make, write } from "./dom.js";
import type { Member } from "./package/index.js";
import { table, type Row } from "./table.js";
import { capital, count, duration, size, speed } from "./words.js";

function traits({ profile }: Member): string {
  const { kind, backend, memoryBytes, features } = profile;
  const extras = Object.entries(features).flatMap(([name, has]) => (has ? name : []));
  return [kind.toUpperCase(), backend, size(memoryBytes), ...extras].join(" · ");
}

function row(member: Member): Row<Member> {
  const [since, activity, detail] = [make("div", "fine"), make("div", "lamp"), make("div", "fine")];
  const [name, items] = [make("div", "clip", member.name), make("td")];
  const element = make(
    "tr",
    "",
    make("td", "", name, since),
    make("td", "", make("div", "clip", member.profile.name), make("div", "fine", traits(member))),
    make("td", "", speed(member.profile.opsPerSecond)),
    make("td", "", activity, detail),
    items,
  );
  name.title = member.name;
  return {
    element,
    show(now) {
      write(since, `for ${duration(now.connected / 1000)}`);
      write(activity, capital(now.activity), now.activity);
      write(detail, now.job?.name ?? now.reason ?? "");
      detail.classList.toggle("clip", now.job !== undefined);
      write(items, count(now.items));
    },
  };
}

/** Puts the table in `parent`, and returns the function that gives it the devices. */
export function deviceTable(parent: HTMLElement): (devices: readonly Member[]) => void {
  return table<Member>(parent, {
    title: "Devices",
    columns: [
      ["Worker", ""],
      ["Device", "device below"],
      ["Speed", "number optional"],
      ["Doing", "doing"],
      ["Items", "number optional"],
    ],
    pageRows: 20,
    empty: "No device is connected. Invite some, or lend this one.",
    key: ({ connection, profile }, index) => `${connection} ${profile.name} ${index}`,
    words: (member) => `${member.name} ${member.profile.name} ${traits(member)} ${member.activity}`,
    row,
  });
}
