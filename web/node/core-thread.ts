// The worker thread that is one core.

import { parentPort } from "node:worker_threads";
import { serve } from "../core.js";

parentPort?.on("message", serve(parentPort));
// Throwing reaches the owner, who would otherwise wait for ever.
parentPort?.on("messageerror", (error) => {
  throw error;
});
