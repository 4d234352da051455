// An image as OpenSeadragon's tile source. A subclass says where the tiles' pixels come from.

export const TILE_PX = 512;

export class Pyramid extends OpenSeadragon.TileSource {
  /** The boxes of the tiles that cannot be read. */
  damaged = [];

  constructor({ width, height }) {
    const maxLevel = Math.max(0, Math.ceil(Math.log2(Math.max(width, height) / TILE_PX)));
    super({ width, height, tileSize: TILE_PX, tileOverlap: 0, minLevel: 0, maxLevel });
  }

  /** How many of the image's pixels make one of the level's. */
  downsample(level) {
    return 2 ** (this.maxLevel - level);
  }

  boxOf({ level, x, y }) {
    const span = TILE_PX * this.downsample(level);
    return [x * span, y * span, span, span];
  }

  hasTransparency() {
    return false;
  }

  /** The context of an empty canvas for a tile. OpenSeadragon expects a tile to end at the image's edge. */
  blank(tile) {
    const [left, top] = this.boxOf(tile);
    const side = (start, end) => Math.min(TILE_PX, Math.ceil((end - start) / this.downsample(tile.level)));
    const size = { width: side(left, this.dimensions.x), height: side(top, this.dimensions.y) };
    return Object.assign(document.createElement("canvas"), size).getContext("2d");
  }
}
