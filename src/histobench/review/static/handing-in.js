// The end of a reader's part in a stage. Until the stage closes they can still go back.

import { button, card, el, progressList, quiet } from "./dom.js";

export function handInCommand(session, allowed) {
  const run = () => allowed() && !session.busy && !session.state.task.finished && session.act("finish");
  return { keys: ["Enter"], shown: "Enter", label: "Hand in", run };
}

export function handInCard(state, title, handIn, ...others) {
  const more = el("div", { class: "buttons" }, others.map((command) => button(command)));
  if (state.task.finished) {
    const text = "This page moves on by itself when the others have handed in too.";
    const mayGrow = state.task.total < state.task.queued;
    const caveat = mayGrow && quiet("If a colleague searches further than you did, you will get those cells too.");
    return card("Handed in", el("p", {}, text), caveat, el("div", {}, progressList(state.progress)), more);
  }
  const when = state.progress.length > 1 ? "Once everyone has handed in" : "Once you hand in";
  const text = `${when}, this stage closes and can no longer be changed.`;
  return card(title, quiet(text), button(handIn, { class: "primary" }), more);
}

/** Put a card in place, unless it says the same as the one there: replacing it would swallow a click. */
export function showCard(holder, next) {
  if (holder.firstChild?.outerHTML !== next?.outerHTML) holder.replaceChildren(...(next ? [next] : []));
}
