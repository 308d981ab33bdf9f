// Plays a volunteer in Node, for tests and benchmarks:
//
//     node target/web/PROFILE/bundle/node/driver.js LINK NAME [INTENSITY]
//
// It prints a line of JSON for each event, as `pitchin work --json` does. The end of standard input
// ends the work, and with it this program.

import { volunteer } from "./volunteer.js";

const [link, name, intensity = "50"] = process.argv.slice(2);
if (link === undefined || name === undefined) {
  console.error("usage: driver.js LINK NAME [INTENSITY]");
  process.exit(2);
}

const work = volunteer(link, { name, intensity: Number(intensity) }, (event) => {
  console.log(JSON.stringify(event));
});
process.stdin.on("end", () => work.stop()).resume();
try {
  await work.ended;
} catch (error) {
  console.error(`error: ${error instanceof Error ? error.message : String(error)}`);
  process.exit(1);
}
