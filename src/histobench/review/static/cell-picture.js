// The picture of one cell, between four ticks, or of a whole patch, which has a `side_px`.

import { el, setText } from "../../report/static/dom.js";
import { drawTicks, ScaleBar, surface } from "../../report/static/drawing.js";
import { Pictures } from "./pictures.js";

const MAX_CONTEXT = 4;
const MAX_SIDE = 640;
const MARGIN = 12;

export class CellPicture {
  /** The position of the cell that is on the canvas, or null. */
  drawn = null;
  /** Whether the server cannot read the image of the cell that was asked for. */
  damaged = false;
  ticksHidden = false;
  #context = 0;
  #wanted = null;
  #entry = null;
  #pictures = new Pictures(24);
  #canvas = el("canvas", { role: "img", "aria-label": "The cell" });
  #scaleBar = new ScaleBar();
  #message = el("p", { class: "over-picture" });
  node = el("div", { class: "picture" }, this.#canvas, this.#scaleBar.node, this.#message);

  constructor(step, cropPx, onDraw) {
    Object.assign(this, { step, cropPx, onDraw });
    new ResizeObserver(() => this.#draw()).observe(this.#canvas);
  }

  /** `wanted` is a cell's {position, cell}, or null. The pictures of the positions `next` are fetched ahead. */
  show(wanted, next = []) {
    const same = wanted?.position === this.#wanted?.position;
    this.#wanted = wanted && { ...wanted, next };
    if (!same) this.#load();
  }

  widen(by) {
    this.#context = Math.min(Math.max(this.#context + by, 0), MAX_CONTEXT);
    this.#load();
  }

  hideTicks(hidden) {
    this.ticksHidden = hidden;
    this.#draw();
  }

  close() {
    this.#pictures.clear();
  }

  #want(position) {
    return this.#pictures.want(`steps/${this.step}/cells/${position}?context=${this.#context}`);
  }

  #load() {
    const entry = this.#wanted && this.#want(this.#wanted.position);
    this.#entry = entry;
    if (entry && !entry.bitmap) entry.settled.then(() => this.#entry === entry && this.#draw());
    this.#draw();
  }

  #draw() {
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    const context = surface(this.#canvas);
    const { bitmap, failure } = this.#entry ?? {};
    const side = Math.min(width - 2 * MARGIN, height - 2 * MARGIN, this.#context ? Infinity : MAX_SIDE);
    this.drawn = bitmap && side > 0 ? this.#wanted.position : null;
    this.damaged = Boolean(failure?.damaged);
    const why = this.damaged ? `${failure.message} Choose Skip, or Cannot judge.` : "Loading…";
    setText(this.#message, this.#entry && !bitmap ? why : "");
    this.#scaleBar.node.hidden = this.drawn === null;
    if (this.drawn !== null) {
      const { cell, next } = this.#wanted;
      const scale = side / ((cell.side_px ?? this.cropPx) * 2 ** this.#context);
      context.drawImage(bitmap, (width - side) / 2, (height - side) / 2, side, side);
      const clear = Math.min(1.7 * cell.radius_px * scale, side / 2 - 26);
      if (!this.ticksHidden && !cell.side_px) drawTicks(context, width / 2, height / 2, clear);
      this.#scaleBar.update(scale, cell.mpp, (width - side) / 2, (height - side) / 2);
      for (const position of next) this.#want(position);
    }
    this.onDraw();
  }
}
