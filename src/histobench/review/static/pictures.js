// The pictures that were used last, or that will be needed next.

import { getPicture, pause } from "./api.js";

const RETRY_MS = 1000;

export class Pictures {
  #entries = new Map();

  constructor(limit) {
    this.limit = limit;
  }

  /**
   * An entry whose promise `settled` ends once it holds a `bitmap` or a `failure`. Through an outage the picture is
   * asked for again and again. One that failed is forgotten, so that the next visit tries anew.
   */
  want(path) {
    const entry = this.#entries.get(path) ?? {};
    this.#entries.delete(path);
    this.#entries.set(path, entry);
    entry.settled ??= this.#load(path, entry);
    if (this.#entries.size > this.limit) this.#entries.delete(this.#entries.keys().next().value);
    return entry;
  }

  clear() {
    this.#entries.clear();
  }

  async #load(path, entry) {
    for (; ; await pause(RETRY_MS)) {
      try {
        entry.bitmap = await getPicture(path);
        return entry;
      } catch (failure) {
        const wanted = this.#entries.get(path) === entry;
        if (wanted && !failure.damaged && !failure.final) continue;
        if (wanted) this.#entries.delete(path);
        return Object.assign(entry, { failure });
      }
    }
  }
}
