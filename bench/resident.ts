// The memory of a process and its descendants, from Linux's /proc.

import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";

const FIELDS = { now: /^VmRSS:\s*(\d+) kB/m, peak: /^VmHWM:\s*(\d+) kB/m };

/** A file under /proc. Its process or thread may have ended since it was listed. */
function proc<T>(read: () => T, ifEnded: T): T {
  try {
    return read();
  } catch {
    return ifEnded;
  }
}

/**
 * The resident bytes of a process, plus those of each of its descendants. The kernel keeps their
 * peaks, so a spike between two samples is not missed.
 */
export function residentBytes(pid: number | string, when: keyof typeof FIELDS): number {
  // Without this file, children would go uncounted.
  assert.ok(existsSync("/proc/thread-self/children"), "this row needs Linux");
  const read = (file: string) => proc(() => readFileSync(`/proc/${pid}/${file}`, "utf8"), "");
  const own = 1024 * Number(FIELDS[when].exec(read("status"))?.[1] ?? 0);
  const threads = proc(() => readdirSync(`/proc/${pid}/task`), []);
  const children = threads.flatMap((id) => read(`task/${id}/children`).match(/\d+/g) ?? []);
  return children.reduce((sum, child) => sum + residentBytes(child, when), own);
}
