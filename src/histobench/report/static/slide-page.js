// A slide's page: the viewer, the layer over it, and what its keys and buttons do.

import { button, byId, el, fill, setText } from "./dom.js";
import { COLOURS, rectangle, ScaleBar, strokeWithEdge, surface, swatch } from "./drawing.js";
import { listenToKeys } from "./keys.js";
import { Pieces, piecesIn } from "./pieces.js";
import { CellLayer, PatchLayer } from "./slide-layers.js";
import { Viewer } from "./viewer.js";

const PAN_PX = 120;
const CLOSE_UP_PX = 260;

class SlidePage {
  #canvases = ["layer", "outlines"].map((name) => el("canvas", { class: name }));
  #scaleBar = new ScaleBar();
  #gallery = [...document.querySelectorAll(".close-ups button")];
  /** The place in the gallery of the cell or patch that was shown last. */
  #current = -1;
  #lastOpacity = 0;
  #viewDrawn = "";

  constructor(facts) {
    const [stage, fade] = [byId("stage"), byId("fade")];
    Object.assign(this, { facts, stage, fade, whole: [0, 0, facts.width, facts.height] });
    byId("viewing").hidden = false;
    byId("overview").hidden = true;
    const pieces = piecesIn(byId("pieces").content, document);
    const draw = () => this.draw();
    this.viewer = new Viewer(stage, (image) => new Pieces(image, pieces), draw);
    this.viewer.panUnless(() => false);
    const drawAnew = () => {
      this.#viewDrawn = "";
      draw();
    };
    this.layer = facts.grid ? new PatchLayer(facts, drawAnew) : new CellLayer(facts);
    stage.append(...this.#canvases, this.#scaleBar.node);
    for (const [index, key] of document.querySelectorAll(".marker-key").entries()) {
      key.prepend(swatch(index % COLOURS.length));
    }
    this.#listen();
    this.#faded();
    this.viewer.show(facts, this.whole);
  }

  #listen() {
    const { viewer, stage, facts } = this;
    const command = (keys, label, run, more) => ({ keys, label, run: () => viewer.ready && run(), ...more });
    const step = (by) =>
      this.closeUp((Math.max(this.#current, -by) + by + this.#gallery.length) % this.#gallery.length);
    const commands = [
      command(["f"], "Whole slide", () => this.goTo(this.whole)),
      facts.hot_spot && command(["h"], facts.is_hot ? "Hot spot" : "Sharpest part", () => this.goTo(facts.hot_spot)),
      this.#gallery.length && command(["p"], "Previous", () => step(-1)),
      this.#gallery.length && command(["n"], facts.grid ? "Next patch" : "Next cell", () => step(1)),
      command(["+", "=", "e"], "Zoom in", () => viewer.zoom(1.6), { repeats: true }),
      command(["-", "q"], "Zoom out", () => viewer.zoom(1 / 1.6), { repeats: true }),
      command(["l"], "Layer on/off", () => this.#toggleLayer()),
    ].filter(Boolean);
    const arrows = Object.entries({ Left: [-1, 0], Right: [1, 0], Up: [0, -1], Down: [0, 1] }).map(([key, [x, y]]) =>
      command([`Arrow${key}`], "", () => viewer.pan(x * PAN_PX, y * PAN_PX), { repeats: true }),
    );
    fill(byId("commands"), ...commands.map((each) => button(each)));
    listenToKeys(() => (stage.contains(document.activeElement) ? [...commands, ...arrows] : commands));
    this.fade.addEventListener("input", () => this.#faded());
    this.fade.addEventListener("pointerup", () => stage.focus({ preventScroll: true })); // or it would keep the keys
    stage.addEventListener("pointerdown", () => stage.focus({ preventScroll: true }), true);
    stage.addEventListener("pointermove", (event) => {
      if (viewer.ready && !event.buttons) this.#describe(viewer.toImage(...viewer.pointOf(event)));
    });
    addEventListener("beforeprint", () => this.#copyForPrinting(), true);
    viewer.onTap((point) => this.#describe(point));
    for (const [index, node] of this.#gallery.entries()) node.addEventListener("click", () => this.closeUp(index));
  }

  goTo(box) {
    this.viewer.show(this.facts, box);
    byId("viewing").scrollIntoView({ block: "nearest" });
    this.stage.focus({ preventScroll: true });
    setText(byId("found"), "");
  }

  closeUp(index) {
    const node = this.#gallery[index];
    const [x, y, width, height] = node.firstElementChild.dataset.box.split(" ").map(Number);
    const side = Math.max(CLOSE_UP_PX, width);
    this.#current = index;
    this.goTo([x + (width - side) / 2, y + (height - side) / 2, side, side]);
    setText(byId("found"), node.nextElementSibling.textContent);
  }

  #toggleLayer() {
    [this.fade.value, this.#lastOpacity] = Number(this.fade.value)
      ? [0, this.fade.value]
      : [this.#lastOpacity || 100, 0];
    this.#faded();
  }

  #faded() {
    this.#canvases[0].style.opacity = this.fade.value / 100;
  }

  /** Paper gets the present view as one picture, since the viewer cannot redraw itself while the page is printed. */
  #copyForPrinting() {
    const { viewer, facts } = this;
    if (!viewer.ready) return;
    const copy = el("canvas");
    const context = surface(copy, ...viewer.size);
    for (const canvas of [viewer.node.querySelector("canvas"), ...this.#canvases]) {
      context.globalAlpha = canvas.style.opacity || 1;
      context.drawImage(canvas, 0, 0, ...viewer.size);
    }
    const width = Number((viewer.box[2] * (facts.mpp ? facts.mpp / 1000 : 1)).toPrecision(3));
    const caption = `This view is ${width} ${facts.mpp ? "mm" : "px"} wide. ${byId("held").textContent}`;
    fill(byId("printed"), copy, el("figcaption", {}, caption));
  }

  #describe([x, y]) {
    setText(byId("found"), this.layer.describe(x, y, this.viewer.scale));
  }

  draw() {
    const { viewer, facts } = this;
    if (!viewer.ready) return;
    const { box, scale } = viewer;
    this.stage.toggleAttribute("data-ready", viewer.anySharp);
    const view = [...box, ...viewer.size, devicePixelRatio].join();
    if (view === this.#viewDrawn) return; // only a tile has arrived
    this.#viewDrawn = view;
    const [layer, outlines] = this.#canvases.map((canvas) => surface(canvas));
    this.layer.draw(layer, { box, scale });
    const onScreen = (x, y) => [(x - box[0]) * scale, (y - box[1]) * scale];
    const path = new Path2D();
    for (const [first, ...others] of facts.outlines) {
      path.moveTo(...onScreen(...first));
      for (const point of others) path.lineTo(...onScreen(...point));
    }
    strokeWithEdge(outlines, path, "#ffffff", 1.5);
    if (facts.hot_spot && facts.is_hot) {
      const [x, y, width, height] = facts.hot_spot;
      strokeWithEdge(outlines, rectangle([...onScreen(x, y), width * scale, height * scale]), "#f0e442", 2);
    }
    this.#scaleBar.update(scale, facts.mpp, 8, 8);
    this.#sayResolution(viewer.tiles.sharpestAt(box[0] + box[2] / 2, box[1] + box[3] / 2), scale);
    this.stage.dataset.view = box.map(Math.round).join(" ");
  }

  /** Blur that is the page's, and not the scan's, must not be taken for the tissue's. */
  #sayResolution(downsample, scale) {
    const { mpp } = this.facts;
    const held = mpp ? `${Number((downsample * mpp).toPrecision(2))} µm/px` : `1:${Number(downsample?.toPrecision(2))}`;
    const isBlurred = downsample > 1.2 && downsample * scale > 2;
    setText(byId("held"), isBlurred ? `Here this page holds only ${held}` : "");
  }
}

new SlidePage(JSON.parse(byId("slide").textContent));
