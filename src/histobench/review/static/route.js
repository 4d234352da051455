// The reader's place on the route of fields, and the image that holds it.

import { get } from "./api.js";

export class Route {
  /** The field in view, or at the end their total. */
  position;
  /** The image of that field, or null while it is fetched. */
  image = null;
  /** How far this window has come, which is ahead of the server while the outbox is not empty. */
  #passed = 0;
  #fetches = 0;
  #fetching = false;

  /** `onMove` is called when another field is to be shown, and `onMarks` with an image whose marks are fresh. */
  constructor(session, { onMove, onMarks }) {
    Object.assign(this, { session, onMove, onMarks, position: session.state.task.done });
  }

  get total() {
    return this.session.state.task.total;
  }

  /** The first position that has not been screened. */
  get reached() {
    return Math.max(this.#passed, this.session.state.task.done);
  }

  get atEnd() {
    return this.position === this.total;
  }

  get field() {
    return this.fieldAt(this.position);
  }

  fieldAt(position) {
    return this.image?.fields[position - this.image.first_position];
  }

  go(position) {
    this.position = position;
    if (!this.field) {
      this.image = null;
      this.onMarks(null);
      this.fetch();
    }
    this.onMove();
  }

  /** Record that the field in view was screened, or cannot be judged, and go to the next. */
  pass(cannotJudge) {
    const { position, image } = this;
    if (!this.session.act("seen", { position, cannot_judge: cannotJudge })) return;
    image.unjudged = [...image.unjudged.filter((other) => other !== position), ...(cannotJudge ? [position] : [])];
    this.#passed = Math.max(this.#passed, position + 1);
    this.go(position + 1);
  }

  /** After each state. `stale` says that the marks here are not the server's. */
  update(stale) {
    this.#passed = 0;
    if (this.position > this.reached) this.go(this.reached);
    else if ((stale || !this.image) && !this.#fetching) this.fetch();
  }

  /** Marks that are on their way would be missing from the answer, so it waits for the next state. */
  async fetch() {
    const { session } = this;
    const fetch = ++this.#fetches;
    this.#fetching = !session.busy && !this.atEnd;
    if (!this.#fetching) return;
    const [path, acted] = [`steps/${session.state.step}/fields/${this.position}`, session.acted];
    const image = await get(path, 60_000).catch(() => null);
    if (fetch !== this.#fetches) return;
    this.#fetching = false;
    if (!image || session.acted !== acted || !session.current) return;
    const isNew = this.image === null;
    this.image = image;
    this.onMarks(image);
    if (isNew) this.onMove();
  }
}
