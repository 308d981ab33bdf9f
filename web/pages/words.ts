// Puts numbers and errors into words.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en");

/** A count in full while it is short, and then as `1.23M`. */
export function count(value: number): string {
  return (value < 100_000 ? WHOLE : COMPACT).format(value);
}

/** A measured number, to three digits. */
export function roughly(value: number): string {
  return COMPACT.format(Math.round(value * 100) / 100);
}

/** A count of things, such as `1 core` or `2 cores`. */
export function several(value: number, thing: string): string {
  return `${count(value)} ${thing}${value === 1 ? "" : "s"}`;
}

/** Bytes, in the largest binary unit that they fill. */
export function size(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4);
  const unit = ["bytes", "KiB", "MiB", "GiB", "TiB"][power];
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${unit}`;
}

/** A length of time, in one unit. */
export function duration(seconds: number): string {
  if (seconds < 90) return `${Math.max(Math.round(seconds), 1)} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return several(Math.round(seconds / 86_400), "day");
}

/** Text with a capital first letter. */
export function capital(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** What an error says. */
export function message(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** An error or a reason, which Pitchin words in lower case, as a sentence. */
export function sentence(cause: unknown): string {
  return capital(message(cause).trim()).replace(/(?<=[^.?!…])$/, ".");
}

/** A device's measured speed. */
export function speed(opsPerSecond: number): string {
  const [scale, unit] = opsPerSecond < 1e12 ? [1e9, "GFLOP/s"] : [1e12, "TFLOP/s"];
  return `${COMPACT.format(opsPerSecond / scale)} ${unit}`;
}
