// Gives a thread in Node the `WebSocket` that the WebAssembly module expects. Node 20 has none, and
// that of later versions cannot pin a certificate.

import type { Socket } from "node:net";
import type { WebSocket as Ws } from "ws";
import { PitchinError } from "./errors.js";
import { isPinned } from "./link.js";
import { node } from "./platform.js";
import { pins } from "./wasm/pitchin.js";

/** The buffers of messages this large are used again, since fresh pages cost more than the copy. */
const LARGE_BYTES = 1 << 18;
const SPARES = 6;

/** The link that this thread connects to. */
let trusted: string | undefined;

/** To be called before connecting to `link`. A browser decides for itself whom it trusts. */
export function trust(link: string): void {
  trusted = link;
}

/** Does nothing in a browser. */
export function installSocket(): void {
  const modules = node()?.getBuiltinModule("node:module");
  if (!modules) return;
  const Base: typeof Ws = modules.createRequire(import.meta.url)("ws");
  const spares: Buffer[] = [];
  class WebSocket extends Base {
    constructor(url: string) {
      super(url, {
        perMessageDeflate: false,
        // Checked below, before the token is sent, where a refusal can be told from an outage.
        rejectUnauthorized: false,
        // Masks keep a page's script from forging requests to a proxy. Zeros spare a pass here.
        generateMask: (mask) => mask.fill(0),
      });
      // Closing a socket that is still connecting is an error, which must have a listener.
      this.on("error", () => undefined);
      this.on("upgrade", ({ socket }) => checkPeer(socket));
    }

    /** Unlike a browser, `ws` reads the bytes later, by when the module has used them for others. */
    override send(bytes: Uint8Array): void {
      if (bytes.length < LARGE_BYTES) return super.send(Buffer.from(bytes));
      const fits = spares.findIndex((spare) => spare.length >= bytes.length);
      const copy = fits < 0 ? Buffer.allocUnsafeSlow(bytes.length + LARGE_BYTES) : spares.splice(fits, 1)[0]!;
      copy.set(bytes);
      super.send(copy.subarray(0, bytes.length), () => spares.unshift(copy) > SPARES && spares.pop());
    }
  }
  Object.assign(globalThis, { WebSocket });
}

/** Throws, which ends the thread, unless the peer is the broker that the link names. */
export function checkPeer(socket: Socket): void {
  if (!(socket instanceof node()!.getBuiltinModule("node:tls").TLSSocket)) return;
  if (trusted !== undefined && isPinned(trusted)) {
    if (pins(trusted, socket.getPeerCertificate().raw)) return;
    throw new PitchinError("refused", "the broker's certificate is not the one in the link");
  }
  if (socket.authorized) return;
  const problem = `the broker's certificate is not trusted (${String(socket.authorizationError)})`;
  const advice = "if the broker made it itself, the end of the link is missing";
  throw new PitchinError("refused", `${problem}; ${advice}`);
}
