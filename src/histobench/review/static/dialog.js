// The one dialog. While it is open, only its own commands can be run.

import { button, byId, el, fill, quiet } from "../../report/static/dom.js";
import { Dwell, markReady, setCovered } from "./dwell.js";

const node = byId("dialog");
const dwell = new Dwell(markReady(node), { onTop: true });
let commands = null;

export const dialogCommands = () => commands;

export function closeDialog() {
  commands = null;
  node.close();
  dwell.show(null);
  setCovered("dialog", false);
}

node.addEventListener("close", () => node.open || closeDialog());

/** `accept` is the command that closes it and goes on. `decline` labels the button that only closes it, if any. */
export function openDialog(title, content, accept, decline) {
  const run = () => {
    if (!dwell.admits() || accept.allowed?.() === false) return;
    closeDialog();
    accept.run?.();
  };
  commands = [
    { ...accept, run },
    { keys: ["Escape"], shown: "Esc", label: decline, run: closeDialog },
  ];
  const buttons = [button(commands[0], { class: "primary" }), decline && button(commands[1])];
  fill(node, el("h1", {}, title), el("div", { class: "content" }, content), el("footer", {}, buttons));
  if (!node.open) node.showModal();
  (node.querySelector("input") ?? node).focus(); // not a button, which a held Enter would press
  setCovered("dialog", true);
  dwell.show(null);
  dwell.show(title);
}

/** Ask for the number of a cell or a field, from 1 to `last`, and give `go` its position. */
export function askPosition(noun, last, go) {
  const input = el("input", { type: "number", min: 1, max: last, required: "", "aria-label": `Number of the ${noun}` });
  const accept = {
    keys: ["Enter"],
    shown: "Enter",
    label: "Go",
    allowed: () => input.reportValidity(),
    run: () => go(input.valueAsNumber - 1),
  };
  openDialog(`Go to a ${noun}`, [quiet(`From 1 to ${last}, as far as you have come.`), input], accept, "Stay here");
}
