// The reader's marks on the image in view. Each change is sent at once, and can be undone.

import { randomName } from "./api.js";

export class Marks {
  list = [];
  /** How many changes the server will count once the outbox is empty. Any more are another window's. */
  revision = null;
  #image = null;
  /** For each change of this visit: the image, and the mark as it was before. */
  #history = [];

  constructor(session, onChange) {
    Object.assign(this, { session, onChange });
  }

  load(image) {
    this.#image = image;
    this.list = image?.marks ?? [];
    this.revision = image?.revision ?? null;
  }

  named(name) {
    return this.list.find((mark) => mark.mark === name) ?? null;
  }

  /** Returns whether the new mark lies within the radius of another. */
  add(x, y, label) {
    const near = this.list.some((mark) => Math.hypot(mark.x - x, mark.y - y) <= this.#image.radius_px);
    const mark = { mark: randomName(), x, y };
    return this.change({ ...mark, label: null }, { label }, { apart: !near }) && near;
  }

  /** A `label` of null removes the mark. Returns whether the change was made. */
  change(mark, changes, details = {}) {
    const made = this.#put({ ...mark, ...changes }, details);
    if (made) this.#history.push({ image: this.#image.id, before: mark });
    return made;
  }

  /** Undo the last change on this image, and return the mark as it is again. */
  undo() {
    const index = this.#history.findLastIndex(({ image }) => image === this.#image.id);
    return index >= 0 && this.#put(this.#history[index].before) ? this.#history.splice(index, 1)[0].before : null;
  }

  #put(mark, details = {}) {
    if (!this.session.act("mark", { ...mark, image: this.#image.id, ...details })) return false;
    this.list = [...this.list.filter((other) => other.mark !== mark.mark), ...(mark.label ? [mark] : [])];
    this.revision++;
    this.onChange();
    return true;
  }
}
