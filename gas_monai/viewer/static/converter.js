// Converting by click or drag, and the whole slide in the background.
import { address, follow, json, request, who } from "./api.js";
import { el, fill, note, segments, toast } from "./dom.js";
import { pyramid } from "./stage.js";

const MPP = 0.5;
const FIELD_PX = 1024;
const MAX_DRAG_PX = 4096;
const MAX_FIELDS = 64;

export class Converter {
  // `mayShow` resolves to false if the reader would rather save a first read; `onShown` follows generated pixels.
  constructor(stage, { mayShow, onShown }, signal) {
    Object.assign(this, { stage, mayShow, onShown, signal, fields: [], pending: new Set(), selection: null, whole: null });
    this.path = `slides/${stage.slide.id}`;
    this.size = [stage.slide.width, stage.slide.height].map((side) => Math.round((side * stage.slide.mpp) / MPP));
    this.tool = segments("Tool", { pan: "Pan", convert: "Convert" }, "pan", (tool) => stage.element.classList.toggle("converting", tool === "convert"));
    this.compare = segments("Comparison", { toggle: "In place", swipe: "Swipe", side: "Side by side" }, "toggle", (mode) => stage.setMode(mode));
    this.original = el("button.grow", "Show original ", el("kbd", "O"), { onclick: () => this.toggleOriginal() });
    this.clear = el("button", "Clear", { onclick: () => this.#clear() });
    this.job = el(".stack");
    this.controls = el(".stack", this.tool, note("With Convert, click a field or drag a region. Shift does the same while panning."), this.compare, el(".row", this.original, this.clear), this.job);
    this.element = el("section", el("h2", "FFPE-like conversion"), this.controls);

    stage.addEventListener("change", () => {
      this.original.disabled = this.clear.disabled = !stage.generated.length;
      this.original.ariaPressed = stage.showsOriginal;
    });
    stage.painters.push((context, onScreen) => this.#paint(context, onScreen));
    this.#listen(stage.viewer);
    this.#followWhole(false);
    request(`${this.path}/prepare`, { method: "POST", signal }).catch((error) => {
      this.refused = true;
      fill(this.controls, el("p.note.problem", error.message));
    });
    stage.refresh();
  }

  toggleOriginal() {
    this.stage.showsOriginal = !this.stage.showsOriginal && this.stage.generated.length > 0;
    this.stage.refresh();
  }

  #listen(viewer) {
    const converts = (event) => !this.refused && (this.tool.value === "convert" || event.originalEvent.shiftKey);
    const inPixels = (event) => viewer.viewport.pointFromPixel(event.position, true).divide(MPP);
    let anchor = null;
    viewer.addHandler("canvas-press", (event) => (anchor = converts(event) ? inPixels(event) : null));
    viewer.addHandler("canvas-double-click", (event) => (event.preventDefaultAction = converts(event)));
    viewer.addHandler("canvas-drag", (event) => {
      if (!anchor) return;
      event.preventDefaultAction = true;
      const to = inPixels(event);
      const [width, height] = [to.x - anchor.x, to.y - anchor.y].map((side) => Math.max(Math.min(side, MAX_DRAG_PX), -MAX_DRAG_PX));
      this.selection = { x: anchor.x + Math.min(width, 0), y: anchor.y + Math.min(height, 0), width: Math.abs(width), height: Math.abs(height) };
      this.stage.refresh();
    });
    viewer.addHandler("canvas-release", () => {
      if (!anchor) return;
      const dragged = this.selection && (Math.min(this.selection.width, this.selection.height) * MPP) / this.stage.umPerPx > 8;
      const region = dragged ? this.selection : { x: anchor.x - FIELD_PX / 2, y: anchor.y - FIELD_PX / 2, width: FIELD_PX, height: FIELD_PX };
      anchor = this.selection = null;
      this.#convert(region);
    });
  }

  async #convert({ x, y, width, height }) {
    const [left, top] = [x, y].map((edge) => Math.max(Math.round(edge), 0));
    const [right, bottom] = [Math.round(x) + Math.round(width), Math.round(y) + Math.round(height)].map((edge, axis) => Math.min(edge, this.size[axis]));
    const pieces = [];
    for (let y = top; y < bottom; y += FIELD_PX) {
      for (let x = left; x < right; x += FIELD_PX) pieces.push({ x, y, width: Math.min(FIELD_PX, right - x), height: Math.min(FIELD_PX, bottom - y) });
    }
    try {
      if (!pieces.length || !(await this.mayShow())) return;
      pieces.forEach((piece) => this.pending.add(piece));
      this.stage.showsOriginal = false;
      this.stage.refresh();
      for (const piece of pieces) await this.#addField(piece);
      this.onShown();
    } finally {
      pieces.forEach((piece) => this.pending.delete(piece));
      if (!this.signal.aborted) this.stage.refresh();
    }
  }

  async #addField(region) {
    const response = await request(`${this.path}/generated.jpg`, { query: { ...region, ...who() }, signal: this.signal });
    const url = URL.createObjectURL(await response.blob());
    const flagged = Number(response.headers.get("x-change")) > 1;
    if (flagged) toast("Nuclei may have been added or lost in the field framed in red. Check it against the original.");
    this.pending.delete(region);
    const item = await this.stage.addGenerated({ type: "image", url }, inUm(region)).finally(() => URL.revokeObjectURL(url));
    this.fields.push({ region, item, flagged });
    if (this.fields.length > MAX_FIELDS) this.stage.removeGenerated(this.fields.shift().item);
    this.stage.refresh();
  }

  #clear() {
    [this.fields, this.whole] = [[], null];
    this.stage.showsOriginal = false;
    [...this.stage.generated].forEach((item) => this.stage.removeGenerated(item));
  }

  async #showWhole() {
    if (this.whole || !(await this.mayShow())) return;
    const source = pyramid(`${this.path}/converted`, ...this.size, who());
    this.stage.showsOriginal = false;
    this.whole = await this.stage.addGenerated(source, { x: 0, y: 0, width: this.size[0] * MPP });
    await request(`${this.path}/converted/${source.maxLevel}/0_0.jpg`, { query: who() });
    this.onShown();
  }

  async #download() {
    if (!(await this.mayShow())) return;
    el("a", { href: address(`${this.path}/converted.tiff`, who()), download: "" }).click();
    setTimeout(this.onShown, 1000);
  }

  async #followWhole(start) {
    const path = `${this.path}/jobs/convert`;
    const bar = el("progress", { ariaLabel: "Whole-slide conversion" });
    const running = el(".row", el(".grow", bar), el("button", "Cancel", { onclick: () => json(path, { method: "DELETE" }) }));
    const showProgress = (job) => {
      if (job.total) bar.value = job.done / job.total;
      if (!running.isConnected) fill(this.job, running);
    };
    const job = await follow(path, showProgress, this.signal, start);
    if (job.state !== "done") {
      fill(this.job, el("button.wide", "Convert whole slide", { onclick: () => this.#followWhole(true) }), job.problem && el("p.note.problem", job.problem));
      return;
    }
    const flagged = job.result.tiles.features.filter((tile) => tile.properties.measurements.change > job.result.flag_at).length;
    const buttons = el(".row", el("button.grow", "Show whole slide", { onclick: () => this.#showWhole() }), el("button", "Download", { onclick: () => this.#download() }));
    fill(this.job, buttons, flagged > 0 && el("p.note.problem", `Nuclei may have changed in ${flagged} ${flagged > 1 ? "tiles" : "tile"}: see the Change overlay.`));
    if (start) await this.#showWhole();
  }

  #paint(context, onScreen) {
    const frame = (region, colour, dash = []) => {
      Object.assign(context, { strokeStyle: colour, lineWidth: 2 }).setLineDash(dash);
      context.strokeRect(...onScreen(inUm(region)));
    };
    if (this.stage.showsGenerated) {
      // One outline around all the fields: stroke each, then erase what lies inside any.
      const fields = this.whole ? [] : this.fields;
      fields.forEach(({ region }) => frame(region, "#4b3fb5"));
      fields.forEach(({ region }) => context.clearRect(...onScreen(inUm(region))));
      this.fields.filter((field) => field.flagged).forEach(({ region }) => frame(region, "#e01b0c"));
    }
    for (const region of [...this.pending, this.selection].filter(Boolean)) frame(region, "#1b1d2a", [6, 4]);
    context.setLineDash([]);
  }
}

const inUm = ({ x, y, width, height }) => ({ x: x * MPP, y: y * MPP, width: width * MPP, height: height * MPP });
