// The page of a reader who has nothing to do: the stage is another's, or the study has ended.

import { card, el, fill, quiet, refill } from "../../report/static/dom.js";
import { Progress, progressList } from "./progress.js";

const AWAITED = {
  screening: "the screening",
  read: "the blinded read",
  search: "the search",
  panel: "the panel",
  consensus: "the joint decisions",
};

export class Waiting {
  commands = [];

  constructor(root, { state }) {
    const ended = state.stage === "done";
    this.holder = el("div", { class: ended ? "figures" : "stage" });
    this.results = ended && new Progress(this.holder);
    if (ended) this.holder.firstChild.after(el("p", {}, "There is nothing for you to do. These are the results."));
    fill(root, this.holder);
  }

  update(state) {
    if (this.results) return this.results.update(state);
    const note = quiet("This page moves on by itself. You can also close it, and come back by your link.");
    refill(this.holder, card(`Waiting for ${AWAITED[state.stage]}`, el("div", {}, progressList(state.progress)), note));
  }
}
