// Uses the volunteer page as a person would, for the browser tests and the benchmark.

import assert from "node:assert/strict";
import type { Page } from "playwright-core";

type Choices = Partial<Record<"name" | "intensity" | "use", string | undefined>>;

/** Opens the settings and fills them in. A test machine may well be a laptop on its battery. */
export async function choose(page: Page, { name, intensity, use }: Choices): Promise<void> {
  await page.getByText("Settings", { exact: true }).click();
  await page.getByLabel("Work on battery too").check();
  if (name !== undefined) await page.getByLabel("Name shown").fill(name);
  if (intensity !== undefined) await page.getByLabel("Intensity").fill(intensity);
  if (use !== undefined) await page.getByLabel("Use", { exact: true }).selectOption(use);
}

/** Presses a button. */
export function press(page: Page, name: string): Promise<void> {
  return page.getByRole("button", { name, exact: true }).click();
}

/** Waits for a state, and returns the page's reason for it. An unexpected error fails at once. */
export async function reach(page: Page, state: string): Promise<string> {
  const status = page.locator(`#status:is([data-state=${state}], [data-state=error])`);
  await status.waitFor({ state: "attached" });
  const reason = (await page.locator("#reason").textContent()) ?? "";
  assert.equal(
    (await page.locator("#status[data-state=error]").count()) > 0,
    state === "error",
    reason,
  );
  return reason;
}
