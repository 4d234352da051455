// A tiled image that can be zoomed and panned, with the current field and the marks on it.

import { Pictures } from "./api.js";
import { el } from "./dom.js";
import { drawMarker, drawMessage, drawScaleBar, strokeWithEdge, surface } from "./drawing.js";

const TILE_PX = 512;
const MAX_SCALE = 12;
const MARGIN = 28;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Viewer {
  canvas = el("canvas", { class: "marking", role: "img" });
  image = null;
  field = null;
  /** The image's point at the canvas's centre, and screen pixels per image pixel. */
  view = { x: 0, y: 0, scale: 1 };
  /** Whether the whole field has been on the screen, with all of its pixels. */
  shown = false;
  markersHidden = false;
  hovered = null;
  #fitted = true;
  #drawing = false;

  constructor(step, classes, onDraw) {
    Object.assign(this, { step, classes, onDraw });
    this.tiles = new Pictures(200, () => this.redraw());
    new ResizeObserver(() => (this.#fitted ? this.fit() : this.redraw())).observe(this.canvas);
  }

  get size() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  show(image, field) {
    Object.assign(this, { image, field, shown: false, hovered: null, markersHidden: false });
    this.fit();
  }

  fit() {
    if (!this.field || this.size.some((side) => side <= 2 * MARGIN)) return;
    this.view = this.#viewOf(this.field);
    this.#fitted = true;
    this.redraw();
  }

  /** Keep the image's point under the screen position `about` where it is. */
  zoom(factor, about = this.size.map((side) => side / 2)) {
    const [x, y] = this.toImage(...about), [width, height] = this.size;
    const whole = Math.min(width / this.image.width, height / this.image.height, 1) * 0.9;
    this.view.scale = clamp(this.view.scale * factor, whole, MAX_SCALE);
    const [nowX, nowY] = this.toScreen(x, y);
    this.pan(nowX - about[0], nowY - about[1]);
  }

  pan(dx, dy) {
    const { x, y, scale } = this.view;
    [this.view.x, this.view.y] = this.within(x + dx / scale, y + dy / scale);
    this.#fitted = false;
    this.redraw();
  }

  reveal(x, y) {
    const [across, down] = this.toScreen(x, y), [width, height] = this.size;
    if (across < 0 || down < 0 || across > width || down > height) this.pan(width / 2 - across, height / 2 - down);
  }

  hideMarkers(hidden) {
    this.markersHidden = hidden;
    this.redraw();
  }

  within(x, y) {
    return [clamp(x, 0, this.image.width), clamp(y, 0, this.image.height)];
  }

  toScreen(x, y) {
    const [width, height] = this.size, { view } = this;
    return [(x - view.x) * view.scale + width / 2, (y - view.y) * view.scale + height / 2];
  }

  toImage(x, y, view = this.view) {
    const [width, height] = this.size;
    return [(x - width / 2) / view.scale + view.x, (y - height / 2) / view.scale + view.y];
  }

  /** The one tile that holds the whole image. */
  overview() {
    const level = this.#topLevel;
    return { bitmap: this.tiles.want(this.#path(level, 0, 0)).bitmap, span: TILE_PX * 2 ** level };
  }

  preload(field) {
    for (const tile of this.#tilesOf(this.#viewOf(field))) this.tiles.want(tile.path);
  }

  redraw() {
    if (this.#drawing) return;
    this.#drawing = true;
    requestAnimationFrame(() => {
      this.#drawing = false;
      if (this.image && this.canvas.clientWidth) this.#draw();
    });
  }

  get #topLevel() {
    return Math.max(0, Math.ceil(Math.log2(Math.max(this.image.width, this.image.height) / TILE_PX)));
  }

  #path(level, column, row) {
    return `steps/${this.step}/images/${this.image.id}/tiles/${level}/${column}/${row}`;
  }

  #viewOf([x, y, width, height]) {
    const [across, down] = this.size.map((side) => side - 2 * MARGIN);
    return { x: x + width / 2, y: y + height / 2, scale: Math.min(across / width, down / height) };
  }

  #tilesOf(view) {
    const level = clamp(Math.floor(-Math.log2(view.scale * devicePixelRatio)), 0, this.#topLevel);
    const span = TILE_PX * 2 ** level, tiles = [];
    const [left, top] = this.within(...this.toImage(0, 0, view));
    const [right, bottom] = this.within(...this.toImage(...this.size, view));
    for (let row = Math.floor(top / span); row * span < bottom; row++) {
      for (let column = Math.floor(left / span); column * span < right; column++) {
        tiles.push({ path: this.#path(level, column, row), box: [column * span, row * span, span, span] });
      }
    }
    return tiles;
  }

  /** On whole screen pixels, so that no seam shows between tiles. */
  #onScreen([x, y, width, height]) {
    const snap = (value) => Math.round(value * devicePixelRatio) / devicePixelRatio;
    const [left, top, right, bottom] = [...this.toScreen(x, y), ...this.toScreen(x + width, y + height)].map(snap);
    return [left, top, right - left, bottom - top];
  }

  #draw() {
    const context = surface(this.canvas), [width, height] = this.size, { image, view } = this;
    const tiles = this.#tilesOf(view).map((tile) => ({ ...tile, ...this.tiles.want(tile.path) }));
    context.save();
    context.rect(...this.#onScreen([0, 0, image.width, image.height]));
    context.clip();
    const complete = tiles.every((tile) => tile.bitmap), { bitmap, span } = this.overview();
    if (bitmap && !complete) context.drawImage(bitmap, ...this.#onScreen([0, 0, span, span]));
    for (const tile of tiles) if (tile.bitmap) context.drawImage(tile.bitmap, ...this.#onScreen(tile.box));
    context.restore();
    if (!this.markersHidden) this.#drawOverlay(context);
    const failure = tiles.find((tile) => tile.failure)?.failure;
    if (!complete) drawMessage(context, width / 2, height - 22, failure?.message ?? "Loading…");
    this.shown ||= complete && this.#fitted;
    this.onDraw();
  }

  #drawOverlay(context) {
    const [left, top, across, down] = this.#onScreen(this.field), [width, height] = this.size;
    const field = [left - 2, top - 2, across + 4, down + 4]; // the frame covers none of it
    context.beginPath();
    context.rect(0, 0, width, height);
    context.rect(...field);
    context.fillStyle = "#17191d48";
    context.fill("evenodd");
    context.beginPath();
    context.rect(...field);
    strokeWithEdge(context, "#ffffff", 1);
    const clear = Math.max(6, 1.5 * this.image.radius_px * this.view.scale);
    for (const mark of this.image.marks) {
      const [x, y] = this.toScreen(mark.x, mark.y), reach = 2 * clear;
      if (x < -reach || y < -reach || x > width + reach || y > height + reach) continue;
      drawMarker(context, this.classes.indexOf(mark.label), x, y, clear, mark === this.hovered ? 4.5 : 2.5);
    }
    const length = drawScaleBar(context, 10, height - 10, this.view.scale, this.image.mpp);
    this.canvas.setAttribute("aria-label", `${this.image.name}, with a scale bar of ${length}`);
  }
}
