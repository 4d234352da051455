// What is drawn on pictures. A class has a shape as well as a colour (Okabe and Ito's palette), so that no one
// depends on telling colours apart.

import { el, setText } from "./dom.js";

export const COLOURS = [
  "#e69f00",
  "#56b4e9",
  "#009e73",
  "#f0e442",
  "#ffffff",
  "#d55e00",
  "#0072b2",
  "#cc79a7",
  "#999999",
];
// [corners, turn in half corners, dashed]. No corners is a circle.
const SHAPES = [
  [0, 0],
  [4, 1],
  [4, 0],
  [3, 0],
  [6, 0],
  [0, 0, true],
  [4, 1, true],
  [4, 0, true],
  [3, 0, true],
];

/** Size a canvas for the screen, and return its cleared context, in CSS pixels. */
export function surface(canvas, width = canvas.clientWidth, height = canvas.clientHeight) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.imageSmoothingQuality = "high";
  return context;
}

export function strokeWithEdge(context, path, colour, width = 2.5, edge = 1) {
  for (const [strokeStyle, lineWidth] of [
    ["#000000d0", width + 2 * edge],
    [colour, width],
  ]) {
    Object.assign(context, { strokeStyle, lineWidth }).stroke(path);
  }
}

/** A class's outline, which keeps at least `clear` from the centre all round. */
export function markerPath(index, x, y, clear) {
  const [corners, turn] = SHAPES[index];
  const path = new Path2D();
  if (!corners) path.arc(x, y, clear, 0, 2 * Math.PI);
  for (let corner = 0; corner < corners; corner++) {
    const angle = ((2 * corner + turn) * Math.PI) / corners;
    const reach = clear / Math.cos(Math.PI / corners);
    path.lineTo(x + reach * Math.sin(angle), y - reach * Math.cos(angle));
  }
  path.closePath();
  return path;
}

export function drawMarker(context, index, x, y, clear, width) {
  context.setLineDash(SHAPES[index][2] ? [clear / 2, clear / 3] : []);
  strokeWithEdge(context, markerPath(index, x, y, clear), COLOURS[index], width);
  context.setLineDash([]);
}

export function rectangle(box) {
  const path = new Path2D();
  path.rect(...box);
  return path;
}

export function swatch(index) {
  const canvas = el("canvas", { class: "swatch", "aria-hidden": true });
  drawMarker(surface(canvas, 18, 18), index, 9, 9, [7, 6, 5.5, 4, 6.5][index % 5], 2);
  return canvas;
}

/** Four ticks that point at a cell from outside it. */
export function drawTicks(context, x, y, clear) {
  const path = new Path2D();
  for (const [dx, dy] of [
    [1, 0],
    [-1, 0],
    [0, 1],
    [0, -1],
  ]) {
    path.moveTo(x + dx * clear, y + dy * clear);
    path.lineTo(x + dx * (clear + 26), y + dy * (clear + 26));
  }
  strokeWithEdge(context, path, "#ffffff", 3, 2);
}

export class ScaleBar {
  node = el("div", { class: "scale-bar" }, el("span"), el("i"));

  /** `scale` is screen pixels per image pixel. `left` and `bottom` place the bar. */
  update(scale, mpp, left, bottom) {
    const perUnit = scale / (mpp ?? 1);
    const most = 120 / perUnit;
    const power = 10 ** Math.floor(Math.log10(most));
    const length = power * [5, 2, 1].find((step) => step * power <= most * 1.000001);
    const [value, unit] = mpp && length >= 1000 ? [length / 1000, "mm"] : [length, mpp ? "µm" : "px"];
    setText(this.node.firstChild, `${Number(value.toPrecision(1))} ${unit}`);
    this.node.lastChild.style.width = `${length * perUnit}px`;
    Object.assign(this.node.style, { left: `${left}px`, bottom: `${bottom}px` });
  }
}
