// Asks a broker with a pinned certificate whose it is, which Node's `fetch` cannot.

import { splitLink } from "../link.js";
import { node } from "../platform.js";
import { checkPeer, trust } from "../socket.js";
import type { Port } from "../spawn.js";

export interface Answer {
  status: number;
  body: string;
}

/** Any error ends the thread, which tells its owner. */
export function serve(port: Port<Answer>): (link: string) => void {
  const process = node()!;
  return (link) => {
    trust(link);
    const { url, secret } = splitLink(link);
    const options = { rejectUnauthorized: false, agent: false };
    const request = process.getBuiltinModule("node:https").request(`${url}about`, options);
    // The token is not written until the peer is known.
    request.on("socket", (socket) =>
      socket.on("secureConnect", () => {
        checkPeer(socket);
        request.setHeader("authorization", `Bearer ${secret}`).end();
      }),
    );
    request.on("response", async (response) => {
      const body = await process.getBuiltinModule("node:stream/consumers").text(response);
      port.postMessage({ status: response.statusCode ?? 0, body });
    });
  };
}
