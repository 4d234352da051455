// The frame: it gives the reader the page for their stage, and lays the progress and the instructions over it.

import { button, byId, fill } from "../../report/static/dom.js";
import { listenToKeys } from "../../report/static/keys.js";
import { catchBack } from "./back.js";
import { closeDialog, dialogCommands } from "./dialog.js";
import { setCovered } from "./dwell.js";
import { showHeader } from "./header.js";
import { showInstructions, wasTold } from "./instructions.js";
import { notice, noticeRefusal, showSaving } from "./messages.js";
import { Progress } from "./progress.js";
import { Screening } from "./screening.js";
import { Session } from "./session.js";
import { Voting } from "./voting.js";
import { Waiting } from "./waiting.js";

let page = null;
let pageKey = null;
let progress = null;

const keyOf = ({ round, step, task }) => `${round}/${step}/${Boolean(task)}`;
const session = new Session({ onState, onChange: () => showSaving(session), onRefused: noticeRefusal });

function onState(state, how) {
  const [isNew, isFirst] = [keyOf(state) !== pageKey, page === null];
  if (isNew) {
    pageKey = keyOf(state);
    closeDialog();
    if (!how.refused) notice();
    page?.close?.();
    const Page = !state.task ? Waiting : state.stage === "screening" ? Screening : Voting;
    page = new Page(byId("work"), pageSession(state));
  }
  // A stage that begins under the reader's hands must not take the keys that were meant for the last one.
  if (state.task && !state.task.finished && ((isNew && !isFirst) || !wasTold(state))) showInstructions(state);
  showHeader(state);
  page.update(state, how);
  progress?.update(state);
}

/** The session as a page sees it: once its step has closed, late pictures and keys find the last state of that step. */
function pageSession(first) {
  let own = first;
  return {
    /** How many actions the page has made. */
    acted: 0,
    get current() {
      return keyOf(session.state) === keyOf(first);
    },
    get state() {
      if (this.current) own = session.state;
      return own;
    },
    get busy() {
      return session.busy;
    },
    /** Returns whether the action is on its way. */
    act(action, details) {
      if (!this.current || session.signedOut) return false;
      notice();
      this.acted++;
      session.act(action, details);
      return true;
    },
  };
}

const help = { keys: ["i", "?"], label: "Instructions", run: () => session.state && showInstructions(session.state) };
const toggleProgress = { keys: ["p"], run: () => showProgress(!progress) };

function showProgress(open) {
  progress = open ? new Progress(byId("status")) : null;
  if (session.state) progress?.update(session.state);
  byId("status").hidden = !open;
  byId("work").inert = open;
  setCovered("progress", open);
  fill(byId("pages"), button(help), button({ ...toggleProgress, label: open ? "Back to the work" : "Progress" }));
}

listenToKeys(() => {
  const own = progress ? [{ ...toggleProgress, keys: ["Escape"] }] : (page?.commands ?? []);
  return dialogCommands() ?? [help, toggleProgress, ...own];
});
catchBack(() => {
  if (dialogCommands()) closeDialog();
  else if (progress) showProgress(false);
  else page?.back?.();
});
addEventListener("beforeunload", (event) => session.busy && event.preventDefault());

showProgress(false);
session.run();
