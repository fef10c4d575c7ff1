// What is painted over the slide: tissue, change, faults and attention. More colour always means more of the thing.
import { centre, holds, scaled } from "./boxes.js";
import { el, figure, fill, note, percent, problem, segments, table } from "./dom.js";
import { GradCam } from "./grad-cam.js";
import { follow } from "./jobs.js";
import { FLAG, INK } from "./stage.js";

const NAMES = { none: "None", tissue: "Tissue", change: "Change", quality: "Quality", attention: "Class" };
const TASKS = { tissue: "tissue", change: "convert", quality: "quality", attention: "attention" };

// GeoJSON is in the scan's pixels, from the corner at which QuPath crops it.
const ringsOf = ({ geometry }, { origin, mpp }) => geometry.coordinates.map((ring) => ring.map(([x, y]) => [(x + origin[0]) * mpp, (y + origin[1]) * mpp]));

export function boxOf(feature, slide) {
  const [[[left, top], , [right, bottom]]] = ringsOf(feature, slide);
  return { x: left, y: top, width: right - left, height: bottom - top };
}

const swatch = (colour) => el("span.swatch", { style: `background: rgb(${colour})` });

export class Overlays {
  #loading = new AbortController();
  #tiles = [];
  #outlines = [];
  #chosen = null;
  #onPoint = null;

  constructor(stage, routes, form, verdict, settings) {
    Object.assign(this, { stage, routes, form, verdict, address: stage.address, heat: settings.heat });
    this.opacity = this.address.numbers("opacity", 1)[0]?.[0] ?? 0.6;
    const isOffered = (kind) => (kind !== "attention" || settings.has_classifier) && !(stage.slide.synthetic && ["change", "attention"].includes(kind));
    const kinds = Object.entries(NAMES).filter(([kind]) => isOffered(kind));
    this.picker = segments("Overlay", kinds, "none", (kind) => this.#load(kind));
    this.details = el(".stack");
    this.element = el("section", el("h2", "Overlay"), el(".stack", this.picker, this.details));
    this.gradCam = new GradCam(stage, routes, this.#ramp("least", "most evidence of the fault"), () => this.#onPoint?.(null));
    stage.painters.push((context, onScreen) => this.#paint(context, onScreen));
    stage.viewer.addHandler("canvas-click", ({ quick, position, shift }) => {
      if (quick && !shift && !stage.element.classList.contains("tracing")) this.#onPoint?.(stage.viewport.pointFromPixel(position));
    });
    if (kinds.some(([kind]) => kind === this.address.get("overlay"))) this.picker.choose(this.address.get("overlay"));
  }

  get caption() {
    return this.picker.value !== "none" && NAMES[this.picker.value];
  }

  async #load(kind) {
    this.#loading.abort();
    const signal = AbortSignal.any([this.stage.signal, (this.#loading = new AbortController()).signal]);
    [this.#tiles, this.#outlines, this.#chosen, this.#onPoint] = [[], [], null, null];
    this.gradCam.hide();
    this.address.set({ overlay: kind !== "none" && kind, ...(kind !== "quality" && { criterion: null, tile: null }) });
    fill(this.details);
    this.stage.refresh();
    if (kind === "none") return;
    if (kind === "attention" && !(await this.form.mayShow())) return signal.aborted || this.picker.choose("none");
    const job = await follow(this.routes, TASKS[kind], this.details, signal);
    if (job.state === "cancelled") return this.picker.choose("none");
    if (job.state !== "done") return fill(this.details, problem(job.problem));
    this.#tiles = job.result.tiles.features.map((feature) => ({ ...boxOf(feature, this.stage.slide), ...feature.properties }));
    const slider = el("input.grow", { type: "range", min: 0, max: 0.9, step: 0.05, value: this.opacity });
    slider.oninput = () => {
      this.opacity = slider.valueAsNumber;
      this.address.setSoon({ opacity: slider.value });
      this.stage.refresh();
    };
    slider.onpointerup = () => slider.blur(); // gives the arrow keys back to the slide
    fill(this.details, this[kind](job.result), el("label.row.note", "Opacity", slider));
    if (this.picker.contains(document.activeElement)) this.element.scrollIntoView({ block: "nearest" });
    this.stage.refresh();
  }

  // As on the maps that the commands draw: one colour, which leaves low values almost clear.
  #colourBy(valueOf) {
    for (const tile of this.#tiles) Object.assign(tile, { colour: this.heat, strength: Math.min(valueOf(tile.measurements), 1) ** 2 });
  }

  #ramp(low, high) {
    const stops = [0, 0.25, 0.5, 0.75, 1].map((value) => `rgba(${this.heat}, ${value ** 2})`);
    return el(".row.note", low, el(".grow.ramp", { style: `background: linear-gradient(90deg, ${stops})` }), high);
  }

  tissue({ tissue_mm2 }) {
    this.#tiles.forEach((tile) => Object.assign(tile, { colour: tile.classification.color, strength: 1 }));
    const keys = [...Map.groupBy(this.#tiles, (tile) => tile.classification.name)].map(([name, tiles]) => [swatch(tiles[0].colour), `${tiles.length} ${name}  `]);
    return [note(keys), note(`${figure(tissue_mm2, 1)} mm² of tissue. Classifiers use the kept tiles; conversion covers all.`)];
  }

  change({ flag_at }) {
    this.#colourBy(({ change }) => change / flag_at);
    const flagged = this.#tiles.filter((tile) => (tile.isFlagged = tile.measurements.change > flag_at)).length;
    return [this.#ramp("none", "flag"), note(`Haematoxylin structure added, lost or faded. ${flagged} of ${this.#tiles.length} tiles are flagged, and framed.`)];
  }

  quality(result) {
    const faults = result.faults.map((fault) => ({ ...fault, path: new Path2D() }));
    for (const { outlines, path } of faults) {
      for (const ring of outlines.features.flatMap((feature) => ringsOf(feature, this.stage.slide))) path.addPath(new Path2D(`M${ring.join("L")}Z`));
    }
    const extent = ({ share, mm2 }) => (share === null ? "not assessable" : share ? `${share < 0.005 ? "<1%" : percent(share)} · ${figure(mm2)} mm²` : "none");
    const options = faults.map((fault) => [fault.criterion, [swatch(fault.colour), el("span.grow", fault.name), extent(fault)]]);
    const show = () => {
      const shown = faults.filter(({ criterion }) => ["", criterion].includes(picker.value));
      const scores = this.#chosen?.measurements ?? {};
      const [worst] = shown.filter(({ criterion }) => Number.isFinite(scores[criterion])).sort((a, b) => scores[a.criterion] - scores[b.criterion]);
      this.#outlines = shown;
      if (worst) this.gradCam.show(this.#chosen, worst, scores[worst.criterion]);
      else this.gradCam.hide();
      this.address.set({ criterion: picker.value, tile: this.#chosen && Object.values(centre(this.#chosen)).map(Math.round).join() });
      this.stage.refresh();
    };
    const picker = segments("Criterion", [["", "All faults"], ...options], faults.find(({ criterion }) => criterion === this.address.get("criterion"))?.criterion ?? "", show);
    picker.classList.add("listed");
    this.#onPoint = (point) => {
      this.#chosen = point && this.#tiles.find((tile) => holds(tile, point));
      show();
    };
    this.#onPoint(this.address.numbers("tile", 2).map(([x, y]) => ({ x, y }))[0]);
    const about = note("Click the tissue to see what the model looked at. ", result.labels === "simulated" && "It learned from simulated faults.");
    this.verdict?.update(); // now from every tile
    return [picker, about];
  }

  attention({ prediction }) {
    this.form.noteShown();
    this.#colourBy(({ attention }) => attention);
    const rows = Object.entries(prediction.probabilities).map(([name, value]) => [name === prediction.predicted ? el("b", name) : name, figure(value)]);
    return [
      prediction.outside ? problem(`No prediction: this slide is ${prediction.predicted}.`) : table(["Prediction", "Probability"], rows),
      prediction.in_sample && problem("The model was trained on this slide, so this is no test of it."),
      this.#ramp("low attention", "high"),
      note(`From ${prediction.tiles} ${prediction.domain} tiles.`),
    ];
  }

  #paint(context, onScreen) {
    context.save();
    for (const tile of this.#tiles.filter(({ colour }) => colour)) {
      Object.assign(context, { fillStyle: `rgba(${tile.colour}, ${this.opacity * tile.strength})` }).fillRect(...onScreen(tile));
    }
    for (const tile of this.#tiles.filter((tile) => tile.isFlagged || tile === this.#chosen)) {
      Object.assign(context, { strokeStyle: tile.isFlagged ? FLAG : INK, lineWidth: 3 }).strokeRect(...onScreen(tile));
    }
    const [left, top] = onScreen(scaled(this.stage.bounds, 0));
    context.transform(1 / this.stage.umPerPx, 0, 0, 1 / this.stage.umPerPx, left, top);
    for (const { path, colour } of this.#outlines) {
      const stroke = (rgb, width) => Object.assign(context, { strokeStyle: `rgba(${rgb}, ${2 * this.opacity})`, lineWidth: width * this.stage.umPerPx, lineJoin: "round" }).stroke(path);
      Object.assign(context, { fillStyle: `rgba(${colour}, ${this.opacity / 3})` }).fill(path, "evenodd");
      if (!Math.max(...colour)) stroke([255, 255, 255], 4); // a fold would hide black
      stroke(colour, 2);
    }
    context.restore();
  }
}
