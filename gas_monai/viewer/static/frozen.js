// The listed slide's own tiles. One that fails is marked and asked for again, since a coarser one passes for poor focus.
import { address, pause } from "./api.js";

export const TILE_PX = 512;

export const coarsestLevel = (width, height) => Math.max(Math.ceil(Math.log2(Math.max(width, height) / TILE_PX)), 0);

export class FrozenLayer {
  #failed = new Map();
  #isRetrying = false;
  problem = "";

  constructor(stage, routes) {
    Object.assign(this, { stage, routes });
    const { id, width, height, mpp, version, synthetic } = stage.slide;
    const maxLevel = coarsestLevel(width, height);
    const path = (level, x, y) => `tiles/${maxLevel - level}/${x}_${y}.jpg`;
    // A scan's addresses leave out the reader, so that the browser can keep its tiles.
    const getTileUrl = (...tile) => (synthetic ? routes.address(path(...tile)) : address(`slides/${id}/${path(...tile)}`, { v: version }));
    const success = ({ item }) => (this.item = item).addHandler("fully-loaded-change", () => stage.refresh());
    stage.viewer.addTiledImage({ tileSource: { width, height, tileSize: TILE_PX, minLevel: 0, maxLevel, getTileUrl }, width: width * mpp, success });
    stage.viewer.addHandler("tile-load-failed", ({ tile }) => {
      const { x, y, width: across, height: down } = tile.bounds;
      const side = width * mpp;
      this.#failed.set(tile, { path: path(tile.level, tile.x, tile.y), box: { x: x * side, y: y * side, width: across * side, height: down * side } });
      stage.refresh();
      this.#retry();
    });
  }

  get isLoading() {
    return !this.item?.getFullyLoaded();
  }

  get missing() {
    return [...this.#failed.values()].map(({ box }) => box);
  }

  async #retry() {
    if (this.#isRetrying) return;
    this.#isRetrying = true;
    for (let wait = 0; this.#failed.size && !this.stage.signal.aborted; wait = Math.min(wait + 1000, 5000)) {
      await pause(wait);
      for (const [tile, { path }] of [...this.#failed]) {
        try {
          await this.routes.request(path);
        } catch (error) {
          this.problem = error.message;
          if (error.status) continue;
          break;
        }
        this.#failed.delete(tile);
        tile.exists = true; // OpenSeadragon gave up on it
        this.item.update(true);
        this.stage.viewer.forceRedraw();
      }
      this.stage.refresh();
    }
    this.#isRetrying = false;
  }
}
