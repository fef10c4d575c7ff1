// Generated pixels over the slide. Only the tiles in view are fetched, and what is drawn is known to the pixel.
// They come from the generator until the whole slide is converted, and then from that file. Boxes are in µm.
import { asText, centre, grown, holds, overlap, scaled } from "./boxes.js";
import { TILE_PX, coarsestLevel } from "./frozen.js";

export const MPP = 0.5;
const AT_ONCE = 4; // of a browser's six connections
const MAX_LIVE_TILES = 256;
const MAX_BYTES = 160e6;

export class GeneratedLayer {
  #tiles = new Map(); // the least recently needed first
  #loading = new Map();
  #failed = new Map();
  fields = []; // in pixels
  whole = false;
  live = false;
  isAllowed = false;
  flagged = new Map();
  problem = "";

  constructor(stage, routes, { onShown, onTooWide }) {
    Object.assign(this, { stage, routes, onShown, onTooWide, isStored: stage.slide.is_converted });
    const [width, height] = [stage.slide.width, stage.slide.height].map((side) => Math.round((side * stage.slide.mpp) / MPP));
    this.bounds = { x: 0, y: 0, width, height };
  }

  get isWanted() {
    return this.whole || this.live || this.fields.length > 0;
  }

  // Fetches what the view lacks. `pieces` can be drawn now, `pending` are on their way, and `missing` have failed.
  look(view, umPerPx) {
    const seen = overlap(scaled(view, 1 / MPP), this.bounds);
    const areas = seen && this.isAllowed ? this.#areas().filter(({ region }) => overlap(region, seen)) : [];
    const halvings = Math.min(Math.max(Math.floor(Math.log2(umPerPx / devicePixelRatio / MPP)), 0), coarsestLevel(this.bounds.width, this.bounds.height));
    const isTooWide = this.live && !this.isStored && areas.length > 0 && seen.width * seen.height > MAX_LIVE_TILES * TILE_PX ** 2;
    if (isTooWide) queueMicrotask(this.onTooWide);
    const needed = isTooWide ? [] : this.#tilesOf(areas, seen, halvings);
    // A reader who pans meets tiles that are converted already.
    const ahead = this.live && needed.length && !halvings ? this.#tilesOf(areas, grown(seen, TILE_PX), halvings) : [];
    const lacking = needed.filter((tile) => !this.#has(tile));
    this.#fetch([...needed, ...ahead], lacking.length ? lacking : ahead.filter((tile) => !this.#has(tile)));

    const within = (region) => areas.map((area) => overlap(region, area.region)).filter(Boolean).map((part) => scaled(part, MPP));
    const held = [...this.#tiles.values()].filter(({ region }) => areas.length && overlap(region, seen)).sort((a, b) => b.level - a.level);
    const pieces = held.flatMap(({ region, bitmap }) => within(region).map((box) => ({ box, bitmap, of: scaled(region, MPP) })));
    const absent = needed.filter(({ region }) => !held.some((tile) => holds(tile.region, region)));
    return {
      pieces,
      isTooWide,
      isLoading: lacking.length > 0,
      fillsView: needed.length > 0 && !absent.length && areas.some(({ region }) => holds(region, seen)),
      pending: absent.flatMap(({ region }) => within(region)),
      missing: lacking.filter(({ key }) => this.#failed.has(key)).flatMap(({ region }) => within(region)),
      flagged: [...this.flagged.values()].filter((region) => areas.length && overlap(region, seen)).flatMap(within),
    };
  }

  // Each with the name under which the server notes that it was shown.
  #areas() {
    if (this.live || (this.whole && this.isStored)) return [{ region: this.bounds, area: this.live ? "live" : "" }];
    return this.fields.map((region) => ({ region, area: asText(region) }));
  }

  // Those nearest the middle first.
  #tilesOf(areas, seen, halvings) {
    const level = this.isStored ? halvings : 0;
    const [side, tiles] = [TILE_PX << level, new Map()];
    for (const { region, area } of areas) {
      const { x, y, width, height } = overlap(region, seen);
      for (let row = Math.floor(y / side); row * side < y + height; row++) {
        for (let column = Math.floor(x / side); column * side < x + width; column++) {
          const key = `${level}/${column}_${row}`;
          tiles.set(key, { key, level, area, shrink: 2 ** (halvings - level), region: overlap({ x: column * side, y: row * side, width: side, height: side }, this.bounds) });
        }
      }
    }
    const middle = centre(seen);
    const distance = ({ region }) => Math.hypot(centre(region).x - middle.x, centre(region).y - middle.y);
    return [...tiles.values()].sort((a, b) => distance(a) - distance(b));
  }

  #has({ key, shrink }) {
    return this.#tiles.get(key)?.shrink <= shrink;
  }

  #fetch(wanted, lacking) {
    const keys = new Set(wanted.map(({ key }) => key));
    // Only Clear stops a tile that is being converted: a reader who has panned away may come back.
    if (!this.isWanted) this.#loading.forEach((request) => request.abort());
    for (const tile of lacking) {
      if (this.#loading.size < AT_ONCE && !this.#loading.has(tile.key) && !(this.#failed.get(tile.key) > Date.now())) this.#load(tile);
    }
    let bytes = 0;
    for (const key of keys) {
      const tile = this.#tiles.get(key);
      if (this.#tiles.delete(key)) this.#tiles.set(key, tile);
    }
    for (const [key, { bitmap, blob }] of [...this.#tiles].reverse()) {
      bytes += 4 * bitmap.width * bitmap.height + blob.size;
      if (bytes > MAX_BYTES && !keys.has(key) && this.#tiles.delete(key)) bitmap.close();
    }
  }

  async #load(tile) {
    const { key, region, level, shrink } = tile;
    const request = new AbortController();
    this.#loading.set(key, request);
    try {
      const blob = this.#tiles.get(key)?.blob ?? (await this.#download(tile, AbortSignal.any([request.signal, this.stage.signal, AbortSignal.timeout(60_000)])));
      const [resizeWidth, resizeHeight] = [region.width, region.height].map((side) => Math.ceil(side / 2 ** level / shrink));
      const bitmap = await createImageBitmap(blob, shrink > 1 ? { resizeWidth, resizeHeight, resizeQuality: "high" } : {});
      this.#tiles.set(key, { ...tile, blob, bitmap });
      this.#failed.delete(key);
    } catch (error) {
      if (error.name !== "AbortError") {
        this.problem = error.message;
        this.#failed.set(key, Date.now() + 2000);
        setTimeout(() => this.stage.refresh(), 2100);
      }
    }
    this.#loading.delete(key);
    this.stage.refresh();
  }

  async #download({ key, region, area }, signal) {
    const [path, query] = this.isStored ? [`converted/${key}.jpg`, { area }] : ["generated.jpg", { ...region, area }];
    const response = await this.routes.request(path, { query, signal });
    if (Number(response.headers.get("x-change")) > 1) this.flagged.set(key, region);
    this.onShown();
    return response.blob();
  }
}
