// Waits for a broker that cannot be reached.

import { PitchinError } from "./package/index.js";

const RETRY_MS = 1000;

export function sleep(milliseconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Tries until the broker answers, be it with a refusal. `missed` hears of each time it does not. */
export async function persist<T>(attempt: () => Promise<T>, missed?: () => void): Promise<T> {
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof PitchinError && error.code === "unreachable")) throw error;
      missed?.();
    }
    await sleep(RETRY_MS);
  }
}
