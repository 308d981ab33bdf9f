// Is only type-checked, against the packed declarations.

import { about, connect, contribute, KernelError, local, PitchinError, type Volunteer } from "pitchin";
import type { VolunteerElement } from "pitchin/element";

export async function lend(link: string, signal: AbortSignal): Promise<Volunteer> {
  const grant: "volunteer" | "submitter" | "admin" = (await about(link)).grant;
  const volunteer = await contribute(link, { name: grant, intensity: 25, signal });
  volunteer.on("computed", ({ items }) => items.toFixed());
  // @ts-expect-error: there is no such event.
  volunteer.on("finished", () => undefined);
  // @ts-expect-error: an intensity is a number.
  await volunteer.set({ intensity: "high" });
  return volunteer;
}

export async function run(link: string | undefined, kernel: string): Promise<number | undefined> {
  const pool = await (link ? connect(link) : local());
  try {
    const result = await pool.run({ kernel, inputs: { xs: new Float32Array(4) }, outputs: ["ys"] }).result;
    // @ts-expect-error: it was not asked for.
    return result.ys.length + result.zs.length;
  } catch (error) {
    if (error instanceof KernelError) return error.line;
    if (error instanceof PitchinError && error.code === "cancelled") return undefined;
    throw error;
  }
}

export const element: VolunteerElement = document.createElement("pitchin-volunteer");
