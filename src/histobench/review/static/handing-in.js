// The end of a reader's part in a stage. Handing in shows a summary and asks, and so does taking it back.

import { button, card, counted, el, quiet, table } from "../../report/static/dom.js";
import { get } from "./api.js";
import { openDialog } from "./dialog.js";
import { notice } from "./messages.js";
import { progressList } from "./progress.js";

// Not Enter, which opened the question and may still be held or struck again.
const yes = (label, run) => ({ keys: ["y"], label, run });

function summaryOf({ stage }, { counts, cannot_judge: unjudged, not_reached: left, closes_stage: closes }) {
  const marking = stage === "screening";
  const rows = Object.entries(counts);
  if (unjudged) rows.push([marking ? "Fields that you cannot judge" : "Cannot judge", unjudged]);
  const empty = !Object.values(counts).some(Boolean) && (marking ? "marked no cell" : "given no cell a class");
  const then = closes
    ? "This closes the stage. Only whoever runs the project can reopen it."
    : "The stage closes when the others have handed in too. Until then you can take this back.";
  return [
    table([marking ? "Your marks" : stage === "consensus" ? "Your joint decisions" : "Your votes", ""], rows),
    empty && el("p", { class: "caution" }, `You have ${empty}.`),
    left > 0 && quiet(`You stopped before the last ${counted(left, "candidate")}.`),
    el("p", {}, then),
  ];
}

export class HandingIn {
  /** `atEnd()` says whether the page shows the end of the work. */
  constructor(session, atEnd) {
    Object.assign(this, { session, atEnd });
    this.handIn = { keys: ["Enter"], shown: "Enter", label: "Hand in…", run: () => this.#ask() };
    this.takeBack = { keys: ["t"], label: "Take back the hand-in…", run: () => this.#askToTakeBack() };
  }

  /** The card for the end of the work. `ways` are the commands that lead back into it. */
  card(title, ways) {
    const { task, progress } = this.session.state;
    if (!task.finished) {
      const back = el(
        "div",
        { class: "buttons" },
        ways.map((command) => button(command)),
      );
      return card(
        title,
        quiet("You will see a summary before you hand in."),
        button(this.handIn, { class: "primary" }),
        back,
      );
    }
    const text = el("p", {}, "This page moves on by itself when the others have handed in too.");
    const more = task.total < task.queued && quiet("If a colleague searches further, you will get those cells too.");
    return card("Handed in", text, more, el("div", {}, progressList(progress)), button(this.takeBack));
  }

  async #ask() {
    const { session } = this;
    const ready = () => this.atEnd() && !session.busy && session.current && !session.state.task.finished;
    if (!ready()) return;
    try {
      const summary = await get(`steps/${session.state.step}/summary`, 60_000);
      const accept = yes("Yes, hand in", () => session.act("finish", { summary }));
      if (ready()) openDialog("Hand in?", summaryOf(session.state, summary), accept, "Not yet");
    } catch (failure) {
      notice(`Nothing was handed in. ${failure.message}`);
    }
  }

  #askToTakeBack() {
    const text = el("p", {}, "You can then change your work. The stage stays open until you hand in again.");
    const accept = yes("Yes, take it back", () => this.session.act("take_back"));
    if (!this.session.busy) openDialog("Take back the hand-in?", text, accept, "Leave it handed in");
  }
}
