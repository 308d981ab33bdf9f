// What every pool must do, with a broker or without. Node imports this file and so does a page, so
// it imports nothing itself.

import type * as errors from "../../web/package/errors.js";
import type { Data, Job, Part, ProgramJob } from "../../web/package/job.js";
import type * as pools from "../../web/package/pool.js";

/** The package's submitting half. */
export type Package = typeof pools & typeof errors;

/** What a case is given besides its pool. `probe` is the program in tests/programs. */
export interface Kit {
  pitchin: Package;
  probe: Uint8Array;
}

const MAIN = "@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u)";

/** A kernel with these `declarations`. Each of its buffers is `NAME: TYPE`, after `<` if only read. */
export function wgsl(buffers: string[], body: string, declarations = ""): string {
  const bound = buffers.map((buffer, index) => {
    const space = { "<": "storage, read", "=": "uniform" }[buffer[0]!] ?? "storage, read_write";
    return `@group(0) @binding(${index}) var<${space}> ${buffer.replace(/^[<=]/, "")};`;
  });
  return [declarations, ...bound, `${MAIN} {`, "let i = id.x;", body, "}"].join("\n");
}

export const AFFINE = wgsl(["<xs: array<u32>", "ys: array<u32>"], "ys[i] = 3u * xs[i] + 1u;");
/** Spins for as long as `params.seed` is 3. */
const SPINS = wgsl(
  ["=params: Params", "ys: array<u32>"],
  "var y = 1u; while params.seed == 3u && y != 0u { y = y * 3u | 1u; } ys[i] = y + params.seed;",
  "struct Params { seed: u32 }",
);

export function iota(length: number): Uint32Array<ArrayBuffer> {
  return Uint32Array.from({ length }, (_, index) => index);
}

function show(value: unknown): string {
  return JSON.stringify(value, (_, it: unknown) =>
    ArrayBuffer.isView(it) ? `${it.constructor.name} ${Object(it).join()}` : it,
  );
}

export function same(found: unknown, expected: unknown): void {
  const [one, other] = [show(found), show(expected)];
  if (one !== other) throw new Error(`found ${one?.slice(0, 600)}, expected ${other?.slice(0, 600)}`);
}

/** The error that `promise` rejects with, which must have this code and say this. */
export async function refusal(promise: Promise<unknown>, code: string, words: RegExp): Promise<Error> {
  const error: errors.PitchinError = await promise.then(() => undefined, (thrown) => thrown);
  if (error?.code === code && words.test(error.message)) return error;
  throw new Error(`expected ${code}: ${words}, and found ${error?.code}: ${error?.message}`);
}

function join(parts: Part[]): Data {
  return Object(parts[0]!.data).constructor.from(parts.flatMap((part) => [...part.data]));
}

/** Draws a job's parts as a page would, and gives what is left of each output. */
export async function drawn(job: Job): Promise<Record<string, Data>> {
  const parts: Record<string, Part[]> = {};
  for await (const part of job) {
    const before = part.offset === 0 ? [] : parts[part.name]!;
    same(part.offset, before.reduce((rows, { shape }) => rows + shape[0]!, 0));
    parts[part.name] = [...before, part];
  }
  return Object.fromEntries(Object.entries(parts).map(([name, all]) => [name, join(all)]));
}

const text = (bytes: Uint8Array | undefined): string => new TextDecoder().decode(bytes);

export const CASES: Record<string, (pool: pools.Pool, kit: Kit) => Promise<void>> = {
  async "a job's parts add up to its result, and its inputs stay the caller's"(pool) {
    const xs = iota(100_001).subarray(1);
    const expected = xs.map((x) => 3 * x + 1);
    const job = pool.run({ kernel: AFFINE, inputs: { xs }, outputs: ["ys"] });
    const states: string[] = [];
    job.on("progress", ({ state }) => states.push(state));
    xs[0] = 7;
    same(await drawn(job), { ys: expected });
    same(await job.result, { ys: expected });
    same(await drawn(job), { ys: expected });
    same([xs.length, xs[1], states.at(-1), job.progress.done], [100_000, 2, "done", 1563]);
    same(await pool.job(await job.id).result, { ys: expected });
    same((await pool.jobs())[0]?.id, await job.id);
  },

  async "data is packed and unpacked by its WGSL type"(pool) {
    const kernel = wgsl(
      ["<points: array<vec3f>", "bodies: array<Body>", "=params: Params", "list: List"],
      `bodies[i].at += points[i] * params.scale * SIGN; bodies[i].id += params.add;
       list.items[i] = points[i];`,
      `struct Body { at: vec3f, id: u32 } struct Params { scale: f32, add: u32 }
       struct List { count: u32, items: array<vec3f> } override SIGN: f32;`,
    );
    const job = pool.run({
      kernel,
      inputs: {
        points: { data: new Float64Array([1, 2, 3, 4, 5, 6]), shape: [2, 3] },
        bodies: [{ at: [0, 0, 0.5], id: 4e9 }, { at: new Float32Array([Infinity, 0, 0]), id: 1 }],
        params: { scale: 2 },
        list: new Int16Array(6),
      },
      set: { "params.add": 1, "list.count": 2, SIGN: -1 },
    });
    same(await job.result, {
      bodies: new Float64Array([-2, -4, -5.5, 4e9 + 1, Infinity, -10, -12, 2]),
      list: new Float32Array([1, 2, 3, 4, 5, 6]),
      "list.count": new Uint32Array([2]),
    });
    const { shape, members } = (await job.describe()).outputs[0]!;
    same([shape, members[1]], [[2, 4], { name: "id", offset: 3, length: 1 }]);
    same(JSON.parse(text(await job.file("list", "json"))), { count: 2, items: [[1, 2, 3], [4, 5, 6]] });
  },

  async "an output's file can be another job's input"(pool) {
    const copy = wgsl(["<xs: array<u32>", "ys: array<u32>"], "ys[i] = xs[i];");
    const first = pool.run({ kernel: AFFINE, inputs: { xs: iota(6) }, shapes: { ys: [2, 3] } });
    for (const format of (await first.describe()).outputs[0]!.formats) {
      const xs = { name: `ys.${format}`, bytes: await first.file("ys", format) };
      same(await pool.run({ kernel: copy, inputs: { xs } }).result, await first.result);
    }
    same((await first.describe()).outputs[0]!.formats.length, 5);
  },

  async "a wrong guess does not show in the result"(pool) {
    const length = 50_000;
    const reads = wgsl(["<xs: array<u32>", "ys: array<u32>"], `ys[i] = xs[select(i, 1u, i > 40000u)];`);
    const shared = pool.run({ kernel: reads, inputs: { xs: iota(length) }, taskSize: 50 });
    same(await drawn(shared), { ys: iota(length).fill(1, 40_001) });

    const writes = wgsl(["ys: array<u32>"], "if i == 49999u { ys[0] = 9u; } else if i > 0u { ys[i] = i; }");
    const joined = pool.run({ kernel: writes, grid: length, taskSize: 50 });
    const expected = { ys: iota(length).fill(9, 0, 1).fill(0, -1) };
    same([await drawn(joined), await joined.result], [expected, expected]);
    same(joined.notices.map((notice) => /^kernel.wgsl:\d+: `ys`.* one piece/.test(notice)), [true]);
  },

  async "atomics are folded onto their starting value"(pool) {
    const kernel = wgsl(["bins: array<atomic<u32>>"], "atomicAdd(&bins[i % 2u], 1u);");
    const job = pool.run({ kernel, grid: 6400, inputs: { bins: [5, 2 ** 32 - 1] }, taskSize: 7 });
    same(await job.result, { bins: new Uint32Array([3205, 3199]) });
    same(job.notices.map((notice) => notice.includes("wrapped")), [true]);
  },

  async "passes repeat, swap and are cut into items"(pool) {
    const add = wgsl(["ys: array<u32>", "=step: u32"], "ys[i] += step;");
    const job = pool.run({
      grid: 256,
      items: 4,
      inputs: { xs: iota(256) },
      outputs: ["ys"],
      passes: [
        { kernel: AFFINE, repeat: 2, swap: { xs: "ys" } },
        { passes: [{ kernel: add, set: { step: "{i}" } }], repeat: 4 },
      ],
    });
    same([await job.result, job.progress.items], [{ ys: iota(256).map((x) => 9 * x + 4 + 6) }, 4]);
  },

  async "runs are stacked, or summed in 64 bits"(pool) {
    const kernel = wgsl(
      ["=seed: i32", "us: array<u32>", "is: array<i32>", "fs: array<f32>", "all: array<vec2i>"],
      "us[i] = 4000000000u; is[i] = -seed; fs[i] = 0.5; all[i] = vec2(seed, i32(i));",
    );
    const reduce = { us: "sum", is: "sum", fs: "sum" } as const;
    const job = pool.run({ kernel, grid: 1, each: { seed: { from: -1, to: 3 } }, reduce });
    same(await job.result, {
      us: new BigUint64Array([20_000_000_000n]),
      is: new BigInt64Array([-5n]),
      fs: new Float64Array([2.5]),
      all: new Int32Array([-1, 0, 0, 0, 1, 0, 2, 0, 3, 0]),
    });
    const listed = pool.run({ kernel, grid: 1, each: { seed: [8, 2] }, reduce: { is: "max" }, outputs: ["is"] });
    same(await listed.result, { is: new Int32Array([-2]) });
    const arrays = pool.run({ kernel: AFFINE, each: { xs: [iota(2), new Uint8Array([5, 6])] } });
    same(await drawn(arrays), { ys: new Uint32Array([1, 4, 16, 19]) });
    same((await arrays.describe()).outputs[0]?.shape, [2, 2]);
  },

  async "a list is joined in order, stops early, and does not overflow"(pool) {
    const kernel = wgsl(
      ["=every: u32", "hits: array<u32>", "count: atomic<u32>"],
      "if i % every == 1u { hits[atomicAdd(&count, 1u)] = i; }",
    );
    const list = { kernel, append: { hits: "count" }, shapes: { hits: 4 } };
    const one = { ...list, set: { every: 1000 } };
    same(await pool.run({ ...one, grid: 3000 }).result, {
      hits: new Uint32Array([1, 1001, 2001]),
      count: new Uint32Array([3]),
    });
    same(await pool.run({ ...one, grid: 4e9, stopAfter: 2, outputs: ["hits", "count"] }).result, {
      hits: new Uint32Array([1, 1001]),
      count: new Uint32Array([2]),
    });
    await refusal(pool.run({ ...one, grid: 9000 }).result, "failed", /shapes: { "hits": 9 }/);

    const each = { every: [50, 2, 40, 3] };
    const some = pool.run({ ...list, grid: 100, each, stopAfter: 3, keepGoing: true });
    same(await some.result, { hits: new Uint32Array([50, 1, 50, 51, 40, 1]) });
    same(some.failures.map(({ item, value }) => [item, value]), [[1, "2"]]);
    same(JSON.parse(text(await some.file("hits", "json")))[2], { every: 40, hits: 1 });
  },

  async "a program gets values, lines and files, and gives back what it writes"(pool, { probe: program }) {
    const echo = pool.run({ program, args: ["echo", "n={}"], each: { arg: { from: 9, to: 11 } } });
    const seen = [];
    for await (const { item, value, stdout } of echo) seen.push([item, value, text(stdout)]);
    same(seen, [[0, "9", "n=9\n"], [1, "10", "n=10\n"], [2, "11", "n=11\n"]]);
    same(text((await echo.result).stdout), "n=9\nn=10\nn=11\n");

    const printed = async (job: ProgramJob) => text((await job.result).stdout);
    same(await printed(pool.run({ program, args: ["cat"], each: { line: ["a", "b"] } })), "a\nb\n");
    same(await printed(pool.run({ program, args: ["cat"], each: { stdin: ["a", new Uint8Array([98])] } })), "ab");
    const file = [{ name: "z/one.txt", bytes: "1" }, { name: "two.txt", bytes: "2" }];
    same(await printed(pool.run({ program, args: ["read"], each: { file } })), "12");
    const files = { "d/all.txt": "shared" };
    same(await printed(pool.run({ program, args: ["read"], each: { arg: ["/in/d/all.txt"] }, files })), "shared");

    const id = await pool.submit({ program, args: ["write", "/out/{}.txt", "kept"], each: { arg: ["k"] } });
    const { runs } = await pool.job<ProgramJob>(id).result;
    same(runs.map((run) => [run.value, text(run.files["k.txt"])]), [["k", "kept"]]);
  },

  async "a failed item ends its job after those before it, or is listed"(pool, { pitchin, probe: program }) {
    const request = { program, args: ["reject", "3"], each: { arg: { from: 1, to: 7 } } };
    const [job, seen] = [pool.run(request), [] as string[]];
    const loop = async (): Promise<void> => {
      for await (const run of job) seen.push(run.value);
    };
    const error = await refusal(loop(), "item", /item 2 \(3\) exited with status 3/);
    same(error instanceof pitchin.ItemError && [error.status, error.stderr], [3, "exiting with 3\n"]);
    same(seen, ["1", "2"]);

    const going = pool.run({ ...request, keepGoing: true });
    same(text((await going.result).stdout), "1\n2\n4\n5\n7\n");
    same(going.failures.map(({ value, status }) => [value, status]), [["3", 3], ["6", 3]]);
    await refusal(pool.run({ ...request, program: iota(4) }).result, "input", /program.wasm/);
  },

  async "bad requests say what is wrong, and harm no other job"(pool, { pitchin }) {
    const inputs = { xs: iota(4) };
    const good = pool.run({ kernel: AFFINE, inputs });
    // Nobody asks this one for anything, and so nobody is told.
    pool.run({ kernel: "nonsense" });
    const kernel = { name: "typo.wgsl", source: AFFINE.replace("xs[i]", "zs[i]") };
    const error = await refusal(pool.check({ kernel, inputs }), "kernel", /^typo.wgsl:6:14: /);
    same(error instanceof pitchin.KernelError && [error.line, error.column], [6, 14]);
    const bad = (more: object, words: RegExp) =>
      refusal(pool.run({ kernel: AFFINE, inputs, ...more }).result, "input", words);
    await bad({ inputs: { xs: new Float32Array([1, 1.5]) } }, /1.5 at \[1\] does not fit in u32/);
    await bad({ inputs: { xs: { data: iota(5), shape: [2, 2] } } }, /5 numbers/);
    await bad({ inputs: { xs: { name: "xs.csv", bytes: "1" } } }, /extension/);
    await bad({ outputs: ["zs"] }, /`zs`/);
    await bad({ taskSzie: 1 }, /no key `taskSzie`/);
    await bad({ grid: 1.5 }, /`grid` takes whole numbers/);
    await bad({ stopAfter: 1 }, /`stopAfter` needs `append/);
    await refusal(pool.job("0123456789abcdef").result, "input", /no job/);
    same(await good.result, { ys: new Uint32Array([1, 4, 7, 10]) });
  },

  async "empty and large arrays pass whole"(pool) {
    const none = pool.run({ kernel: AFFINE, inputs: { xs: new Uint32Array() } });
    same([await drawn(none), await none.result], [{}, { ys: new Uint32Array() }]);
    // Rows of 12 bytes, padded to 16, in more than one blob.
    const kernel = wgsl(["<xs: array<vec3u>", "ys: array<vec3u>"], "ys[i] = xs[i] + 1u;");
    const { ys } = await pool.run({ kernel, inputs: { xs: iota(1_200_003) }, outputs: ["ys"] }).result;
    same([ys.length, ys.findIndex((y, index) => y !== index + 1)], [1_200_003, -1]);
  },

  async "several jobs run at once"(pool) {
    const jobs = [...iota(12)].map((x) => pool.run({ kernel: AFFINE, inputs: { xs: [x] }, outputs: ["ys"] }));
    const results = await Promise.all(jobs.map(async (job) => (await job.result).ys[0]));
    same(results, [...iota(12)].map((x) => 3 * x + 1));
    same(new Set(await Promise.all(jobs.map((job) => job.id))).size, 12);
  },

  async "a signal cancels its job, and the pool goes on"(pool, { probe: program }) {
    const stop = new AbortController();
    const job = pool.run({ program, args: ["{}"], each: { arg: ["spin"] }, signal: stop.signal });
    const id = await job.id;
    stop.abort("enough");
    same((await refusal(job.result, "cancelled", /cancelled/)).cause, "enough");
    await job.cancel();
    same((await pool.jobs()).find((listed) => listed.id === id)?.state, "cancelled");
    await refusal(pool.run({ kernel: AFFINE, signal: stop.signal }).result, "cancelled", /cancelled/);

    const hasty = pool.run({ program, args: ["{}"], each: { arg: ["spin"] } });
    await hasty.cancel();
    same((await pool.jobs()).filter(({ state }) => state === "running" || state === "waiting"), []);
    same(await pool.run({ kernel: AFFINE, inputs: { xs: [1] } }).result, { ys: new Uint32Array([4]) });
  },

  async "an item that runs out of time is named"(pool) {
    const request = { kernel: SPINS, grid: 1, timeout: 1500 };
    const job = pool.run({ ...request, each: { "params.seed": { from: 2, to: 4 } }, keepGoing: true });
    same([await job.result, job.failures.map(({ item }) => item)], [{ ys: new Uint32Array([3, 0, 5]) }, [1]]);
    await refusal(pool.run({ ...request, set: { "params.seed": 3 } }).result, "failed", /kernel.wgsl:6 .*(raise `timeout`|needs a CPU)/);
  },
};
