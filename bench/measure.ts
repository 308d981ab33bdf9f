// What a row of the benchmark is, and how contenders are timed against each other.

/** What a row is given. */
export interface Bench {
  /** Whether to use inputs just large enough to show that the row works. */
  quick: boolean;
  rounds: number;
  /** An empty folder on a real disk, removed afterwards. */
  folder: string;
}

/** One line of the table. */
export interface Figure {
  name: string;
  ours: string;
  peer: string;
  /** Absent when the peer could not be run. */
  result?: { value: number; unit: string; must: ">=" | "<=" | "<"; target: number | undefined };
}

/** Measures something, and throws if any output along the way is wrong. */
export type Row = (bench: Bench) => Promise<Figure[]>;

/**
 * Returns the median of each contender's samples. They take turns, in an order that is reversed
 * every round, so that a machine that slows down or warms up favours none of them.
 */
export async function medians<Name extends string>(
  rounds: number,
  contenders: Record<Name, () => Promise<number>>,
): Promise<Record<Name, number>> {
  const entrants = Object.entries<() => Promise<number>>(contenders).map(([name, sample]) => ({
    name,
    sample,
    samples: [] as number[],
  }));
  for (let round = 0; round < rounds; round++) {
    for (const { name, sample, samples } of round % 2 ? entrants.toReversed() : entrants) {
      const value = await sample();
      console.error(`  round ${round + 1}, ${name}: ${value.toFixed(3)}`);
      samples.push(value);
    }
  }
  const results = entrants.map(({ name, samples }) => [name, median(samples)]);
  return Object.fromEntries(results);
}

function median(samples: number[]): number {
  const sorted = samples.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1]! + sorted[sorted.length >> 1]!) / 2;
}

/** A duration for the table. */
export function seconds(value: number): string {
  return value < 1 ? `${(1000 * value).toPrecision(3)} ms` : `${value.toFixed(2)} s`;
}
