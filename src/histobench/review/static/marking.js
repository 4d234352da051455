// What the pointer does to marks. A click adds one or selects one, and only a selected mark can be dragged: every other
// drag, and every gesture of two fingers, is left to the viewer.

import { notice } from "./messages.js";

/** How far a pointer may stray within a click, and from a marker's outline. */
const slackOf = ({ pointerType }) => (pointerType === "mouse" ? 5 : 10);
const DOUBLE_MS = 300;

export class Marking {
  /** "mark", "pan" for clicks to do nothing, or "beside" for the next one to add a mark even inside a marker. */
  tool = "mark";
  #selected = null;
  #press = null;
  /** When and where the last mark was added. The second click of a double click lands on it, and must not select it. */
  #added = { time: Number.NEGATIVE_INFINITY };
  #fingers = new Set();

  /** `page` gives the chosen `label`, says whether a click `canMark` a point of the image, and can `render`. */
  constructor(page, viewer, overlay, marks) {
    Object.assign(this, { page, viewer, overlay, marks });
    const on = (type, handle) => viewer.node.addEventListener(type, handle, { capture: true });
    on("pointerdown", (event) => this.#down(event));
    on("pointermove", (event) => this.#move(event));
    on("pointerup", (event) => this.#up(event));
    on("pointercancel", (event) => this.#end(event));
    on("contextmenu", (event) => event.preventDefault());
    viewer.panUnless(() => this.#press !== null && (this.#press.movable || !this.#press.moved));
  }

  get selected() {
    return this.marks.named(this.#selected);
  }

  /** The marks as they are to be drawn, with one that is being dragged where it is now. */
  get shown() {
    const { mark, to } = this.#press ?? {};
    return to ? this.marks.list.map((each) => (each.mark === mark.mark ? { ...each, ...to } : each)) : this.marks.list;
  }

  select(mark) {
    this.#selected = mark?.mark ?? null;
    this.page.render();
  }

  /** Forget the selection, and any gesture under way. */
  reset() {
    this.#selected = this.#press = null;
  }

  toggle(tool) {
    this.tool = this.tool === tool ? "mark" : tool;
    this.select(null);
  }

  /** The selected mark, if the reader can see it. */
  get visibleSelection() {
    const mark = this.selected;
    return mark && !this.overlay.markersHidden && this.viewer.inView(mark.x, mark.y) ? mark : null;
  }

  removeSelected() {
    const mark = this.visibleSelection;
    if (mark) this.marks.change(mark, { label: null });
    else if (this.selected) notice("The selected mark is out of sight, so nothing was removed.");
    else notice("Click a marker to select it. Then it can be removed.");
  }

  #markAt(event) {
    return this.overlay.markAt(this.marks.list, this.viewer.pointOf(event), slackOf(event));
  }

  #down(event) {
    if (event.isPrimary) this.#fingers.clear();
    this.#fingers.add(event.pointerId);
    this.#press = null;
    if (!this.viewer.ready || this.#fingers.size > 1) return this.page.render();
    const mark = this.tool === "beside" || event.shiftKey ? null : this.#markAt(event);
    const marking = this.tool !== "pan";
    if (event.button === 2 && mark && marking) this.marks.change(mark, { label: null });
    if (event.button !== 0 || event.ctrlKey) return;
    const at = this.viewer.pointOf(event);
    const point = this.viewer.toImage(...at);
    const movable = marking && mark !== null && mark === this.selected && !this.viewer.farOut;
    this.#press = { at, point, mark, movable, marking, moved: false, seen: this.page.canMark(...point) };
  }

  #move(event) {
    const press = this.#press;
    if (!press) {
      const over = this.viewer.ready && this.tool === "mark" && !event.buttons && this.#markAt(event);
      this.viewer.node.classList.toggle("over-marker", Boolean(over));
      return;
    }
    if (!this.#fingers.has(event.pointerId)) return;
    const [dx, dy] = this.viewer.pointOf(event).map((value, axis) => value - press.at[axis]);
    if (!press.moved && Math.hypot(dx, dy) > slackOf(event)) {
      press.moved = true;
      // The viewer was held still while this might have been a click, and makes up for that.
      if (!press.movable && press.last) this.viewer.pan(-press.last[0], -press.last[1]);
    }
    press.last = [dx, dy];
    if (!press.moved || !press.movable) return;
    const { scale } = this.viewer;
    press.to = this.#onImage(press.mark.x + dx / scale, press.mark.y + dy / scale);
    this.page.render();
  }

  #up(event) {
    const press = this.#press;
    this.#end(event);
    if (!press?.marking) return;
    if (press.to) this.#drop(press);
    else if (press.moved) return;
    else if (press.mark) this.#choose(press, event);
    else this.#add(press, event);
  }

  #end(event) {
    this.#fingers.delete(event.pointerId);
    this.#press = null;
    this.page.render();
  }

  #choose({ mark }, { timeStamp }) {
    const isDouble =
      timeStamp - this.#added.time < DOUBLE_MS && Math.hypot(mark.x - this.#added.x, mark.y - this.#added.y) < 1;
    if (!isDouble) this.select(mark);
  }

  #drop({ mark, to }) {
    if (this.viewer.inView(to.x, to.y) && this.viewer.isSharpAt(to.x, to.y)) this.marks.change(mark, to);
    else notice("The mark stays where it was: drop it on tissue that is in view.");
  }

  #add({ point: [x, y], seen }, { timeStamp }) {
    const { width, height } = this.viewer.image;
    this.select(null);
    if (x < 0 || y < 0 || x > width || y > height) return;
    // With the markers hidden, a click could mark a cell a second time.
    if (this.overlay.markersHidden) return notice("No mark was added, since the markers are hidden. Show them first.");
    if (!seen) return notice("No mark was added: that part of the image had not been shown yet.");
    const place = this.#onImage(x, y);
    this.tool = "mark";
    this.#added = { ...place, time: timeStamp };
    if (this.marks.add(place.x, place.y, this.page.label)) {
      notice("That mark is very near another. If both are on one cell, choose Undo.");
    }
  }

  #onImage(x, y) {
    const { width, height } = this.viewer.image;
    return { x: Math.round(Math.min(Math.max(x, 0), width)), y: Math.round(Math.min(Math.max(y, 0), height)) };
  }
}
