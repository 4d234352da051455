// An image of the project as OpenSeadragon's tile source. The server counts levels from the full resolution, and
// OpenSeadragon from the coarsest.

const TILE_PX = 512;

export class Tiles extends OpenSeadragon.TileSource {
  /** The boxes of the tiles that the server cannot read. */
  damaged = [];

  constructor(pictures, step, image, onDamage) {
    const { width, height } = image;
    const maxLevel = Math.max(0, Math.ceil(Math.log2(Math.max(width, height) / TILE_PX)));
    super({ width, height, tileSize: TILE_PX, tileOverlap: 0, minLevel: 0, maxLevel });
    Object.assign(this, { pictures, onDamage, folder: `steps/${step}/images/${image.id}/tiles` });
  }

  /** How many of the image's pixels make one of the level's. */
  downsample(level) {
    return 2 ** (this.maxLevel - level);
  }

  boxOf({ level, x, y }) {
    const span = TILE_PX * this.downsample(level);
    return [x * span, y * span, span, span];
  }

  getTileUrl(level, column, row) {
    return `${this.folder}/${this.maxLevel - level}/${column}/${row}`;
  }

  hasTransparency() {
    return false;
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
    const box = this.boxOf(job.tile);
    if (!bitmap) {
      if (failure.damaged) this.damaged.push(box);
      job.fail(failure.message, null);
      return this.onDamage();
    }
    // The server fills a tile up past the image's edge, and OpenSeadragon expects it to end there.
    const side = (start, end) => Math.min(TILE_PX, Math.ceil((end - start) / this.downsample(job.tile.level)));
    const size = { width: side(box[0], this.dimensions.x), height: side(box[1], this.dimensions.y) };
    const context = Object.assign(document.createElement("canvas"), size).getContext("2d");
    context.drawImage(bitmap, 0, 0);
    job.finish(context, null, "context2d");
  }
}
