// Keeps a phone's screen on, since a phone suspends its browser when the screen goes off.

let isWanted = false;
let held: WakeLockSentinel | undefined;
/** Changes wait for each other, so that a lock that is granted late is still released. */
let changes = Promise.resolve();

async function apply(): Promise<void> {
  if (!isWanted) await held?.release();
  else if (!document.hidden && (held?.released ?? true)) held = await navigator.wakeLock.request();
}

/** Whether this browser can. */
export const canKeepScreenOn = "wakeLock" in navigator;

/** Keeps the screen on whenever the page is visible, or stops doing so. */
export function keepScreenOn(wanted: boolean): void {
  isWanted = wanted && canKeepScreenOn;
  // A browser refuses when the battery is low. The work goes on while the screen does.
  changes = changes.then(apply).catch(() => undefined);
}

// The browser takes the lock away whenever the page is hidden.
document.addEventListener("visibilitychange", () => keepScreenOn(isWanted));
