// `contribute` from the packed tarball, in this Node process, against a real broker.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import type { Activity, Volunteer, VolunteerState } from "../../web/package/volunteer.js";
import { project } from "../install/project.js";
import { end, pitchin, serve } from "./pitchin.js";

const LIMIT = { timeout: 120_000 };

after(() => end(broker.process));
const folder = await project({ after });
const entry = pathToFileURL(join(folder, "node_modules/pitchin/dist/index.js"));
const { about, contribute } = await import(entry.href);
const broker = await serve(join(folder, "data"));

function reach(volunteer: Volunteer, activity: Activity): Promise<VolunteerState> {
  return new Promise((resolve) => {
    const look = (state: VolunteerState): unknown => state.activity === activity && (off(), resolve(state));
    const off = volunteer.on("change", look);
    look(volunteer.state);
  });
}

test("a bad link or option is refused before any work", LIMIT, async () => {
  const cases: [string, object, string, RegExp][] = [
    ["pool.example", {}, "input", /starts with http/],
    [broker.url, {}, "input", /has no token/],
    [`${broker.url}#abc`, {}, "input", /cut short or mistyped/],
    [broker.invite, { intensity: 0 }, "input", /intensity/],
    [broker.invite, { hours: "at night" }, "input", /hours/],
    [broker.invite, { gpu: true, cores: 0 }, "device", /Node has no WebGPU/],
  ];
  for (const [link, options, code, message] of cases) {
    await assert.rejects(contribute(link, options), { name: "PitchinError", code, message });
  }
});

test("a link that the broker does not know ends the work, and says so", LIMIT, async () => {
  const link = `${broker.url}#${"a".repeat(32)}`;
  await assert.rejects(about(link), { code: "refused" });
  const volunteer = await contribute(link, { cores: 1 });
  await assert.rejects(volunteer.ended, { code: "refused" });
  assert.equal(volunteer.state.activity, "stopped");
  assert.match(volunteer.state.reason, /the broker refused/);
  await volunteer.stop();
});

test("no event is missed, and settings change while it works", LIMIT, async (t) => {
  const volunteer = await contribute(broker.invite, { name: "changing", cores: 1, gpu: true });
  t.after(() => volunteer.stop());
  const heard: string[] = [];
  for (const type of ["starting", "device-unused", "device", "connected"]) {
    volunteer.on(type, () => heard.push(type));
  }
  const { devices, unused } = await reach(volunteer, "idle");
  assert.deepEqual(heard, ["starting", "device-unused", "device", "connected"]);
  assert.deepEqual([devices.map(({ kind }) => kind), unused.map(({ name }) => name)], [["cpu"], ["GPU"]]);

  await assert.rejects(volunteer.set({ intensity: 101, gpu: false }), { code: "input" });
  await volunteer.set({ cores: 2 });
  await reach(volunteer, "connecting");
  const reopened = await reach(volunteer, "idle");
  assert.deepEqual([reopened.devices.length, reopened.unused.length], [1, 1]);
  await volunteer.set({ gpu: false });
  assert.deepEqual(volunteer.state.unused, []);

  volunteer.pause();
  await reach(volunteer, "paused");
  volunteer.resume();
  await reach(volunteer, "idle");
  assert.match(await pitchin("worker", "list", "--broker", broker.admin), /changing/);
});

test("a signal stops the work, whenever it aborts", LIMIT, async () => {
  await assert.rejects(contribute(broker.invite, { signal: AbortSignal.abort() }), { name: "AbortError" });

  const loading = new AbortController();
  const started = contribute(broker.invite, { signal: loading.signal });
  loading.abort();
  await assert.rejects(started, { name: "AbortError" });

  const working = new AbortController();
  const volunteer = await contribute(broker.invite, { cores: 1, signal: working.signal });
  await reach(volunteer, "idle");
  working.abort();
  await volunteer.ended;
  assert.deepEqual([volunteer.state.activity, volunteer.state.reason], ["stopped", undefined]);
});
