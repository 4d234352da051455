// What a model found on a slide, as a layer over it. `draw` takes a context in screen pixels and the viewer, and
// `describe` says what is at a point of the slide.

import { number } from "./dom.js";
import { COLOURS, drawMarker, markerPath } from "./drawing.js";

const CELL_UM = 9;
const MOST_MARKERS = 1500;
const [BLACK, ...AS_PIXELS] = ["#000000", ...COLOURS].map((colour) => {
  const channels = `${colour}ff`.match(/\w\w/g).map((digits) => Number.parseInt(digits, 16));
  return new Uint32Array(Uint8Array.from(channels).buffer)[0];
});

export class CellLayer {
  /** `cells` is the base64 of four float32 for each cell: x, y, score and class. */
  constructor({ cells, classes, mpp }) {
    const text = atob(cells);
    const bytes = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
    Object.assign(this, { classes, values: new Float32Array(bytes.buffer), radius: CELL_UM / (mpp ?? 0.25) });
  }

  #within([left, top, width, height], margin) {
    const [{ values }, found] = [this, []];
    for (let at = 0; at < values.length; at += 4) {
      const [x, y] = [values[at] - left, values[at + 1] - top];
      if (x >= -margin && y >= -margin && x <= width + margin && y <= height + margin) found.push(at);
    }
    return found;
  }

  draw(context, { box, scale }) {
    const { values } = this;
    const shown = this.#within(box, 2 * this.radius);
    const each = (paint) => {
      for (const at of shown) {
        paint((values[at] - box[0]) * scale, (values[at + 1] - box[1]) * scale, values[at + 3] % COLOURS.length);
      }
    };
    if (shown.length <= MOST_MARKERS) {
      const clear = this.radius * scale;
      if (clear > 6) return each((x, y, kind) => drawMarker(context, kind, x, y, clear, 2.5));
      return each((x, y, kind) => {
        const path = markerPath(kind, x, y, shown.length > 200 ? 2 : 3.5); // too small to see into, so it is filled
        Object.assign(context, { strokeStyle: "#000000", lineWidth: 2, fillStyle: COLOURS[kind] }).stroke(path);
        context.fill(path);
      });
    }
    // Dots are written as pixels: so many calls to draw would take a browser with no GPU a good part of a second.
    const { width, height } = context.canvas;
    const picture = context.createImageData(width, height);
    const pixels = new Uint32Array(picture.data.buffer);
    const side = Math.round(2 * devicePixelRatio);
    const dot = (x, y, edge, colour) => {
      const [left, top] = [x, y].map((at) => Math.round(at * devicePixelRatio - side / 2) - edge);
      const [from, to] = [left, left + side + 2 * edge].map((at) => Math.min(Math.max(at, 0), width));
      for (let row = Math.max(top, 0); row < Math.min(top + side + 2 * edge, height); row++) {
        for (let at = row * width + from; at < row * width + to; at++) pixels[at] = colour;
      }
    };
    if (shown.length <= 10 * MOST_MARKERS) each((x, y) => dot(x, y, 1, BLACK));
    each((x, y, kind) => dot(x, y, 0, AS_PIXELS[kind]));
    context.putImageData(picture, 0, 0);
  }

  describe(x, y, scale) {
    const { values } = this;
    const away = (at) => Math.hypot(values[at] - x, values[at + 1] - y);
    const near = this.#within([x, y, 0, 0], Math.max(this.radius, 8 / scale));
    if (!near.length) return "";
    const at = near.reduce((best, other) => (away(other) < away(best) ? other : best));
    const place = [0, 1].map((axis) => Math.round(values[at + axis])).join(", ");
    return `${this.classes[values[at + 3]]}, score ${values[at + 2].toFixed(2)}, at ${place}`;
  }
}

export class PatchLayer {
  #values = null;
  #coloured = document.createElement("canvas");

  /**
   * `grid` is a picture with a pixel for each patch: red is its probability in percent, and green and blue its class.
   * Of two classes, `colours` has one for each percent, and of more one for each class.
   */
  constructor({ grid, patch_px, colours, classes }, onLoad) {
    Object.assign(this, { size: patch_px, classes });
    const image = new Image();
    image.onload = () => {
      const context = Object.assign(this.#coloured, { width: image.width, height: image.height }).getContext("2d");
      context.drawImage(image, 0, 0);
      const pixels = context.getImageData(0, 0, image.width, image.height);
      this.#values = pixels.data.slice();
      for (let at = 0; at < pixels.data.length; at += 4) {
        if (pixels.data[at + 3]) pixels.data.set(colours[classes.length === 2 ? pixels.data[at] : this.#kind(at)], at);
      }
      context.putImageData(pixels, 0, 0);
      onLoad();
    };
    image.src = grid;
  }

  #kind(at) {
    return this.#values[at + 1] + 256 * this.#values[at + 2];
  }

  draw(context, { box, scale }) {
    if (!this.#values) return;
    // Only the patches in view: a browser draws nothing if the whole grid is enlarged to millions of pixels.
    const [across, down] = [this.#coloured.width, this.#coloured.height].map((patches, axis) => {
      const first = Math.max(Math.floor(box[axis] / this.size[axis]), 0);
      const count = Math.min(Math.ceil((box[axis] + box[axis + 2]) / this.size[axis]), patches) - first;
      return [first, count, (first * this.size[axis] - box[axis]) * scale, count * this.size[axis] * scale];
    });
    context.imageSmoothingEnabled = this.size[0] * scale < 1;
    if (across[1] > 0 && down[1] > 0) context.drawImage(this.#coloured, ...across.flatMap((x, at) => [x, down[at]]));
  }

  describe(x, y) {
    const [column, row] = [Math.floor(x / this.size[0]), Math.floor(y / this.size[1])];
    const at = 4 * (row * this.#coloured.width + column);
    if (column < 0 || column >= this.#coloured.width || !this.#values?.[at + 3]) return "";
    return `${this.classes[this.#kind(at)]}: probability ${number(this.#values[at])}%`;
  }
}
