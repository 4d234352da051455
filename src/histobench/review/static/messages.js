// What the page says about saving, and passing notices. There is one place for a message, and the header's word comes
// from the same facts, so that no two can contradict each other.

import { byId, setText } from "../../report/static/dom.js";

const NOTICE_MS = 8000;
const ACTIONS = {
  cannot_judge: "answer",
  finish: "hand-in",
  mark: "change to a mark",
  revise: "change to a vote",
  seen: "step to the next field",
  stop: "choice to stop or go on",
  take_back: "taking back of the hand-in",
};
const inWords = ({ action }) => ACTIONS[action] ?? action;

let warning = "";
let passing = "";
let timer;

function show() {
  const node = byId("message");
  setText(node, [passing, warning].filter(Boolean).join(" "));
  node.hidden = !(warning || passing);
  node.classList.toggle("warning", Boolean(warning));
}

/** With no text, this takes the last notice away. */
export function notice(text = "") {
  passing = text;
  clearTimeout(timer);
  if (text) timer = setTimeout(notice, NOTICE_MS);
  show();
}

export function noticeRefusal(failure, action) {
  notice(`Your ${inWords(action)} was not recorded. ${failure.message}`);
}

function unsaved(outbox) {
  const what = outbox.length === 1 ? `${inWords(outbox[0].body)} is` : `${outbox.length} changes are`;
  const where = outbox.every(({ kept }) => kept) ? ", but kept in this browser" : ". Keep this page open";
  return `Your last ${what} not saved yet${where}.`;
}

export function showSaving({ state, trouble, stalled, outbox, busy, signedOut }) {
  const cause = trouble?.message ?? (stalled ? "Saving has stalled." : "");
  const work = busy ? unsaved(outbox) : state && "Everything so far is saved.";
  warning = cause && [cause, work, !signedOut && "Trying again…"].filter(Boolean).join(" ");
  const [well, badly] = busy ? ["Saving…", "Not saved yet"] : ["All saved", "Not connected"];
  setText(byId("saved"), warning ? badly : well);
  show();
}
