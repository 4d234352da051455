// The frame: the header, messages, the keyboard, and the choice of page for the reader's stage.

import { button, byId, el, fill, notice } from "./dom.js";
import { showStatus, Waiting } from "./pages.js";
import { Screening } from "./screening.js";
import { Session } from "./session.js";
import { Voting } from "./voting.js";

const STAGES = { screening: "Screening", read: "Blinded read", consensus: "Consensus", search: "Search" };
const ACTIONS = { mark: "change to a mark", seen: "step to the next field", finish: "hand-in" };
const inWords = ({ action }) => ACTIONS[action] ?? action;

let page = null;
let pageStep;

const session = new Session({
  onState(state, how) {
    if (state.step !== pageStep) {
      pageStep = state.step;
      const Page = !state.task ? Waiting : state.stage === "screening" ? Screening : Voting;
      page = new Page(byId("work"), pageSession(state));
      showHeader(state);
      if (!byId("status").hidden) showStatus(byId("status"));
    }
    page.update(state, how);
  },
  onChange() {
    const { trouble, outbox } = session;
    const next = trouble?.status === 401 ? "" : "Trying again…";
    const text = trouble ? `${trouble.message} ${whatIsSaved()} ${next}` : "";
    if (byId("trouble").textContent !== text) Object.assign(byId("trouble"), { textContent: text, hidden: !trouble });
    const [well, badly] = outbox.length ? ["Saving…", "Not saved"] : ["All saved", "Not connected"];
    byId("saved").textContent = trouble ? badly : well;
  },
  onRefused: (failure, action) => notice(`Your ${inWords(action)} was not recorded. ${failure.message}`),
});

function whatIsSaved() {
  const { outbox } = session;
  if (!outbox.length) return page ? "Everything so far is saved." : "";
  const unsaved = outbox.length === 1 ? `${inWords(outbox[0].body)} is` : `${outbox.length} changes are`;
  return `Your last ${unsaved} not saved yet, but kept in this browser.`;
}

/** The session as a page sees it: once its step has closed, late pictures and keys find the last state of that step. */
function pageSession(first) {
  let own = first;
  const current = () => session.state.step === first.step;
  return {
    get state() { return (own = current() ? session.state : own); },
    get busy() { return session.busy; },
    get trouble() { return session.trouble; },
    get outbox() { return session.outbox; },
    act: (action, details) => current() && session.act(action, details),
  };
}

function showHeader({ project, reader, stage }) {
  document.title = `${project.name} · ${reader}`;
  fill(byId("project"), project.name);
  fill(byId("reader"), reader);
  const stages = Object.entries(STAGES).filter(([name]) => name !== "read" || project.protocol === "blinded");
  fill(byId("stages"), stages.map(([name, title]) => {
    const isPanel = name === "consensus" && stage === "panel";
    return el("li", name === stage || isPanel ? { "aria-current": "step" } : {}, isPanel ? "Panel" : title);
  }));
}

const status = { keys: ["p"], run: () => setStatusOpen(byId("status").hidden) };

function setStatusOpen(open) {
  [byId("status").hidden, byId("work").hidden] = [!open, open];
  fill(byId("pages"), button({ ...status, label: open ? "Back to the work" : "Progress" }));
  if (open) showStatus(byId("status"));
}

addEventListener("keydown", (event) => {
  const undoes = event.key === "z" && !event.altKey;
  if ((event.ctrlKey || event.metaKey || event.altKey) && !undoes) return;
  if (event.target.closest?.("button") && [" ", "Enter"].includes(event.key)) return;
  // Where the top row needs Shift for its digits, as on French keyboards, it works without.
  const digit = /^Digit([1-9])$/.exec(event.code)?.[1];
  const commands = byId("status").hidden ? [status, ...(page?.commands ?? [])] : [{ ...status, keys: ["p", "Escape"] }];
  const find = (key) => commands.find(({ keys }) => keys.includes(key));
  const command = find(event.key.length === 1 ? event.key.toLowerCase() : event.key) ?? find(digit);
  if (!command) return;
  event.preventDefault();
  if (!event.repeat || command.repeats) command.run(); // a held key must not vote on cells that flash by
});
addEventListener("beforeunload", (event) => session.outbox.length && event.preventDefault());

setStatusOpen(false);
session.run();
