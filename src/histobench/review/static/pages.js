// The pages with nothing to judge: waiting, and the status.

import { get } from "./api.js";
import { card, el, fill, number, progressList, quiet } from "./dom.js";
import { showCard } from "./handing-in.js";

const AWAITED = {
  screening: "the screening",
  read: "the blinded read",
  search: "the search",
  panel: "the panel",
  consensus: "the panel's joint decisions",
};

export class Waiting {
  commands = [];

  constructor(root) {
    this.holder = el("div", { class: "stage" });
    fill(root, this.holder);
  }

  update({ stage, progress }) {
    const note = quiet("This page moves on by itself. You can also close it, and come back by your link.");
    const next = "Whoever runs the project can now export the labels, or start a search for missed cells.";
    const shown = stage === "done"
      ? card("Every cell is settled", el("p", {}, next), note)
      : card(`Waiting for ${AWAITED[stage]}`, el("div", {}, progressList(progress)), note);
    showCard(this.holder, shown);
  }
}

function table({ title, header, rows }) {
  const text = (cell) => (typeof cell === "number" ? number(cell) : cell);
  const row = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, text(cell))));
  const body = el("tbody", {}, rows.map((cells) => row("td", cells)));
  return el("section", {}, el("h2", {}, title), el("table", {}, el("thead", {}, row("th", header)), body));
}

export async function showStatus(root) {
  fill(root, quiet("Counting…"));
  try {
    const { headline, tables, notes } = await get("status", 120_000);
    const remarks = [...notes, "histobench is research software, not a medical device."];
    fill(root, el("h1", {}, headline), tables.map(table), remarks.map(quiet));
  } catch (failure) {
    fill(root, el("p", {}, failure.message));
  }
}
