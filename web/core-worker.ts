// The Web Worker that is one core.

import { serve, type Request } from "./core.js";

const handle = serve({ postMessage: (outcome, transfer) => postMessage(outcome, { transfer }) });
addEventListener("message", ({ data }: MessageEvent<Request>) => handle(data));
// Throwing reaches the owner, who would otherwise wait for ever.
addEventListener("messageerror", () => {
  throw new Error("an order could not be received");
});
