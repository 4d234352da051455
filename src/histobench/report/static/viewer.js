// The zoomable image of the review app and of a slide's page, which is OpenSeadragon's, and what is known of its view.
// A point on the screen is in CSS pixels from the viewer's corner, and a box is [x, y, width, height].

import { el } from "./dom.js";
import { listenToWheel } from "./wheel.js";

const MARGIN = 0.04;
/** A tile that is enlarged more than this only stands in for a sharper one. */
const SHARP_PX = 2;
const GESTURES = {
  clickToZoom: false,
  dblClickToZoom: false,
  dblClickDragToZoom: false,
  flickEnabled: false,
  pinchToZoom: true,
  scrollToZoom: false,
};
const OPTIONS = {
  drawer: "canvas",
  showNavigationControl: false,
  keyboardNavEnabled: false,
  tabIndex: -1,
  animationTime: 0,
  immediateRender: true,
  maxTilesPerFrame: 8,
  minZoomImageRatio: 0.5,
  maxZoomPixelRatio: 12,
  visibilityRatio: 0.1,
  timeout: 2 ** 31 - 1, // the review app waits out an outage
  ...Object.fromEntries(["Mouse", "Touch", "Pen", "Unknown"].map((kind) => [`gestureSettings${kind}`, GESTURES])),
};
export const holds = ([left, top, width, height], x, y) =>
  x >= left && y >= top && x <= left + width && y <= top + height;
export const overlap = (a, b) =>
  [0, 1].every((axis) => a[axis] < b[axis] + b[axis + 2] && b[axis] < a[axis] + a[axis + 2]);

export class Viewer {
  node = el("div", { class: "viewer" });
  image = null;
  field = null;
  tiles = null;
  /** Whether the view is the whole field, as it was first shown. */
  fitted = true;
  #drawn = [];
  #osd;

  /** `tilesOf(image)` gives an image's `Pyramid`. `onDraw` is called after each drawing of the image. */
  constructor(holder, tilesOf, onDraw) {
    holder.append(this.node);
    Object.assign(this, { tilesOf, onDraw });
    const osd = OpenSeadragon({ element: this.node, ...OPTIONS });
    this.#osd = osd;
    osd.addHandler("open", () => this.fit());
    osd.addHandler("after-resize", () => requestAnimationFrame(() => this.fitted && this.fit()));
    osd.addHandler("tiled-image-drawn", ({ tiledImage, tiles }) => {
      this.#drawn = tiledImage.source === this.tiles ? [...tiles] : [];
    });
    osd.addHandler("update-viewport", onDraw);
    osd.addHandler("canvas-pinch", () => Object.assign(this, { fitted: false }));
    listenToWheel(this.node, this);
  }

  get ready() {
    return this.tiles !== null && this.#osd.world.getItemAt(0)?.source === this.tiles;
  }

  get size() {
    return [this.node.clientWidth, this.node.clientHeight];
  }

  /** The part of the image's plane that is in view. */
  get box() {
    const { x, y, width, height } = this.#osd.viewport.getBounds(true);
    return [x, y, width, height].map((value) => value * this.image.width);
  }

  /** Screen pixels to each of the image's. */
  get scale() {
    return this.#osd.viewport.getContainerSize().x / this.box[2];
  }

  /** Whether the view is well wider and higher than the field, so that a drag is surely meant to pan. */
  get farOut() {
    return [2, 3].every((side) => this.box[side] > 1.5 * this.field[side]);
  }

  /** A drag pans, unless `isTaken()` says that it serves something else. */
  panUnless(isTaken) {
    for (const name of ["canvas-drag", "canvas-drag-end"]) {
      this.#osd.addHandler(name, (event) => {
        event.preventDefaultAction = isTaken();
        if (!event.preventDefaultAction) this.fitted = false;
      });
    }
  }

  /** Call `listener` with the image's point at each click or tap that is no drag. */
  onTap(listener) {
    this.#osd.addHandler("canvas-click", ({ quick, position }) => {
      if (quick && this.ready) listener(this.toImage(position.x, position.y));
    });
  }

  /** With null, nothing is shown. */
  show(image, field) {
    const same = image !== null && image.id === this.image?.id && !this.tiles.damaged.length;
    Object.assign(this, { image, field });
    this.#drawn = [];
    if (same) return this.fit();
    this.tiles = image && this.tilesOf(image);
    if (image) this.#osd.open(this.tiles);
    else this.#osd.close();
    this.onDraw();
  }

  fit() {
    if (!this.ready) return;
    const [x, y, width, height] = this.field.map((value) => value / this.image.width);
    const margin = MARGIN * Math.min(width, height);
    const bounds = new OpenSeadragon.Rect(x - margin, y - margin, width + 2 * margin, height + 2 * margin);
    this.#osd.viewport.fitBounds(bounds, true);
    this.fitted = true;
    this.#osd.forceRedraw();
  }

  /** The image's point under the screen's point `about` stays where it is. */
  zoom(factor, about = this.size.map((side) => side / 2)) {
    const { viewport } = this.#osd;
    const zoom = Math.min(Math.max(viewport.getZoom() * factor, viewport.getMinZoom()), viewport.getMaxZoom());
    viewport.zoomTo(zoom, viewport.pointFromPixel(new OpenSeadragon.Point(...about), true), true);
    this.#moved();
  }

  /** Move the view by so many screen pixels. */
  pan(dx, dy) {
    const { viewport } = this.#osd;
    viewport.panBy(viewport.deltaPointsFromPixels(new OpenSeadragon.Point(dx, dy)), true);
    this.#moved();
  }

  centreOn(x, y) {
    this.#osd.viewport.panTo(new OpenSeadragon.Point(x / this.image.width, y / this.image.width), true);
    this.#moved();
  }

  pointOf({ clientX, clientY }) {
    const { left, top } = this.node.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  toScreen(x, y) {
    const { box, scale } = this;
    return [(x - box[0]) * scale, (y - box[1]) * scale];
  }

  toImage(x, y) {
    const { box, scale } = this;
    return [box[0] + x / scale, box[1] + y / scale];
  }

  inView(x, y) {
    return holds(this.box, x, y);
  }

  /** Whether the image has been drawn at this point of it, as sharp as the view asks for. */
  isSharpAt(x, y) {
    return this.#sharpBoxes().some((box) => holds(box, x, y));
  }

  get anySharp() {
    return this.#sharpBoxes().length > 0;
  }

  /** Whether the whole field is in view, and drawn sharp. */
  get fieldIsShown() {
    const [left, top, width, height] = this.field;
    const { box: view, scale } = this;
    const boxes = this.#sharpBoxes();
    // Points so near each other that no tile fits between them.
    const along = (start, length) => {
      const steps = Math.ceil((length * scale) / 32);
      return Array.from({ length: steps + 1 }, (_, step) => start + 0.5 + ((length - 1) * step) / steps);
    };
    if (!holds(view, left, top) || !holds(view, left + width, top + height)) return false;
    return along(left, width).every((x) => along(top, height).every((y) => boxes.some((box) => holds(box, x, y))));
  }

  get fieldIsDamaged() {
    return this.tiles.damaged.some((box) => overlap(box, this.field));
  }

  preload(field) {
    this.tiles.preload(field, this.scale * devicePixelRatio);
  }

  close() {
    this.tiles = null;
    this.#osd.destroy();
  }

  #sharpBoxes() {
    const { tiles, scale } = this;
    const isSharp = ({ level }) => level === tiles.maxLevel || tiles.downsample(level) * scale <= SHARP_PX;
    return this.#drawn.filter(isSharp).map((tile) => tiles.boxOf(tile));
  }

  #moved() {
    this.#osd.viewport.applyConstraints(true);
    this.fitted = false;
    this.#osd.forceRedraw();
  }
}
