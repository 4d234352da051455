// The whole image: fields still to come are dark, those seen in this pass are bright.

import { drawMarker, strokeWithEdge, surface } from "./drawing.js";

const WIDTH = 288;
const HEIGHT = 170;

export function drawMinimap(canvas, viewer, seen) {
  const { image } = viewer, { bitmap, span } = viewer.overview();
  const scale = Math.min(WIDTH / image.width, HEIGHT / image.height);
  const [width, height] = [image.width * scale, image.height * scale];
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  canvas.setAttribute("aria-label", `Minimap: ${seen} of ${image.fields.length} fields seen`);
  const context = surface(canvas, width, height), small = (box) => box.map((value) => value * scale);
  const paint = () => bitmap && context.drawImage(bitmap, 0, 0, span * scale, span * scale);
  paint();
  context.fillStyle = "#17191da8";
  context.fillRect(0, 0, width, height);
  context.save();
  for (const field of image.fields.slice(0, seen)) context.rect(...small(field));
  context.clip();
  paint();
  context.restore();
  for (const mark of image.marks) {
    drawMarker(context, viewer.classes.indexOf(mark.label), mark.x * scale, mark.y * scale, 2, 1.2);
  }
  const [left, top] = viewer.within(...viewer.toImage(0, 0));
  const [right, bottom] = viewer.within(...viewer.toImage(...viewer.size));
  context.beginPath();
  context.rect(...small([left, top, right - left, bottom - top]));
  strokeWithEdge(context, "#ffffff", 1.5);
}
