// The element-wise job, at sizes that need not fit in memory.

import assert from "node:assert/strict";
import { open, rm } from "node:fs/promises";
import { join } from "node:path";

/** The elements in one item of the job: the kernel's workgroup size. */
export const ITEM_ELEMENTS = 64;
const CHUNK_ELEMENTS = 1 << 22;

/** No two elements are equal, so no blob is spared its journey by being the twin of another. */
const x = (index: number): number => Math.imul(index, 0x9e3779b1);
const y = (index: number): number => 3 * x(index) + 1;

function* chunks(elements: number, value: (index: number) => number): Generator<Buffer> {
  for (let start = 0; start < elements; start += CHUNK_ELEMENTS) {
    const chunk = new Uint32Array(Math.min(CHUNK_ELEMENTS, elements - start));
    for (let i = 0; i < chunk.length; i++) chunk[i] = value(start + i);
    yield Buffer.from(chunk.buffer);
  }
}

/** Writes the job's input, and returns its arguments and a check that consumes its output. */
export async function affine(folder: string, elements: number) {
  const input = join(folder, `xs-${elements}.bin`);
  const output = join(folder, `ys-${elements}.bin`);
  const xs = await open(input, "w");
  for (const chunk of chunks(elements, x)) await xs.appendFile(chunk);
  // Otherwise the first round would pay for flushing it.
  await xs.sync();
  await xs.close();

  async function check(): Promise<void> {
    const ys = await open(output);
    assert.equal((await ys.stat()).size, 4 * elements, "the output has the wrong length");
    for (const expected of chunks(elements, y)) {
      const { buffer } = await ys.read(Buffer.alloc(expected.length));
      assert.ok(buffer.equals(expected), "the output is wrong");
    }
    await ys.close();
    await rm(output);
  }
  const job = ["bench/kernels/affine.wgsl", "--in", `xs=${input}`, "--out", `ys=${output}`];
  return { job, check, input };
}
