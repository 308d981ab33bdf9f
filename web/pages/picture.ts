// Draws an output of two axes on a canvas, as its rows arrive.

import { make, write } from "./dom.js";

/** A picture that fills in. */
export class Picture {
  readonly element: HTMLElement;
  readonly #context: CanvasRenderingContext2D;
  readonly #caption = make("figcaption", "fine");
  /** Packed RGBA, or else numbers that are no colours. */
  readonly #pixels: Uint32Array<ArrayBuffer>;
  #largest = 0;

  constructor(name: string, width: number, height: number) {
    const canvas = Object.assign(make("canvas", width < 256 ? "small" : ""), { width, height });
    Object.assign(canvas, { role: "img", ariaLabel: `The output ${name}` });
    // However tall it is, it fits the screen.
    canvas.style.maxWidth = `${(70 * width) / height}vh`;
    this.element = make("figure", "", canvas, this.#caption);
    this.#context = canvas.getContext("2d")!;
    this.#pixels = new Uint32Array(width * height);
  }

  /** Adds packed RGBA, or four floats in 0..1 for each pixel, from the pixel `first` on. */
  add(first: number, data: Uint32Array | Float32Array): void {
    const { width, height } = this.#context.canvas;
    const isFloat = data instanceof Float32Array;
    const pixels = isFloat
      ? new Uint32Array(new Uint8ClampedArray(data.map((channel) => channel * 255)).buffer)
      : data;
    if (pixels.length === 0) return;
    // The first rows come again when the job has had to start afresh.
    if (first === 0) {
      this.#largest = 0;
      this.#pixels.fill(0);
      this.#context.clearRect(0, 0, width, height);
    }
    this.#pixels.set(pixels, first);
    const [before, end] = [this.#largest, first + pixels.length];
    for (const pixel of pixels) if (pixel > this.#largest) this.#largest = pixel;

    // Integers with no alpha would be invisible as colours. They are counts or the like.
    const isNumbers = !isFloat && this.#largest > 0 && this.#largest < 2 ** 24;
    const isRescaled = before < 2 ** 24 && before !== this.#largest;
    const top = isRescaled ? 0 : Math.floor(first / width);
    let rows = this.#pixels.slice(top * width, Math.ceil(end / width) * width);
    if (isNumbers) rows = rows.map((value) => grey(Math.sqrt(value / this.#largest)));
    this.#context.putImageData(new ImageData(new Uint8ClampedArray(rows.buffer), width), 0, top);
    write(this.#caption, isNumbers ? `Numbers, from 0 in black to ${this.#largest} in white` : "");
  }
}

function grey(level: number): number {
  return 0xff000000 + Math.round(255 * level) * 0x010101;
}
