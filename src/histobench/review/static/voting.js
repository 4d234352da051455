// One cell at a time: the blinded read, the search, the panel and consensus.

import { Pictures } from "./api.js";
import { bar, button, el, fileName, fill, number, quiet, shortcuts } from "./dom.js";
import { drawMessage, drawScaleBar, drawTicks, surface, swatch } from "./drawing.js";
import { handInCard, handInCommand, showCard } from "./handing-in.js";

const AHEAD = 2;
const MAX_CONTEXT = 4;
const MAX_SIDE = 640;
// After a colleague's vote brings up another cell, a key that was meant for the last one must not count.
const SURPRISE_MS = 800;
const STOPPING = "You have stopped. What is left belongs to batches that a reader has begun.";
const HINTS = {
  read: "What is the cell between the ticks? Nobody sees your votes until everyone has handed in.",
  search: "A model found these cells, and likelier ones come first. Stop when the yield is no longer worth your time.",
  panel: "The readers did not agree on this cell. The panel's majority settles it.",
  consensus: "Decide together, and let one of you press the key: it counts for all.",
};

function yieldChart({ found, recent }, done, sought) {
  const bars = recent.map((block) => {
    const column = el("i");
    column.style.height = `${(3.2 * block.found) / block.judged}rem`;
    const title = `Cells ${block.start + 1} to ${block.start + block.judged}: ${block.found} found`;
    return el("div", { title }, String(block.found), column);
  });
  const last = recent.slice(-2), sum = (key) => last.reduce((total, block) => total + block[key], 0);
  const lately = recent.length > 2 ? `, lately ${sum("found")} of ${sum("judged")}` : "";
  const text = `${sought}: ${number(found)} of ${number(done)}${lately}`;
  return [el("h3", {}, "Your yield"), el("div", { class: "bars" }, bars), el("p", {}, text)];
}

export class Voting {
  #context = 0;
  #ticksHidden = false;
  #position = null;
  #rendered = null;
  #readyAt = 0;
  /** The position whose picture has been on the screen. No other can be voted on. */
  #shown = null;

  constructor(root, session) {
    const { stage, project } = session.state;
    Object.assign(this, { session, classes: project.classes, canvas: el("canvas", { role: "img" }) });
    this.pictures = new Pictures(24, () => this.#draw());
    this.#makeCommands(stage);
    const card = el("div"), place = el("div"), chart = el("div");
    const votes = el("div", { class: "votes" }), last = quiet("");
    this.parts = { card, place, chart, votes, last };
    const choices = this.choices.map((choice, index) => button(choice, {}, swatch(index), choice.label));
    const panel = [place, votes, el("div", { class: "buttons" }, choices), last, chart];
    this.stage = el("div", { class: "stage" }, this.canvas, card);
    fill(root, this.stage, el("aside", {}, panel, shortcuts(this.others), quiet(HINTS[stage])));
    new ResizeObserver(() => this.#draw()).observe(this.canvas);
  }

  #makeCommands(stage) {
    const { session } = this;
    const act = (action, details) => {
      if (!session.busy && performance.now() >= this.#readyAt) session.act(action, details);
    };
    const vote = (label) => () => {
      if (this.#task.cell && this.#shown === this.#task.done) act("vote", { position: this.#shown, label });
    };
    const undo = () => this.#task.done && act("undo", { position: this.#task.done - 1 });
    const widen = (by) => () => {
      this.#context = Math.min(Math.max(this.#context + by, 0), MAX_CONTEXT);
      this.#draw();
    };
    this.choices = this.classes.map((label, index) => ({ keys: [`${index + 1}`], label, run: vote(label) }));
    this.undo = { keys: ["z", "Backspace"], label: "Undo", run: undo };
    this.stop = { keys: ["s"], label: "Stop or go on", run: () => act("stop", { stopped: !this.#task.stopped }) };
    this.handIn = handInCommand(session, () => !this.#task.cell);
    this.others = [
      { keys: ["c", "-"], label: "More context", repeats: true, run: widen(1) },
      { keys: ["v", "+", "="], label: "Less context", repeats: true, run: widen(-1) },
      this.undo,
      { keys: ["h"], label: "Hide ticks", run: () => ((this.#ticksHidden = !this.#ticksHidden), this.#draw()) },
      ...(stage === "search" ? [this.stop] : []),
    ];
    this.commands = [...this.choices, this.handIn, ...this.others];
  }

  get #task() {
    return this.session.state.task;
  }

  update(state, { asked }) {
    const { task } = state, { parts } = this;
    this.pictures.retry();
    const goOn = { ...this.stop, label: "Go on with the search" };
    const ways = [task.done > 0 && this.undo, task.total < task.queued && goOn].filter(Boolean);
    showCard(parts.card, task.cell ? null : handInCard(state, "No cells are left", this.handIn, ...ways));
    if (JSON.stringify(task) === this.#rendered) return;
    this.#rendered = JSON.stringify(task);
    if (task.done !== this.#position) {
      if (!asked && this.#position !== null) this.#readyAt = performance.now() + SURPRISE_MS;
      [this.#position, this.#shown] = [task.done, null];
    }
    const heading = task.cell ? `Cell ${number(task.done + 1)} of ${number(task.total)}` : "All judged";
    const { image, votes } = task.cell ?? {};
    const remark = task.cell && task.stopped ? STOPPING : image && fileName(image);
    fill(parts.place, el("h2", {}, heading), bar(task.done, task.total), remark && quiet(remark));
    fill(parts.votes, votes && [el("h3", {}, "Votes"), ...votes.map((vote) => this.#voteRow(vote))]);
    fill(parts.last, task.last_vote && `Last vote: ${task.last_vote}`);
    fill(parts.chart, task.yield && yieldChart(task.yield, task.done, this.classes[0]));
    this.#draw();
  }

  #voteRow({ reader, label }) {
    const shape = label && swatch(this.classes.indexOf(label));
    return el("div", {}, el("span", {}, reader), shape, el("b", {}, label ?? "not marked"));
  }

  #want(position, context) {
    return this.pictures.want(`steps/${this.session.state.step}/cells/${position}?context=${context}`);
  }

  #draw() {
    if (!this.canvas.clientWidth) return;
    const context = surface(this.canvas), { cell, done, total } = this.#task;
    delete this.stage.dataset.showing;
    if (!cell) return;
    const [x, y] = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2];
    const { bitmap, failure } = this.#want(done, this.#context);
    if (!bitmap) return drawMessage(context, x, y, failure?.message ?? "Loading…");
    const side = Math.min(2 * x - 32, 2 * y - 32, this.#context ? Infinity : MAX_SIDE);
    const scale = side / (this.session.state.project.crop_px * 2 ** this.#context);
    context.drawImage(bitmap, x - side / 2, y - side / 2, side, side);
    if (!this.#ticksHidden) drawTicks(context, x, y, Math.min(1.7 * cell.radius_px * scale, side / 2));
    const length = drawScaleBar(context, x - side / 2, y + side / 2, scale, cell.mpp);
    this.canvas.setAttribute("aria-label", `The cell, with a scale bar of ${length}`);
    this.stage.dataset.showing = this.#shown = done;
    for (let next = done + 1; next <= done + AHEAD && next < total; next++) this.#want(next, this.#context);
  }
}
