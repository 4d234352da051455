// A class has a shape as well as a colour (Okabe and Ito's palette), so that no one depends on telling colours apart.

import { el } from "./dom.js";

const COLOURS = ["#e69f00", "#56b4e9", "#009e73", "#f0e442", "#ffffff", "#d55e00", "#0072b2", "#cc79a7", "#999999"];
// [corners, turn in half corners, dashed]. No corners is a circle.
const SHAPES = [[0, 0], [4, 1], [4, 0], [3, 0], [6, 0], [0, 0, true], [4, 1, true], [4, 0, true], [3, 0, true]];

/** Size a canvas for the screen, and return its cleared context, in CSS pixels. */
export function surface(canvas, width = canvas.clientWidth, height = canvas.clientHeight) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.imageSmoothingQuality = "high";
  return context;
}

export function strokeWithEdge(context, colour, width = 2.5, edge = 1) {
  for (const [strokeStyle, lineWidth] of [["#000000d0", width + 2 * edge], [colour, width]]) {
    Object.assign(context, { strokeStyle, lineWidth }).stroke();
  }
}

/** An outline that keeps at least `clear` from the centre all round. */
export function drawMarker(context, index, x, y, clear, width) {
  const [corners, turn, dashed] = SHAPES[index];
  context.beginPath();
  if (!corners) context.arc(x, y, clear, 0, 2 * Math.PI);
  for (let corner = 0; corner < corners; corner++) {
    const angle = ((2 * corner + turn) * Math.PI) / corners, reach = clear / Math.cos(Math.PI / corners);
    context.lineTo(x + reach * Math.sin(angle), y - reach * Math.cos(angle));
  }
  context.closePath();
  context.setLineDash(dashed ? [clear / 2, clear / 3] : []);
  strokeWithEdge(context, COLOURS[index], width);
  context.setLineDash([]);
}

export function swatch(index) {
  const canvas = el("canvas", { class: "swatch", "aria-hidden": true });
  drawMarker(surface(canvas, 18, 18), index, 9, 9, [7, 6, 5.5, 4, 6.5][index % 5], 2);
  return canvas;
}

/** Four ticks that point at a cell from outside it. */
export function drawTicks(context, x, y, clear) {
  context.beginPath();
  for (const [dx, dy] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    context.moveTo(x + dx * clear, y + dy * clear);
    context.lineTo(x + dx * (clear + 26), y + dy * (clear + 26));
  }
  strokeWithEdge(context, "#ffffff", 3, 2);
}

/** `scale` is screen pixels per image pixel. The bar's lower left corner is at x, y. */
export function drawScaleBar(context, x, y, scale, mpp) {
  const perUnit = scale / (mpp ?? 1), most = 140 / perUnit, power = 10 ** Math.floor(Math.log10(most));
  const length = power * [5, 2, 1].find((step) => step * power <= most * 1.000001);
  const [value, unit] = mpp && length >= 1000 ? [length / 1000, "mm"] : [length, mpp ? "µm" : "px"];
  const text = `${+value.toPrecision(1)} ${unit}`;
  context.fillStyle = "#17191dd0";
  context.fillRect(x, y - 32, length * perUnit + 16, 32);
  Object.assign(context, { fillStyle: "#ffffff", font: "13px system-ui, sans-serif", textAlign: "left" });
  context.fillRect(x + 8, y - 9, length * perUnit, 3);
  context.fillText(text, x + 8, y - 15);
  return text;
}

export function drawMessage(context, x, y, text) {
  Object.assign(context, { font: "15px system-ui, sans-serif", textAlign: "center", fillStyle: "#17191dd0" });
  const width = context.measureText(text).width + 28;
  context.fillRect(x - width / 2, y - 22, width, 34);
  context.fillStyle = "#eceef2";
  context.fillText(text, x, y);
}
