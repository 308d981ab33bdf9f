// What a volunteer needs of a browser's main thread: a lock, an identity and the battery's state.

import type { Power } from "./wasm/pitchin.js";

/** Chromium has it; other browsers hide the battery. */
interface Battery extends EventTarget {
  charging: boolean;
}

/**
 * Takes the first of this site's identities for `broker` that no other tab is using, until `done`
 * aborts. The Web Lock that marks it as taken also keeps a hidden tab from being frozen.
 */
export async function claimIdentity(broker: string, done: AbortSignal): Promise<string | undefined> {
  const released = new Promise((resolve) => done.addEventListener("abort", resolve));
  try {
    for (let slot = 0; ; slot++) {
      // One for each broker, so that two of them cannot tell that they share a visitor.
      const key = `pitchin ${broker} ${slot}`;
      const taken = await new Promise<boolean>((resolve, reject) => {
        const hold = (lock: Lock | null): unknown => (resolve(lock !== null), lock && released);
        navigator.locks.request(key, { ifAvailable: true }, hold).catch(reject);
      });
      if (!taken) continue;
      const random = crypto.getRandomValues(new BigUint64Array(1))[0]!.toString(16);
      const identity = localStorage.getItem(key) ?? random;
      localStorage.setItem(key, identity);
      return identity;
    }
  } catch {
    // An insecure page has no locks, and a browser may block site data. Each visit is then new.
    return undefined;
  }
}

/** Tells where the power comes from, now and at each change, if the browser says. */
export async function watchPower(tell: (power: Power) => void, done: AbortSignal): Promise<void> {
  const browser: Navigator & { getBattery?(): Promise<Battery> } = navigator;
  // A permissions policy may refuse.
  const battery = await browser.getBattery?.().catch(() => undefined);
  if (!battery) return;
  const look = (): void => tell(battery.charging ? "mains" : "battery");
  battery.addEventListener("chargingchange", look, { signal: done });
  look();
}
