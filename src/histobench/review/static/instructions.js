// What the task is, what each class means, and how this stage is worked.

import { button, el, inUnit } from "../../report/static/dom.js";
import { swatch } from "../../report/static/drawing.js";
import { openDialog } from "./dialog.js";
import { stageTitle } from "./header.js";

const ANSWERS = "Skip puts a cell off until the end. Cannot judge is for a cell that is blurred, folded or not shown.";

function howTo({ stage, project }) {
  const blind = project.readers > 1 && "Nobody sees your votes until everyone has handed in.";
  return {
    screening: [
      "You are led over the tissue field by field. Choose a class, and click or tap the centre of each such cell in the bright frame.",
      "Drag to pan, and use the wheel or pinch to zoom. Click a marker to select it: then you can drag it, remove it, or give it another class.",
    ],
    read: ["Cells come one at a time. Choose the class of the cell between the four ticks.", ANSWERS, blind],
    search: [
      "A model has looked for cells that were missed, and its likelier finds come first. Choose the class of the cell between the four ticks.",
      "Stop when the yield is no longer worth your time.",
      ANSWERS,
      blind,
    ],
    panel: [
      "The readers did not settle these cells. You see their votes, but not the panel's. Choose the class of the cell between the four ticks.",
      ANSWERS,
    ],
    consensus: [
      "These cells are not settled. Decide each together, and let one of you enter the class: it counts for all.",
      "Skip puts a cell off until the end. Cannot judge excludes it from the labels.",
    ],
  }[stage];
}

const storageKey = ({ project, reader, stage }) => `histobench-told/${project.id}/${reader}/${stage}`;
const wording = ({ project }) => JSON.stringify([project.task, project.meanings]);
/** The wording that this page has gone by, for each key. Another tab's dialog does not stand for a change to it. */
const told = new Map();

/** Whether the reader has been shown this stage's instructions in this browser, as they are worded now. */
export function wasTold(state) {
  const key = storageKey(state);
  if (!told.has(key)) told.set(key, localStorage.getItem(key));
  return told.get(key) === wording(state);
}

export function showInstructions(state) {
  const { task, classes, meanings } = state.project;
  const entries = classes.flatMap((name, index) => [
    el("dt", {}, el("kbd", {}, `${index + 1}`), swatch(index), name),
    el("dd", {}, meanings[index]),
  ]);
  const steps = (howTo(state) ?? []).filter(Boolean).map((text) => el("p", {}, inUnit(state.project, text)));
  const content = [el("p", { class: "task" }, task), el("dl", {}, entries), ...steps];
  const title = state.task ? `Your task: ${stageTitle(state.stage, state.project).toLowerCase()}` : "The task";
  openDialog(title, state.task ? content : content.slice(0, 2), {
    keys: ["Enter", " "],
    shown: "Enter",
    label: "Go on",
  });
  told.set(storageKey(state), wording(state));
  try {
    if (state.task) localStorage.setItem(storageKey(state), wording(state));
  } catch {
    // The storage is full, so the next visit shows them again.
  }
}

/** A button for each class, with its meaning. `choose(label)` is run by it and by the class's digit. */
export class ClassButtons {
  constructor(classes, choose) {
    this.commands = classes.map((label, index) => ({ keys: [`${index + 1}`], label, run: () => choose(label) }));
    this.buttons = this.commands.map((command, index) => {
      const words = el("span", { class: "words" }, el("b", {}, command.label), el("small"));
      return button(command, {}, swatch(index), words, el("span", { class: "count" }));
    });
    this.node = el("div", { class: classes.length > 4 ? "classes many" : "classes" }, this.buttons);
  }

  update({ classes, meanings }, chosen, counts = []) {
    this.buttons.forEach((node, index) => {
      node.setAttribute("aria-pressed", classes[index] === chosen);
      node.title = `${classes[index]}${meanings[index] && `: ${meanings[index]}`}`;
      for (const [part, text] of [
        ["small", meanings[index]],
        [".count", `${counts[index] ?? ""}`],
      ]) {
        if (node.querySelector(part).textContent !== text) node.querySelector(part).textContent = text;
      }
    });
  }
}
