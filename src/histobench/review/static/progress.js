// Everyone's progress, and the figures of what is no longer blind.

import { bar, el, fill, number, quiet, refill, table } from "../../report/static/dom.js";
import { get } from "./api.js";

export function progressList(progress) {
  return progress.map(({ reader, done, total, finished }) =>
    el("div", {}, `${reader}: ${finished ? "handed in" : `${number(done)} of ${number(total)}`}`, bar(done, total)),
  );
}

/** The progress follows every state. The figures take longer, and follow only the stage and the owner's changes. */
export class Progress {
  #headline = el("h1");
  #progress = el("div", { class: "progress" });
  #figures = el("div", {}, quiet("Counting…"));
  #counted = null;

  constructor(root) {
    fill(root, this.#headline, this.#progress, this.#figures);
  }

  update({ step, round, changes, progress }) {
    refill(this.#progress, progressList(progress));
    const key = `${round}/${step}/${changes}`;
    if (key !== this.#counted) this.#count(key);
  }

  async #count(key) {
    this.#counted = key;
    const status = await get("status", 120_000).catch(() => null);
    if (key !== this.#counted) return;
    if (!status) {
      this.#counted = null; // the next state tries again
      return;
    }
    const section = ({ title, header, rows }) => el("section", {}, el("h2", {}, title), table(header, rows));
    const remarks = [...status.notes, "histobench is research software, not a medical device."];
    fill(this.#headline, status.headline);
    fill(this.#figures, status.tables.filter((each) => !each.of_progress).map(section), remarks.map(quiet));
  }
}
