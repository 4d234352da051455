// Input counts only for what had been drawn on this screen, and uncovered, for a moment before the input began.

const MOMENT_MS = 300;
const covers = new Set();
const watching = new Set();
let inputBegan = 0;

for (const type of ["keydown", "pointerdown"]) {
  addEventListener(
    type,
    (event) => {
      if (!event.repeat) inputBegan = event.timeStamp;
    },
    { capture: true },
  );
}

/** Say that something lies over the work, or does no longer. */
export function setCovered(by, covered) {
  if (covers.has(by) === covered) return;
  if (covered) covers.add(by);
  else covers.delete(by);
  for (const dwell of watching) dwell.restart();
}

setCovered("another tab", document.hidden);
document.addEventListener("visibilitychange", () => setCovered("another tab", document.hidden));

export class Dwell {
  #what = null;
  #since = null;
  #frame;
  #timer;

  /** `onChange(what)` is told what input counts for, or null. A dwell that is `onTop` is never covered. */
  constructor(onChange = () => {}, { onTop = false } = {}) {
    Object.assign(this, { onChange, onTop });
    if (!onTop) watching.add(this);
  }

  /** Name what has been drawn. Null says that there is nothing to judge. */
  show(what) {
    if (what === this.#what) return;
    this.#what = what;
    this.restart();
  }

  restart() {
    cancelAnimationFrame(this.#frame);
    clearTimeout(this.#timer);
    this.#since = null;
    this.onChange(null);
    if (this.#what === null || (covers.size && !this.onTop)) return;
    this.#frame = requestAnimationFrame(() => {
      this.#since = performance.now();
      this.#timer = setTimeout(() => this.onChange(this.#what), MOMENT_MS + 20);
    });
  }

  /** Whether the input that is being handled counts. */
  get passed() {
    return this.#since !== null && inputBegan - this.#since >= MOMENT_MS;
  }

  /** The same, but early input starts the wait again, so that no stream of repeats ever gets through. */
  admits() {
    if (this.passed) return true;
    this.restart();
    return false;
  }

  close() {
    this.show(null);
    watching.delete(this);
  }
}

/** For a `Dwell`: name what is ready for input in the node's `data-ready`, which the styles follow. */
export const markReady = (node) => (what) => {
  if (what === null) delete node.dataset.ready;
  else node.dataset.ready = what;
};
