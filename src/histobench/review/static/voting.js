// One cell at a time: the blinded read, the search, the panel and consensus.

import {
  bar,
  button,
  counted,
  el,
  fileName,
  fill,
  inUnit,
  number,
  quiet,
  refill,
  tools,
} from "../../report/static/dom.js";
import { get } from "./api.js";
import { CellPicture } from "./cell-picture.js";
import { askPosition } from "./dialog.js";
import { Dwell, markReady } from "./dwell.js";
import { HandingIn } from "./handing-in.js";
import { ClassButtons } from "./instructions.js";
import { notice } from "./messages.js";
import { yieldChart } from "./yield-chart.js";

const AHEAD = 2;
const SLOW_MS = 600;
const inWords = (label) => label ?? "cannot judge";

export class Voting {
  /** A cell behind the reader that they have gone back to: its position, cell and answer. */
  #earlier = null;
  #lookups = 0;
  #fetching = false;
  /** Whether the reader asked for the previous cell while an answer was being saved. */
  #backOnceSaved = false;
  /** Why answers wait for Space: the cell came up when a key for the last one may still be on its way. */
  #held = null;
  /** The last answer that was given here: its position and words. */
  #last = null;
  /** The position that the queue had reached in the last state. */
  #place;

  constructor(root, session) {
    const { step, project } = session.state;
    this.session = session;
    this.say = (text) => inUnit(project, text);
    this.stage = el("div", { class: "stage voting" });
    this.dwell = new Dwell(markReady(this.stage));
    this.picture = new CellPicture(step, project.crop_px, () => this.#allowInput());
    this.classes = new ClassButtons(project.classes, (label) => this.#answer(label));
    this.handingIn = new HandingIn(session, () => !this.#shown);
    this.#makeCommands();
    const [card, hold, place, votes, last, chart] = ["", "hold", "place", "votes", "last", "yield"].map((name) =>
      el("div", { class: name }),
    );
    this.parts = { card, hold, place, votes, last, chart };
    const passes = el(
      "div",
      { class: "buttons pair" },
      this.passes.map((command) => button(command)),
    );
    this.controls = el(
      "div",
      { class: "controls" },
      this.classes.node,
      passes,
      last,
      chart,
      tools(this.others.map((command) => button(command))),
    );
    fill(this.stage, this.picture.node, hold, card);
    fill(root, this.stage, el("aside", {}, place, votes, this.controls));
  }

  #makeCommands() {
    const { session, picture } = this;
    const stop = () => session.busy || session.act("stop", { stopped: !this.#task.stopped });
    const goTo = () =>
      askPosition(this.say("cell"), Math.min(this.#task.done + 1, this.#task.total), (at) => this.#look(at));
    this.passes = [
      { keys: ["0"], label: "Cannot judge", run: () => this.#answer(null) },
      { keys: ["k"], label: "Skip", run: () => this.#skip() },
    ];
    this.previous = {
      keys: ["ArrowLeft", "z", "Backspace"],
      shown: "←",
      label: this.say("Previous cell"),
      run: () => this.back(),
    };
    this.goOn = { keys: [" ", "Escape"], shown: "Space", label: "Go on", run: () => this.#look(null) };
    this.stop = { keys: ["s"], label: "Stop or go on", run: stop };
    const aroundCell = [
      { keys: ["c", "-"], label: "More context", repeats: true, run: () => picture.widen(1) },
      { keys: ["v", "+", "="], label: "Less context", repeats: true, run: () => picture.widen(-1) },
      { keys: ["h"], label: "Hide ticks", run: () => picture.hideTicks(!picture.ticksHidden) },
    ];
    this.others = [
      this.previous,
      {
        keys: ["ArrowRight"],
        shown: "→",
        label: this.say("Later cell"),
        run: () => this.#earlier && this.#look(this.#earlier.position + 1),
      },
      ...(session.state.project.unit === "patch" ? [] : aroundCell),
      { keys: ["g"], label: "Go to…", run: goTo },
      ...(session.state.stage === "search" ? [this.stop] : []),
    ];
  }

  get commands() {
    if (this.#task.finished) return [this.handingIn.takeBack];
    return [...this.classes.commands, ...this.passes, ...this.others, this.goOn, this.handingIn.handIn];
  }

  get #task() {
    return this.session.state.task;
  }

  /** The cell that the screen is for, or null at the end. */
  get #shown() {
    const { position, cell } = this.#task;
    return this.#earlier ?? (cell && { position, cell });
  }

  update({ task }, { asked, stalled, refused }) {
    const before = this.#place;
    this.#place = task.position;
    if (asked || task.finished) this.#earlier = null;
    if (refused) this.#last = null;
    if (before !== undefined && task.position !== before && (!asked || refused)) this.#holdAfterColleague(before);
    else if (before !== undefined && stalled && !refused)
      this.#held = "Saved, after a delay. Go on when you are ready.";
    const goBack = this.#backOnceSaved && !this.session.busy;
    if (goBack) this.#backOnceSaved = false;
    if (goBack && !refused) this.back();
    this.#render();
  }

  /** Step back from the cell on the screen. From the queue's end or a skipped cell, that is the last one answered. */
  back() {
    if (this.#task.finished) return;
    this.#backOnceSaved = this.session.busy;
    if (this.session.busy) return;
    const from = this.#earlier ? this.#earlier.position - 1 : (this.#last?.position ?? this.#task.done - 1);
    if (from >= 0) this.#look(from);
  }

  close() {
    this.dwell.close();
    this.picture.close();
  }

  async #holdAfterColleague(position) {
    const { step, reader } = this.session.state;
    const held = "The queue has moved on, in another window or at a colleague's keyboard. This is another cell.";
    [this.#held, this.#last] = [held, null];
    if (position === null || position >= this.#task.done) return;
    const place = this.#place;
    const { answer } = await get(`steps/${step}/answers/${position}`).catch(() => ({}));
    if (!answer || this.#held !== held || this.#place !== place) return;
    const who = answer.by === reader ? "You answered in another window" : `${answer.by} has decided`;
    this.#held = `${who}: cell ${number(position + 1)} is ${answer.label ?? "one that cannot be judged"}. This is another cell.`;
    this.#render();
  }

  /** Show an earlier cell. With null, or past the last of them, show the one that the queue has reached. */
  async #look(position) {
    if (this.session.busy) return;
    const lookup = ++this.#lookups;
    let earlier = null;
    if (position !== null && position < this.#task.done) {
      this.#fetching = true; // a key that follows at once is meant for the earlier cell
      this.#allowInput();
      const slow = setTimeout(() => notice("Waiting for the server to send the earlier one…"), SLOW_MS);
      earlier = await get(`steps/${this.session.state.step}/answers/${position}`).catch((failure) => {
        notice(`That cell cannot be shown. ${failure.message}`);
        return this.#earlier;
      });
      clearTimeout(slow);
    }
    if (lookup !== this.#lookups) return;
    [this.#earlier, this.#held, this.#fetching] = [earlier, null, false];
    this.#render();
  }

  /** Whether an answer that is given now is about the cell on the screen. */
  #admits(needsPicture) {
    if (!this.#shown || this.session.busy || this.#task.finished) return false;
    if (this.#holding || (needsPicture && this.picture.damaged)) return false; // the screen says why
    if (this.dwell.admits()) return true;
    if (this.#fetching) {
      notice("The earlier one has not come yet, so that was not recorded.");
      return false;
    }
    notice("That came before the cell had been on the screen for a moment, and was not recorded.");
    return false;
  }

  #answer(label) {
    if (!this.#admits(label !== null)) return;
    const { position, answer } = this.#shown;
    // Even the same class is sent: a colleague may have changed the answer since it was fetched.
    if (answer) this.#send("revise", { position, label, was: answer.label }, inWords(label));
    else if (label === null) this.#send("cannot_judge", { position }, inWords(label));
    else this.#send("vote", { position, label }, label);
  }

  #skip() {
    if (!this.#admits(false)) return;
    const { position, answer } = this.#shown;
    if (answer) return this.#look(null);
    if (this.#task.done === this.#task.total && this.#task.skipped === 1) {
      return notice("This is the last cell without an answer. Choose a class, or Cannot judge.");
    }
    this.#send("skip", { position }, "skipped");
  }

  #send(action, details, words) {
    if (!this.session.act(action, details)) return;
    this.#last = { position: details.position, words };
    this.#allowInput();
  }

  get #holding() {
    return this.#held !== null && !this.#earlier && this.#shown !== null;
  }

  #allowInput() {
    const { drawn, damaged } = this.picture;
    const position = this.#shown?.position;
    const open = !this.session.busy && !this.#holding && !this.#fetching && (drawn === position || damaged);
    this.stage.classList.toggle("saving", this.session.busy);
    if (drawn === null) delete this.stage.dataset.showing;
    else this.stage.dataset.showing = drawn;
    this.dwell.show(open ? (position ?? null) : null);
  }

  #remark() {
    const { done, total, skipped, stopped } = this.#task;
    const { position, cell, answer } = this.#shown;
    const waiting = skipped && `${counted(skipped, "skipped cell")} to come back to.`;
    const remarks = [
      cell.image && fileName(cell.image),
      !answer && position < done ? this.say("You skipped this cell.") : waiting && this.say(waiting),
      stopped && done < total && "You have stopped. What is left belongs to batches that a reader has begun.",
    ];
    return remarks.filter(Boolean).map(quiet);
  }

  #holdCard() {
    const { answer } = this.#earlier ?? {};
    const text = this.#holding
      ? this.#held
      : answer &&
        `${this.say("An earlier cell")}, answered: ${inWords(answer.label)}. Choose a class to change that alone.`;
    return text && [el("p", {}, text), button(this.goOn, { class: "primary" })];
  }

  #render() {
    const { project, task } = this.session.state;
    const { parts } = this;
    const shown = this.#shown;
    const answered = task.done - task.skipped;
    if (!shown) this.#held = null;
    const goOn = task.total < task.queued && { ...this.stop, label: "Go on with the search" };
    const ways = [task.done > 0 && this.previous, goOn].filter(Boolean);
    const end = task.total < task.queued ? "You have stopped the search" : this.say("No cells are left");
    refill(parts.card, !shown && this.handingIn.card(end, ways));
    refill(parts.hold, shown && this.#holdCard());
    const heading = shown
      ? `Cell ${number(shown.position + 1)} of ${number(task.total)}`
      : `${counted(answered, "cell")} answered`;
    refill(parts.place, el("h2", {}, this.say(heading)), bar(answered, task.total), shown && this.#remark());
    const voteRow = ({ reader, label, cannot_judge: abstained }) =>
      el("div", {}, el("span", {}, reader), el("b", {}, label ?? (abstained ? "cannot judge" : "not marked")));
    refill(parts.votes, shown?.cell.votes && [el("h3", {}, "Votes"), ...shown.cell.votes.map(voteRow)]);
    refill(
      parts.last,
      this.#last && quiet(`${this.say("Cell")} ${number(this.#last.position + 1)}: ${this.#last.words}`),
    );
    refill(parts.chart, task.yield && yieldChart(task.yield, answered, project.classes[0]));
    this.classes.update(project, shown?.answer?.label);
    this.controls.inert = task.finished;
    const ahead = Array.from({ length: AHEAD }, (_, step) => task.done + 1 + step).filter((at) => at < task.total);
    this.picture.show(shown, ahead);
    this.#allowInput();
  }
}
