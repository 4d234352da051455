// What lies over the image: the field's frame, any hot spot, the markers and the scale bar.

import { el } from "../../report/static/dom.js";
import { drawMarker, markerPath, rectangle, ScaleBar, strokeWithEdge, surface } from "../../report/static/drawing.js";

const SMALLEST_MARKER = 5;

export class Overlay {
  markersHidden = false;
  #canvas = el("canvas", { class: "overlay" });
  #scaleBar = new ScaleBar();

  constructor(holder, viewer, classes) {
    Object.assign(this, { viewer, classes });
    holder.append(this.#canvas, this.#scaleBar.node);
  }

  /** How far a marker keeps from its centre, on the screen. */
  get #clear() {
    return Math.max(SMALLEST_MARKER, 1.25 * this.viewer.image.radius_px * this.viewer.scale);
  }

  /** The nearest of the marks whose marker holds the screen's point, or has its outline within `slack` of it. */
  markAt(marks, point, slack) {
    if (this.markersHidden) return null;
    const context = this.#canvas.getContext("2d");
    const [[x, y], clear, { scale }] = [this.viewer.toImage(...point), this.#clear, this.viewer];
    const away = (mark) => Math.hypot(mark.x - x, mark.y - y) * scale;
    context.save();
    context.resetTransform();
    Object.assign(context, { lineWidth: 2 * slack, lineJoin: "round" });
    const hit = marks
      .filter((mark) => away(mark) <= 2 * clear + slack)
      .filter((mark) => {
        const path = markerPath(this.classes.indexOf(mark.label), ...this.viewer.toScreen(mark.x, mark.y), clear);
        return context.isPointInPath(path, ...point) || context.isPointInStroke(path, ...point);
      });
    context.restore();
    return hit.sort((one, other) => away(one) - away(other))[0] ?? null;
  }

  draw(marks, selected) {
    const { viewer } = this;
    const context = surface(this.#canvas);
    this.#scaleBar.node.hidden = !viewer.ready;
    if (!viewer.ready) return;
    const { image, scale, box } = viewer;
    const onScreen = ([x, y, width, height], beyond) => [
      (x - box[0]) * scale - beyond,
      (y - box[1]) * scale - beyond,
      width * scale + 2 * beyond,
      height * scale + 2 * beyond,
    ];
    const frame = rectangle(onScreen(viewer.field, 2)); // it covers none of the field
    const outside = rectangle([0, 0, ...viewer.size]);
    outside.addPath(frame);
    context.fillStyle = "#17191d48";
    context.fill(outside, "evenodd");
    strokeWithEdge(context, frame, "#ffffff", 1);
    if (image.hot_spot) strokeWithEdge(context, rectangle(onScreen(image.hot_spot, 6)), "#f0e442", 1.5);
    this.#scaleBar.update(scale, image.mpp, 8, 8);
    if (this.markersHidden) return;
    const [clear, [width, height]] = [this.#clear, viewer.size];
    for (const mark of marks) {
      const [x, y] = onScreen([mark.x, mark.y, 0, 0], 0);
      if (Math.min(x, y, width - x, height - y) < -2 * clear) continue;
      const index = this.classes.indexOf(mark.label);
      if (mark.mark === selected?.mark) strokeWithEdge(context, markerPath(index, x, y, clear + 6), "#ffffff", 2);
      drawMarker(context, index, x, y, clear, mark.mark === selected?.mark ? 4 : 2.5);
    }
  }
}
