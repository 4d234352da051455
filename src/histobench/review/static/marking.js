// The pointer on the viewer: marking, moving, removing and panning. Each change is sent at once.

import { randomName } from "./api.js";
import { notice } from "./dom.js";

const CLICK_SLACK = 5;

export class Marking {
  /** For each change of this visit: the image, and the mark as it was before. */
  #history = [];
  #press = null;

  constructor(viewer, session, onChange) {
    Object.assign(this, { viewer, session, onChange, label: viewer.classes[0] });
    const on = (type, handle) => viewer.canvas.addEventListener(type, (event) => {
      event.preventDefault();
      if (viewer.image) handle([event.offsetX, event.offsetY], event);
    }, { passive: false });
    on("pointerdown", (at, event) => this.#down(at, event));
    on("pointermove", (at) => this.#move(at));
    on("pointerup", (at) => this.#up(at));
    on("pointercancel", () => this.#cancel());
    on("pointerleave", () => this.#hover(null));
    on("contextmenu", (at) => this.remove(this.#markAt(at)));
    on("wheel", (at, event) => viewer.zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), at));
  }

  get dragging() {
    return this.#press !== null;
  }

  remove(mark) {
    if (mark) this.#change(mark, { ...mark, label: null });
  }

  /** Only on this image, and within view: a change elsewhere would go unnoticed. */
  undo() {
    const index = this.#history.findLastIndex(({ image }) => image === this.viewer.image.id);
    if (index < 0 || this.session.trouble) return;
    const [{ before }] = this.#history.splice(index, 1);
    this.viewer.reveal(before.x, before.y);
    this.#put(before);
  }

  #change(before, after) {
    if (this.session.trouble) return;
    this.#history.push({ image: this.viewer.image.id, before });
    this.#put(after);
  }

  #put(mark) {
    const { image } = this.viewer;
    image.marks = [...image.marks.filter((other) => other.mark !== mark.mark), ...(mark.label ? [mark] : [])];
    this.session.act("mark", { ...mark, image: image.id });
    this.#hover(null);
    this.onChange();
  }

  #markAt(at) {
    const { viewer } = this, reach = Math.max(8, 0.7 * viewer.image.radius_px * viewer.view.scale);
    const distance = (mark) => Math.hypot(...viewer.toScreen(mark.x, mark.y).map((value, axis) => value - at[axis]));
    const near = viewer.markersHidden ? [] : viewer.image.marks.filter((mark) => distance(mark) <= reach);
    return near.sort((one, other) => distance(one) - distance(other))[0] ?? null;
  }

  #hover(mark) {
    if (mark !== this.viewer.hovered) this.viewer.redraw();
    this.viewer.hovered = mark;
    this.viewer.canvas.style.cursor = mark ? "move" : "";
  }

  #down(at, event) {
    if (event.button !== 0 || event.ctrlKey) return;
    this.viewer.canvas.setPointerCapture(event.pointerId);
    const mark = this.#markAt(at);
    this.#press = { at, mark, before: mark && { ...mark }, image: this.viewer.image, moved: false };
  }

  #move(at) {
    const press = this.#press, { viewer } = this;
    if (!press) return this.#hover(this.#markAt(at));
    const [dx, dy] = [at[0] - press.at[0], at[1] - press.at[1]];
    if (!(press.moved ||= Math.hypot(dx, dy) > CLICK_SLACK)) return;
    press.at = at;
    if (!press.mark) return viewer.pan(dx, dy);
    const { scale } = viewer.view;
    Object.assign(press.mark, this.#place(press.mark.x + dx / scale, press.mark.y + dy / scale, 1000));
    viewer.redraw();
  }

  #up(at) {
    const press = this.#press, { viewer } = this, dragged = { ...press?.mark };
    this.#cancel();
    if (!press || press.image !== viewer.image) return;
    if (press.mark && press.moved) this.#change(press.before, { ...dragged, ...this.#place(dragged.x, dragged.y) });
    else if (press.mark && dragged.label !== this.label) this.#change(press.before, { ...dragged, label: this.label });
    else if (!press.mark && !press.moved) this.#add(at);
  }

  #add(at) {
    const { viewer } = this;
    // With the markers hidden, a click could mark a cell a second time.
    if (viewer.markersHidden) return viewer.hideMarkers(false);
    const point = viewer.toImage(...at);
    if (viewer.within(...point).some((value, axis) => value !== point[axis])) return;
    const mark = { mark: randomName(), ...this.#place(...point) };
    const doubled = viewer.image.marks.some(({ x, y }) => Math.hypot(x - mark.x, y - mark.y) <= viewer.image.radius_px);
    this.#change({ ...mark, label: null }, { ...mark, label: this.label });
    if (doubled && !this.session.trouble) notice("That mark is very near another. If both are on one cell, press Z.");
  }

  #cancel() {
    if (this.#press?.mark) Object.assign(this.#press.mark, this.#press.before);
    this.#press = null;
    this.viewer.redraw();
  }

  #place(x, y, partsOfPixel = 1) {
    [x, y] = this.viewer.within(x, y).map((value) => Math.round(value * partsOfPixel) / partsOfPixel);
    return { x, y };
  }
}
