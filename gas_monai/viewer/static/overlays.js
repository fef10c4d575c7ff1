// Values for each tile, painted over the slide: tissue, change, quality and attention.
import { address, follow, json } from "./api.js";
import { el, figure, fill, note, percent, segments, table, words } from "./dom.js";

const VIRIDIS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
const TASKS = { tissue: "tissue", change: "convert", quality: "quality", attention: "attention" };

function heat(value) {
  const place = Math.min(Math.max(value, 0), 0.9999) * (VIRIDIS.length - 1);
  const [low, high] = VIRIDIS.slice(Math.floor(place));
  return low.map((channel, index) => channel + (high[index] - channel) * (place % 1));
}

const ramp = (low, high) => el(".row.note", low, el(".grow.ramp"), high);

export class Overlays {
  constructor(stage, settings, signal) {
    Object.assign(this, { stage, signal, tiles: [], opacity: 0.45, chosen: null, loading: new AbortController() });
    const options = { none: "None", tissue: "Tissue", change: "Change", quality: "Quality" };
    if (settings.has_classifier) options.attention = "Class";
    if (stage.slide.synthetic) for (const kind of ["change", "attention"]) delete options[kind];
    this.picker = segments("Overlay", options, "none", (kind) => this.#load(kind));
    this.details = el(".stack");
    this.element = el("section", el("h2", "Overlay"), el(".stack", this.picker, this.details));
    stage.painters.push((context, onScreen) => this.#paint(context, onScreen));
    stage.viewer.addHandler("canvas-click", (event) => event.quick && this.onPoint?.(stage.viewport.pointFromPixel(event.position)));
  }

  async #load(kind) {
    this.loading.abort();
    this.loading = new AbortController();
    Object.assign(this, { tiles: [], chosen: null, onPoint: null });
    fill(this.details);
    this.stage.refresh();
    if (kind === "none") return;
    const path = `slides/${this.stage.slide.id}/jobs/${TASKS[kind]}`;
    const bar = el("progress");
    fill(this.details, el(".row", el(".grow", bar), el("button", "Cancel", { onclick: () => json(path, { method: "DELETE" }) })));
    const signal = AbortSignal.any([this.signal, this.loading.signal]);
    const job = await follow(path, ({ done, total }) => total && (bar.value = done / total), signal);
    if (job.state !== "done") return fill(this.details, el("p.note.problem", job.problem || "Cancelled."));
    const { mpp } = this.stage.slide;
    this.tiles = job.result.tiles.features.map(({ geometry, properties }) => {
      const [[left, top], , [right, bottom]] = geometry.coordinates[0];
      return { x: left * mpp, y: top * mpp, width: (right - left) * mpp, height: (bottom - top) * mpp, ...properties };
    });
    const slider = el("input.grow", { type: "range", min: 0, max: 0.9, step: 0.05, value: this.opacity });
    slider.oninput = () => {
      this.opacity = slider.valueAsNumber;
      this.stage.refresh();
    };
    fill(this.details, this[kind](job.result), el("label.row.note", "Opacity", slider));
    this.stage.refresh();
  }

  tissue({ tissue_mm2 }) {
    this.tiles.forEach((tile) => (tile.colour = tile.classification.color));
    const keys = Object.entries(Object.groupBy(this.tiles, (tile) => tile.classification.name));
    const key = ([name, tiles]) => [el("span.swatch", { style: `background: rgb(${tiles[0].colour})` }), `${tiles.length} ${name}  `];
    return [note(keys.map(key)), note(`${figure(tissue_mm2, 1)} mm² of tissue. Classifiers use the kept tiles; conversion covers all.`)];
  }

  change({ flag_at }) {
    this.tiles.forEach((tile) => Object.assign(tile, { colour: heat(tile.measurements.change / flag_at), flagged: tile.measurements.change > flag_at }));
    const flagged = this.tiles.filter((tile) => tile.flagged).length;
    return [ramp("none", "flag"), note(`Haematoxylin structure added, lost or faded. ${flagged} of ${this.tiles.length} tiles are flagged, in red frames.`)];
  }

  quality({ mean, poor_share, criteria, labels }) {
    const explanation = el("div", note("Click a tile to see where its fault lies."));
    const column = el("select.wide", { ariaLabel: "Criterion" }, Object.keys(mean).map((name) => el("option", `${words(name)}: ${figure(mean[name])}, ${percent(poor_share[name])} poor`, { value: name })));
    const explain = () => {
      const scores = this.chosen.measurements;
      const criterion = criteria.includes(column.value) ? column.value : criteria.toSorted((a, b) => scores[a] - scores[b])[0];
      const [x, y] = [this.chosen.x + this.chosen.width / 2, this.chosen.y + this.chosen.height / 2].map((um) => Math.floor(um / 0.5));
      const src = address(`slides/${this.stage.slide.id}/explanation.jpg`, { x, y, criterion });
      fill(explanation, el("img", { src, alt: "Grad-CAM" }), note(`${words(criterion)} ${figure(scores[criterion])}. Grad-CAM: bright areas count most towards “poor”.`));
    };
    column.onchange = () => {
      this.tiles.forEach((tile) => (tile.colour = heat(tile.measurements[column.value])));
      if (this.chosen) explain();
      this.stage.refresh();
    };
    this.onPoint = ({ x, y }) => {
      this.chosen = this.tiles.find((tile) => x >= tile.x && x < tile.x + tile.width && y >= tile.y && y < tile.y + tile.height);
      column.onchange();
    };
    column.value = "quality";
    column.onchange();
    return [column, ramp("poor", "good"), explanation, labels === "simulated" && note("This model learned from simulated faults.")];
  }

  attention({ prediction }) {
    this.tiles.forEach((tile) => (tile.colour = heat(tile.measurements.attention)));
    const rows = Object.entries(prediction.probabilities).map(([name, value]) => [name === prediction.predicted ? el("b", name) : name, figure(value)]);
    return [table(["Prediction", "Probability"], rows), ramp("low attention", "high"), note(`From ${prediction.tiles} ${prediction.domain} tiles.`)];
  }

  #paint(context, onScreen) {
    context.globalCompositeOperation = "destination-over";
    for (const tile of this.tiles.filter((tile) => tile.flagged || tile === this.chosen)) {
      Object.assign(context, { strokeStyle: tile.flagged ? "#e01b0c" : "#1b1d2a", lineWidth: 2 }).strokeRect(...onScreen(tile));
    }
    for (const tile of this.tiles) {
      context.fillStyle = `rgba(${tile.colour}, ${this.opacity})`;
      context.fillRect(...onScreen(tile));
    }
    context.globalCompositeOperation = "source-over";
  }
}
