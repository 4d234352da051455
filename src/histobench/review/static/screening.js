// Guided screening: the viewer, the panel beside it, and what its keys and buttons do.

import { bar, button, el, fileName, fill, number, quiet, refill, setText, tools } from "../../report/static/dom.js";
import { Viewer } from "../../report/static/viewer.js";
import { askPosition } from "./dialog.js";
import { Dwell, markReady } from "./dwell.js";
import { HandingIn } from "./handing-in.js";
import { ClassButtons } from "./instructions.js";
import { Marking } from "./marking.js";
import { Marks } from "./marks.js";
import { notice } from "./messages.js";
import { Minimap } from "./minimap.js";
import { Overlay } from "./overlay.js";
import { Pictures } from "./pictures.js";
import { Route } from "./route.js";
import { Tiles } from "./tiles.js";

const PAN_PX = 120;

export class Screening {
  /** Whether the whole field has been on the screen, with all of its pixels. */
  #shown = false;
  #stale = false;
  #pictures = new Pictures(100);

  constructor(root, session) {
    const { step, project } = session.state;
    const [message, card, place, selection] = ["over-picture", "", "place", "last"].map((name) =>
      el("div", { class: name }),
    );
    const [stage, aside] = [el("div", { class: "stage" }), el("aside", { class: "screening" })];
    fill(root, stage, aside);
    Object.assign(this, { session, stage, parts: { message, card, place, selection } });
    const chosen = sessionStorage.getItem(`histobench-class/${project.id}`);
    this.label = project.classes.includes(chosen) ? chosen : project.classes[0];
    /** A step onward needs the whole field to have been seen, and a mark only some of the image. */
    this.fieldDwell = new Dwell(markReady(stage));
    this.markDwell = new Dwell();
    const tilesOf = (image) => new Tiles(this.#pictures, step, image, () => this.#drawn());
    this.viewer = new Viewer(stage, tilesOf, () => this.#drawn());
    this.overlay = new Overlay(stage, this.viewer, project.classes);
    this.minimap = new Minimap(this.viewer, project.classes, () => this.#drawn());
    this.marks = new Marks(session, () => this.render());
    this.marking = new Marking(this, this.viewer, this.overlay, this.marks);
    this.route = new Route(session, { onMove: () => this.#moved(), onMarks: (image) => this.#loaded(image) });
    this.classes = new ClassButtons(project.classes, (label) => this.#choose(label));
    this.handingIn = new HandingIn(session, () => this.route.atEnd);
    this.#makeCommands();
    stage.append(message, card);
    const onward = el(
      "div",
      { class: "buttons pair" },
      button(this.next, { class: "primary" }),
      button(this.cannotJudge),
    );
    this.buttons = new Map(this.others.map((command) => [command, button(command)]));
    this.controls = el(
      "div",
      { class: "controls" },
      this.classes.node,
      onward,
      tools([...this.buttons.values()]),
      selection,
    );
    fill(aside, place, this.minimap.node, this.controls);
  }

  #makeCommands() {
    const { viewer, overlay, marking, route } = this;
    const inView = (keys, label, run, more) => ({ keys, label, run: () => viewer.ready && run(), ...more });
    const pan = (key, dx, dy) => inView([key], "", () => viewer.pan(dx * PAN_PX, dy * PAN_PX), { repeats: true });
    const hide = () => {
      overlay.markersHidden = !overlay.markersHidden;
      notice();
      this.render();
    };
    const goTo = () => askPosition("field", Math.min(route.reached + 1, route.total), (at) => route.go(at));
    this.next = { keys: [" ", "ArrowRight"], shown: "Space", label: "Next field", run: () => this.#onward(false) };
    this.cannotJudge = { keys: ["0"], label: "Cannot judge", run: () => this.#onward(true) };
    this.previous = { keys: ["ArrowLeft"], shown: "←", label: "Previous field", run: () => this.back() };
    this.goTo = { keys: ["g"], label: "Go to…", run: goTo };
    this.others = [
      this.previous,
      this.goTo,
      inView(["z"], "Undo", () => this.#undo()),
      inView(["x", "Delete", "Backspace"], "Remove mark", () => marking.removeSelected()),
      inView(["+", "=", "e"], "Zoom in", () => viewer.zoom(1.4), { repeats: true, shown: "E" }),
      inView(["-", "q"], "Zoom out", () => viewer.zoom(1 / 1.4), { repeats: true, shown: "Q" }),
      inView(["f"], "Fit the field", () => viewer.fit()),
      inView(["m"], "Pan", () => marking.toggle("pan"), { pressed: () => marking.tool === "pan" }),
      inView(["b"], "Mark beside", () => marking.toggle("beside"), { pressed: () => marking.tool === "beside" }),
      inView(["h"], "Hide markers", hide, { pressed: () => overlay.markersHidden }),
    ];
    const deselect = { keys: ["Escape"], run: () => marking.select(null) };
    this.keysOnly = [pan("a", -1, 0), pan("d", 1, 0), pan("w", 0, -1), pan("s", 0, 1), deselect];
  }

  get commands() {
    if (this.session.state.task.finished) return [this.handingIn.takeBack];
    return [
      ...this.classes.commands,
      this.next,
      this.cannotJudge,
      this.handingIn.handIn,
      ...this.others,
      ...this.keysOnly,
    ];
  }

  update({ task }, { refused }) {
    this.#stale ||= Boolean(refused) || task.revision !== this.marks.revision;
    if (task.finished && !this.route.atEnd) this.route.go(task.total);
    this.route.update(this.#stale);
    this.render();
  }

  back() {
    if (this.route.position > 0 && !this.session.state.task.finished) this.route.go(this.route.position - 1);
  }

  close() {
    for (const part of [this.fieldDwell, this.markDwell, this.viewer]) part.close();
    this.#pictures.clear();
  }

  canMark(x, y) {
    return this.markDwell.passed && this.viewer.isSharpAt(x, y);
  }

  /** The class of the next marks, and of a selected one that is in sight. */
  #choose(label) {
    this.label = label;
    sessionStorage.setItem(`histobench-class/${this.session.state.project.id}`, label);
    const mark = this.viewer.ready && this.marking.visibleSelection;
    if (mark && mark.label !== label && this.marks.change(mark, { label })) {
      notice(`The selected mark was ${mark.label}, and is ${label} now. Undo takes that back.`);
    }
    this.marking.select(null);
  }

  /** The view goes to the mark, since a change elsewhere would go unnoticed. */
  #undo() {
    const mark = this.marks.undo();
    if (!mark) return notice("There is nothing to undo on this image.");
    this.overlay.markersHidden = false;
    if (!this.viewer.inView(mark.x, mark.y)) this.viewer.centreOn(mark.x, mark.y);
    this.render();
  }

  #onward(cannotJudge) {
    const { route, viewer } = this;
    if (!route.field) return;
    const clears = route.image.unjudged.includes(route.position) && this.#shown && this.fieldDwell.passed;
    if (route.position < route.reached && !cannotJudge && !clears) return route.go(route.position + 1);
    if (!this.#shown && viewer.fieldIsDamaged && !cannotJudge) return; // the screen says why
    if (this.fieldDwell.admits()) return route.pass(cannotJudge);
    if (!this.#shown && !viewer.fitted) viewer.fit();
    notice("This field had not been on the screen for a moment yet, so it stays.");
  }

  #loaded(image) {
    this.#stale = false;
    this.marks.load(image);
    this.render();
  }

  #moved() {
    const { image, field } = this.route;
    this.#shown = this.overlay.markersHidden = false;
    this.marking.reset();
    for (const dwell of [this.fieldDwell, this.markDwell]) dwell.show(null);
    this.viewer.show(image, field);
    this.render();
  }

  #drawn() {
    const { viewer, route, marking } = this;
    if (!route || !this.session.current) return;
    this.overlay.draw(marking.shown, marking.selected);
    const damaged = viewer.ready && !this.#shown && viewer.fieldIsDamaged;
    if (viewer.ready) {
      const { fields, first_position: first } = viewer.image;
      this.minimap.draw(marking.shown, Math.min(Math.max(route.reached - first, 0), fields.length));
      const next = route.fieldAt(route.position + 1);
      if (!this.#shown && viewer.fieldIsShown) {
        this.#shown = true;
        if (next) viewer.preload(next);
      }
      if (viewer.anySharp) this.markDwell.show(route.position);
    }
    this.fieldDwell.show(this.#shown || damaged ? route.position : null);
    const why = damaged ? "The server cannot read this part of the image. Choose Cannot judge to go on." : "Loading…";
    setText(this.parts.message, this.#shown || route.atEnd || (!damaged && viewer.ready && !viewer.fitted) ? "" : why);
  }

  render() {
    const { route, marking, parts } = this;
    const { project, task } = this.session.state;
    const { position, total, image } = route;
    refill(parts.card, route.atEnd && this.handingIn.card("That was the last field", [this.previous, this.goTo]));
    const heading = route.atEnd ? "End of the screening" : `Field ${number(position + 1)} of ${number(total)}`;
    const about = image && [
      project.passes > 1 && `Pass ${image.pass} of ${project.passes}`,
      fileName(image.name),
      image.unjudged.includes(position) && "could not be judged",
    ];
    refill(
      parts.place,
      el("h2", {}, heading),
      bar(route.reached, total),
      about && quiet(about.filter(Boolean).join(" · ")),
    );
    const counts = project.classes.map((label) => this.marks.list.filter((mark) => mark.label === label).length);
    this.classes.update(project, this.label, image ? counts : []);
    const { selected, tool } = marking;
    const hints = {
      mark: selected
        ? `Selected: ${selected.label}. Drag it, remove it, or choose its class.`
        : "Click a cell to mark it, or a marker to select it.",
      pan: "Clicks add no marks until you switch Pan off.",
      beside: "The next click adds a mark, even inside a marker.",
    };
    refill(parts.selection, image && quiet(hints[tool]));
    for (const [command, node] of this.buttons)
      if (command.pressed) node.setAttribute("aria-pressed", command.pressed());
    this.stage.dataset.tool = tool;
    this.controls.inert = task.finished;
    this.minimap.node.classList.toggle("empty", !image);
    this.#drawn();
  }
}
