// The controls of conversion: fields by click or drag, Live, and the whole slide in the background.
import { pause } from "./api.js";
import { asText, holds, overlap, scaled } from "./boxes.js";
import { count, el, fill, problem, segments } from "./dom.js";
import { TILE_PX } from "./frozen.js";
import { GeneratedLayer, MPP } from "./generated.js";
import { follow } from "./jobs.js";
import { boxOf } from "./overlays.js";
import { INK, MODES } from "./stage.js";

const MAX_DRAG_PX = 4096;

export class Converter {
  #selection = null;
  #following = null;
  #showsWhenDone = false;

  constructor(stage, routes, form, tool) {
    Object.assign(this, { stage, routes, form, address: stage.address });
    const layer = new GeneratedLayer(stage, routes, { onShown: () => form.noteShown(), onTooWide: () => this.#convertForLive() });
    this.layer = stage.generated = layer;
    layer.fields = this.address.numbers("fields", 4).map((numbers) => this.#field(...numbers)).filter(Boolean);
    Object.assign(layer, { whole: this.address.get("whole") === "1", live: this.address.get("live") === "1" });

    this.live = el("button.grow", "Live ", el("kbd", "L"), { title: "Convert whatever is in view", onclick: () => this.toggleLive() });
    this.original = el("button.grow", "Show original ", el("kbd", "O"), { onclick: () => this.toggleOriginal() });
    this.clear = el("button", "Clear", { onclick: () => this.#clear() });
    this.held = el("button.wide.primary", "Show the converted view", { onclick: () => this.#change(() => {}) });
    this.compare = segments("Comparison", MODES, stage.mode, (mode) => (stage.setMode(mode), this.#update()));
    this.job = el(".stack");
    this.controls = el(".stack", this.held, el(".row", this.live, this.original, this.clear), this.compare, this.job);
    this.element = el("section", el("h2", "FFPE-like conversion"), this.controls);

    const converts = (event) => this.original.isConnected && (tool.value === "convert" || (tool.value === "pan" && event.originalEvent.shiftKey));
    stage.onTrace(converts, (...trace) => this.#trace(...trace));
    stage.painters.push((context, onScreen) => this.#paint(context, onScreen));
    routes.request("prepare", { method: "POST" }).catch((error) => error.status && fill(this.controls, problem(error.message)));
    this.#update();
    this.#followWhole(layer.whole);
    if (layer.isWanted) this.#allow().then(() => this.#update());
  }

  toggleOriginal() {
    if (this.original.disabled) return;
    this.stage.showOriginal(!this.stage.showsOriginal);
    this.#update();
  }

  async toggleLive() {
    if (!this.original.isConnected) return;
    if (!(this.layer.live && this.layer.isAllowed)) return this.#change(() => (this.layer.live = true));
    this.layer.live = false;
    this.#update();
  }

  async #allow() {
    const isAllowed = (this.layer.isAllowed && !this.form.hasUnsaved) || (await this.form.mayShow());
    this.layer.isAllowed ||= isAllowed;
    return isAllowed;
  }

  // For what the reader asks to see now, which alone may end Show original.
  async #change(add) {
    if (!(await this.#allow())) return;
    add();
    this.stage.showOriginal(false);
    this.#update();
  }

  #clear() {
    Object.assign(this.layer, { fields: [], whole: false, live: false });
    this.#showsWhenDone = false;
    this.#update();
  }

  #update() {
    const { fields, whole, live, isWanted } = this.layer;
    if (!isWanted) {
      this.layer.isAllowed = false;
      this.stage.showOriginal(false);
    }
    this.address.set({ fields: fields.map(asText).join("_"), whole, live });
    this.held.hidden = !isWanted || this.layer.isAllowed;
    this.clear.disabled = !isWanted;
    Object.assign(this.original, { disabled: !this.layer.isAllowed, ariaPressed: this.stage.showsOriginal });
    this.live.ariaPressed = live && this.layer.isAllowed;
    this.stage.refresh();
  }

  #field(...numbers) {
    const [x, y, width, height] = numbers.map(Math.round);
    return overlap({ x, y, width: Math.min(width, MAX_DRAG_PX), height: Math.min(height, MAX_DRAG_PX) }, this.layer.bounds);
  }

  #trace(from, to, isOver) {
    this.#selection = null;
    if (from) {
      const [x, y] = [from.x / MPP, from.y / MPP];
      const [across, down] = [to.x / MPP - x, to.y / MPP - y].map((side) => Math.max(Math.min(side, MAX_DRAG_PX), -MAX_DRAG_PX));
      const dragged = this.#field(x + Math.min(across, 0), y + Math.min(down, 0), Math.abs(across), Math.abs(down));
      const isClick = (Math.min(Math.abs(across), Math.abs(down)) * MPP) / this.stage.umPerPx <= 8;
      // A click takes the four tiles nearest to it.
      const field = isClick ? this.#field(...[x, y].map((at) => (Math.round(at / TILE_PX) - 1) * TILE_PX), 2 * TILE_PX, 2 * TILE_PX) : dragged;
      if (!isOver) this.#selection = dragged;
      else if (field) this.#change(() => this.layer.fields.some((other) => holds(other, field)) || this.layer.fields.push(field));
    }
    this.stage.refresh();
  }

  #convertForLive() {
    if (this.hasAskedForLive) return;
    this.hasAskedForLive = true;
    this.#followWhole(true);
  }

  async #download() {
    if (!(await this.form.mayShow())) return;
    el("a", { href: this.routes.address("converted.tiff"), download: "" }).click();
    setTimeout(() => this.form.noteShown(), 1000);
  }

  // Another reader, or the watcher, may start the job at any time.
  async #followWhole(start) {
    this.#following?.abort();
    const signal = AbortSignal.any([this.stage.signal, (this.#following = new AbortController()).signal]);
    const convert = () => {
      this.#showsWhenDone = true;
      return this.#followWhole(true);
    };
    const button = el("button.wide", "Convert whole slide", { onclick: convert });
    let job;
    while ((job = await follow(this.routes, "convert", this.job, signal, start)).state !== "done") {
      if (!button.isConnected) fill(this.job, button, job.problem && problem(job.problem));
      if (this.layer.live && this.hasAskedForLive && start) await this.toggleLive();
      [start, this.#showsWhenDone, this.hasAskedForLive] = [false, false, false];
      await pause(2000);
    }
    this.#offerWhole(job.result);
  }

  #offerWhole({ tiles, flag_at }) {
    const { layer, form, stage } = this;
    const flagged = tiles.features.filter(({ properties }) => properties.measurements.change > flag_at);
    layer.flagged = new Map(flagged.map((tile, index) => [index, scaled(boxOf(tile, stage.slide), 1 / MPP)]));
    layer.isStored = true;
    if (this.#showsWhenDone && (form.needsNoAsking || (layer.isAllowed && !form.hasUnsaved))) layer.whole = layer.isAllowed = true;
    const show = el("button.grow", "Show whole slide", { onclick: () => this.#change(() => (layer.whole = true)) });
    const warning = flagged.length > 0 && problem(`Nuclei may have changed in ${count(flagged.length, "tile")}, framed in green.`);
    fill(this.job, el(".row", show, el("button", "Download", { onclick: () => this.#download() })), warning);
    this.#update();
  }

  #paint(context, onScreen) {
    if (!this.#selection) return;
    context.save();
    Object.assign(context, { strokeStyle: INK, lineWidth: 2 }).setLineDash([6, 4]);
    context.strokeRect(...onScreen(scaled(this.#selection, MPP)));
    context.restore();
  }
}
