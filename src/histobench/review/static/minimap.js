// The overview of the whole image: fields still to come are dark, and a click or a drag moves the view there.

import { el } from "../../report/static/dom.js";
import { drawMarker, rectangle, strokeWithEdge, surface } from "../../report/static/drawing.js";

export class Minimap {
  #canvas = el("canvas", { role: "img" });
  node = el("div", { class: "minimap" }, this.#canvas);
  #overview = { tiles: null };

  constructor(viewer, classes, onLoad) {
    Object.assign(this, { viewer, classes, onLoad });
    const follow = (event) => {
      if (!viewer.ready || !(event.buttons & 1)) return;
      const { left, top, width, height } = this.#canvas.getBoundingClientRect();
      const share = (at, start, length) => Math.min(Math.max((at - start) / length, 0), 1);
      const { image } = viewer;
      viewer.centreOn(
        share(event.clientX, left, width) * image.width,
        share(event.clientY, top, height) * image.height,
      );
    };
    this.#canvas.addEventListener("pointerdown", (event) => {
      this.#canvas.setPointerCapture(event.pointerId);
      follow(event);
    });
    this.#canvas.addEventListener(
      "pointermove",
      (event) => this.#canvas.hasPointerCapture(event.pointerId) && follow(event),
    );
  }

  /** `seen` of the image's fields lie behind the reader in this pass. */
  draw(marks, seen) {
    const { image, tiles, box } = this.viewer;
    if (this.#overview.tiles !== tiles) {
      const [entry, span] = tiles.overview();
      this.#overview = { tiles, entry, span };
      entry.settled.then(this.onLoad);
    }
    const { entry, span } = this.#overview;
    const scale = Math.min(this.node.clientWidth / image.width, this.node.clientHeight / image.height);
    const small = (values) => values.map((value) => value * scale);
    const [width, height] = small([image.width, image.height]);
    Object.assign(this.#canvas.style, { width: `${width}px`, height: `${height}px` });
    this.#canvas.setAttribute("aria-label", `Overview: ${seen} of ${image.fields.length} fields seen`);
    const context = surface(this.#canvas, width, height);
    const paint = () => entry.bitmap && context.drawImage(entry.bitmap, ...small([0, 0, span, span]));
    paint();
    context.fillStyle = "#17191d88";
    context.fillRect(0, 0, width, height);
    context.save();
    for (const field of image.fields.slice(0, seen)) context.rect(...small(field));
    context.clip();
    paint();
    context.restore();
    for (const mark of marks) drawMarker(context, this.classes.indexOf(mark.label), ...small([mark.x, mark.y]), 2, 1.2);
    strokeWithEdge(context, rectangle(small(box)), "#ffffff", 1.5);
  }
}
