// The ways to the page: every kind of link, join codes, TLS and a proxy.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { connect } from "node:net";
import type { Page } from "playwright-core";
import { isUnharmed, PHONE, rigged, says, type Rig } from "./page-rig.js";
import { choose, press, reach } from "./pages.js";

const CODE = /[A-Z]{4}-[A-Z]{4}/;

async function type(page: Page, code: string): Promise<void> {
  await page.getByLabel("Join code").fill(code);
  await Promise.all([page.waitForResponse(/\/join$/), page.keyboard.press("Enter")]);
}

/** Mounts the broker under `/lab/pool/`, and nothing else. Gives that address. */
async function proxy(rig: Rig): Promise<string> {
  const prefix = "/lab/pool";
  const port = (): number => Number(new URL(rig.broker.url).port);
  const server = createServer((asked, answer) => {
    if (!asked.url?.startsWith(`${prefix}/`)) return void answer.writeHead(404).end();
    const { method, headers } = asked;
    const onward = {
      host: "127.0.0.1",
      port: port(),
      path: asked.url.slice(prefix.length),
      method,
      headers,
    };
    asked.pipe(
      request(onward, (reply) => reply.pipe(answer.writeHead(reply.statusCode!, reply.headers))),
    );
  }).on("upgrade", (asked, socket) => {
    if (asked.url !== `${prefix}/socket`) return void socket.destroy();
    const onward = connect(port(), "127.0.0.1");
    const headers = Object.entries(asked.headers).map(
      ([name, value]) => `${name}: ${String(value)}\r\n`,
    );
    onward.write(`GET /socket HTTP/1.1\r\n${headers.join("")}\r\n`);
    socket.on("error", () => onward.destroy()).pipe(onward);
    onward.on("error", () => socket.destroy()).pipe(socket);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  rig.defer(() => server.close());
  const bound = server.address();
  assert.ok(bound && typeof bound === "object");
  return `http://127.0.0.1:${bound.port}${prefix}/`;
}

rigged("a link that opens nothing says why, and a good one can then be pasted", async (rig) => {
  const expired = await rig.admin("invite", "create", "--expires", "1ms");
  const page = await rig.tab(PHONE);
  for (const [link, why] of [
    [`${rig.broker.url}#${"a".repeat(32)}`, /token is wrong/],
    [rig.broker.invite.slice(0, -5), /cut short/],
    [expired, /expired/],
    [await rig.admin("invite", "create", "--submitter"), /send jobs to Ada's lab/],
  ] as const) {
    await page.goto(link);
    await says(page, "#explanation", why);
    assert.equal(await page.locator("#toggle").count(), 0);
    await isUnharmed(page);
  }
  await page.goto(rig.broker.invite);
  await says(page, "h1", "Ada's lab");
});

rigged("revoking an invite ends the work, and the page says so", async (rig) => {
  const { id, link } = JSON.parse(await rig.admin("invite", "create", "--json"));
  const page = await rig.start(await rig.tab(), {}, link);
  await reach(page, "idle");
  await rig.admin("invite", "revoke", id);
  assert.match(await reach(page, "error"), /revoked/);
  await page.reload();
  await says(page, "#explanation", /revoked/);
});

rigged(
  "a join code leads to the invite, however it is typed, and guessing is cut short",
  async (rig) => {
    const [code] = CODE.exec(await rig.admin("invite", "code"))!;
    const page = await rig.tab();
    await page.goto(rig.broker.url);
    await type(page, "AAAA-AAAA");
    await says(page, "#code-fault", "The code is wrong");
    await type(page, code.toLowerCase().replace("-", " – "));
    await says(page, "h1", "Ada's lab");
    assert.equal(page.url(), rig.broker.invite);

    await page.goto(rig.broker.url);
    for (let guess = 0; guess < 10; guess++) await type(page, "AAAA-AAAA");
    await type(page, code);
    await says(page, "#code-fault", "wait a minute");
  },
);

rigged("the broker's own certificate serves page and socket, and is explained", async (rig) => {
  const { port } = new URL(rig.broker.url);
  // A broker makes no certificate for a listener that is only on loopback.
  await rig.serve(`0.0.0.0:${port}`, "--url", `https://127.0.0.1:${port}`);
  assert.match(rig.broker.invite, /^https:.*#\w+\.\w+$/);
  const page = await rig.tab({ ignoreHTTPSErrors: true });
  const socket = page.waitForEvent("websocket");
  await rig.start(page);
  assert.equal((await socket).url(), `${rig.broker.url.replace("https", "wss")}socket`);
  await rig.computes(page);
  await page.getByText("Why did my browser warn me?").click();
  await says(page, "#certificate p", "its own certificate");
});

rigged("everything works under a proxy's sub-path", async (rig) => {
  const address = await proxy(rig);
  const [admin, page] = [await rig.tab(), await rig.tab()];
  const strays: string[] = [];
  for (const each of [admin, page]) {
    each.on("request", (asked) => asked.url().startsWith(address) || strays.push(asked.url()));
  }
  await admin.goto(rig.broker.admin.replace(rig.broker.url, address));
  await press(admin, "Invite");
  await says(admin, "#join-code", CODE);
  await says(admin, "#address", address);

  await page.goto(address);
  await type(page, await admin.locator("#join-code").innerText());
  await choose(page, { name: "By proxy" });
  await press(page, "Start");
  await rig.computes(page);
  await says(admin, "#workers", "By proxy");
  assert.deepEqual(strays, []);
});
