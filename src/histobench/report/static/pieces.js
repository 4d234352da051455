// The pixels that a slide's page holds: pictures of parts of the slide, at several resolutions. A tile is painted from
// those that overlap it, the sharpest last.

import { Pyramid } from "./pyramid.js";
import { holds, overlap } from "./viewer.js";

/** Each `<img data-box>` is a piece. Its box is in level-0 pixels, and its `width` is in its own. */
export function piecesIn(...roots) {
  const pieces = roots
    .flatMap((root) => [...root.querySelectorAll("img[data-box]")])
    .map((node) => {
      const box = node.dataset.box.split(" ").map(Number);
      return { node, box, downsample: box[2] / node.getAttribute("width") };
    });
  return pieces.sort((one, other) => other.downsample - one.downsample);
}

async function decoded(piece) {
  piece.image ??= new Promise((resolve) => {
    const image = new Image();
    Object.assign(image, { onload: () => resolve(image), onerror: () => resolve(null) });
    image.src = piece.node.getAttribute("src");
  });
  return piece.image;
}

export class Pieces extends Pyramid {
  constructor(image, pieces) {
    super(image);
    this.pieces = pieces;
  }

  getTileUrl(level, column, row) {
    return `${level}/${column}/${row}`;
  }

  /** The downsample of the sharpest piece at a point. */
  sharpestAt(x, y) {
    return this.pieces.findLast(({ box }) => holds(box, x, y))?.downsample;
  }

  async downloadTileStart(job) {
    const [box, downsample] = [this.boxOf(job.tile), this.downsample(job.tile.level)];
    // The first piece is the overview. Where that is sharp enough, the others would only cost time.
    const wanted = this.pieces.slice(0, this.pieces[0]?.downsample <= downsample ? 1 : undefined);
    const pieces = wanted.filter((piece) => overlap(piece.box, box));
    const images = await Promise.all(pieces.map(decoded));
    const context = Object.assign(this.blank(job.tile), { fillStyle: "#e8e8ec", imageSmoothingQuality: "high" });
    context.fillRect(0, 0, context.canvas.width, context.canvas.height);
    context.scale(1 / downsample, 1 / downsample);
    context.translate(-box[0], -box[1]);
    for (const [index, image] of images.entries()) if (image) context.drawImage(image, ...pieces[index].box);
    job.finish(context, null, "context2d");
  }
}
