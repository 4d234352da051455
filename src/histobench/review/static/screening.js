// Guided screening: the route of fields, and the panel beside the viewer.

import { get } from "./api.js";
import { bar, button, el, fileName, fill, number, quiet, shortcuts } from "./dom.js";
import { swatch } from "./drawing.js";
import { handInCard, handInCommand, showCard } from "./handing-in.js";
import { Marking } from "./marking.js";
import { drawMinimap } from "./minimap.js";
import { Viewer } from "./viewer.js";

const PAN_PX = 120;

export class Screening {
  /** The place on the route that is in view. It is the total at the end, and null while an image loads. */
  #position = null;
  #wanted = null;
  #done = null;
  #loads = 0;

  constructor(root, session) {
    const { step, project } = session.state;
    this.session = session;
    this.viewer = new Viewer(step, project.classes, () => this.#drawn());
    this.marking = new Marking(this.viewer, session, () => this.#render());
    this.#makeCommands(project.classes);
    this.parts = { card: el("div"), place: el("div"), classes: el("div", { class: "buttons" }) };
    this.minimap = el("canvas", { class: "minimap", role: "img" });
    const help = quiet("Click to mark a cell, or to give a mark the chosen class. Drag to move a mark or to pan.");
    this.stage = el("div", { class: "stage" }, this.viewer.canvas, this.parts.card);
    const panel = [this.parts.place, this.minimap, this.parts.classes, button(this.next, { class: "primary" })];
    fill(root, this.stage, el("aside", {}, panel, shortcuts(this.others), help));
  }

  #makeCommands(classes) {
    const { viewer, marking } = this;
    const choose = (label) => () => ((marking.label = label), this.#render());
    const pan = (key, dx, dy) => ({ keys: [key], repeats: true, run: () => viewer.pan(dx * PAN_PX, dy * PAN_PX) });
    this.choices = classes.map((label, index) => ({ keys: [`${index + 1}`], label, run: choose(label) }));
    this.next = { keys: [" ", "ArrowRight"], shown: "Space", label: "Next field", run: () => this.#forward() };
    this.back = { keys: ["ArrowLeft"], shown: "←", label: "Previous field", run: () => this.#backward() };
    this.handIn = handInCommand(this.session, () => this.#position === this.#task.total);
    this.others = [
      this.back,
      { keys: ["z"], label: "Undo", run: () => marking.undo() },
      { keys: ["+", "="], label: "Zoom in", repeats: true, run: () => viewer.zoom(1.4) },
      { keys: ["-"], shown: "−", label: "Zoom out", repeats: true, run: () => viewer.zoom(1 / 1.4) },
      { keys: ["f"], label: "Fit the field", run: () => viewer.fit() },
      { ...pan("d", 1, 0), shown: "WASD", label: "Pan" },
      { keys: ["x", "Delete", "Backspace"], label: "Remove mark", run: () => marking.remove(viewer.hovered) },
      { keys: ["h"], label: "Hide markers", run: () => viewer.hideMarkers(!viewer.markersHidden) },
    ];
    const pans = [pan("a", -1, 0), pan("w", 0, -1), pan("s", 0, 1)];
    for (const command of [...this.others, ...pans]) {
      const { run } = command;
      command.run = () => viewer.image && !marking.dragging && run();
    }
    this.commands = [...this.choices, this.next, this.handIn, ...this.others, ...pans];
  }

  get #task() {
    return this.session.state.task;
  }

  update({ task }, { refused }) {
    this.viewer.tiles.retry();
    if (task.done !== this.#done || refused) this.#go((this.#done = task.done), refused);
    else if (this.#position === null && !this.#loads) this.#go(this.#wanted, true);
    else this.#renderCard();
  }

  #forward() {
    const position = this.#position, { done, total } = this.#task;
    if (position === null || position === total || this.session.trouble || this.marking.dragging) return;
    if (position < done) return this.#go(position + 1);
    if (!this.viewer.shown) return this.viewer.fit();
    if (!this.session.outbox.some(({ body }) => body.action === "seen")) this.session.act("seen", { position });
  }

  #backward() {
    if (this.#position > 0) this.#go(this.#position - 1);
  }

  async #go(position, reload = false) {
    const place = Math.min(position, this.#task.total - 1);
    let { image } = this.viewer;
    this.#wanted = position;
    if (reload || !image?.fields[place - image.first_position]) {
      this.#position = this.viewer.image = null; // nothing can be marked on an image that is leaving
      this.#render();
      // Marks on their way would be missing from the answer. `update` comes back here when they are saved.
      if (this.session.outbox.length) return;
      this.#loads++;
      image = await get(`steps/${this.session.state.step}/fields/${place}`, 60_000).catch(() => null);
      this.#loads--;
      if (!image || this.#wanted !== position) return;
    }
    this.#position = position;
    this.viewer.show(image, image.fields[place - image.first_position]);
    this.#render();
  }

  #drawn() {
    const { image, shown } = this.viewer;
    const seen = Math.min(Math.max(this.#task.done - image.first_position, 0), image.fields.length);
    drawMinimap(this.minimap, this.viewer, seen);
    const next = image.fields[this.#position + 1 - image.first_position];
    if (shown && next) this.viewer.preload(next);
    if (shown) this.stage.dataset.showing = this.#position;
  }

  #renderCard() {
    const ended = this.#position === this.#task.total, title = "Every field is screened";
    showCard(this.parts.card, ended ? handInCard(this.session.state, title, this.handIn, this.back) : null);
  }

  #render() {
    const { image } = this.viewer, { done, total } = this.#task, { passes } = this.session.state.project;
    delete this.stage.dataset.showing;
    this.#renderCard();
    if (!image) return;
    const each = total / passes, field = (Math.min(this.#position, total - 1) % each) + 1;
    const heading = `Field ${number(field)} of ${number(each)} · pass ${image.pass} of ${passes}`;
    fill(this.parts.place, el("h2", {}, heading), bar(done, total), quiet(fileName(image.name)));
    fill(this.parts.classes, this.choices.map((choice, index) => {
      const { label } = choice, marks = image.marks.filter((mark) => mark.label === label);
      const count = el("span", { class: "count", title: "On this image" }, number(marks.length));
      return button(choice, { "aria-pressed": label === this.marking.label }, swatch(index), label, count);
    }));
    this.viewer.redraw();
  }
}
