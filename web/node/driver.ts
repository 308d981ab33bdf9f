// Plays a volunteer in Node, for tests and benchmarks:
//
//     node target/web/PROFILE/bundle/node/driver.js LINK NAME [INTENSITY]
//
// It prints a line of JSON for each event, as `pitchin work --json` does. The end of standard input
// ends the work, and with it this program.

import { contribute } from "../package/index.js";
import { messageOf } from "../package/platform.js";

const DEVICES = ["starting", "device", "device-unused", "device-failed"] as const;
const WORK = ["connected", "disconnected", "working", "idle", "computed", "accepted"] as const;

const [link, name, intensity = "50"] = process.argv.slice(2);
if (link === undefined || name === undefined) {
  console.error("usage: driver.js LINK NAME [INTENSITY]");
  process.exit(2);
}

try {
  const volunteer = await contribute(link, { name, intensity: Number(intensity) });
  for (const type of [...DEVICES, ...WORK]) {
    volunteer.on(type, (event) => console.log(JSON.stringify({ type, ...event })));
  }
  process.stdin.on("end", () => void volunteer.stop()).resume();
  await volunteer.ended;
} catch (error) {
  console.error(`error: ${messageOf(error)}`);
  process.exit(1);
}
