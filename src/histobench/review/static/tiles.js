// An image of the project as OpenSeadragon's tile source. The server counts levels from the full resolution, and
// OpenSeadragon from the coarsest.

import { Pyramid, TILE_PX } from "../../report/static/pyramid.js";

export class Tiles extends Pyramid {
  constructor(pictures, step, image, onDamage) {
    super(image);
    Object.assign(this, { pictures, onDamage, folder: `steps/${step}/images/${image.id}/tiles` });
  }

  getTileUrl(level, column, row) {
    return `${this.folder}/${this.maxLevel - level}/${column}/${row}`;
  }

  /** The entry of the one tile that holds the whole image, and the side that it covers. */
  overview() {
    return [this.pictures.want(this.getTileUrl(0, 0, 0)), TILE_PX * this.downsample(0)];
  }

  /** Fetch what a view of the box will need, at `scale` device pixels to each of the image's. */
  preload([left, top, width, height], scale) {
    const level = Math.min(Math.max(this.maxLevel - Math.ceil(-Math.log2(scale) - 1), 0), this.maxLevel);
    const span = TILE_PX * this.downsample(level);
    for (let row = Math.floor(top / span); row * span < top + height; row++) {
      for (let column = Math.floor(left / span); column * span < left + width; column++) {
        this.pictures.want(this.getTileUrl(level, column, row));
      }
    }
  }

  /** The request carries the reader's token, so OpenSeadragon cannot make it by itself. */
  async downloadTileStart(job) {
    const { bitmap, failure } = await this.pictures.want(job.src).settled;
    if (!bitmap) {
      if (failure.damaged) this.damaged.push(this.boxOf(job.tile));
      job.fail(failure.message, null);
      return this.onDamage();
    }
    const context = this.blank(job.tile);
    context.drawImage(bitmap, 0, 0);
    job.finish(context, null, "context2d");
  }
}
