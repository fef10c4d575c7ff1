// The slide on screen, and the ways of comparing. Positions are in µm throughout.
// There is one viewport: the left pane of Side by side is a copy of it, and labels are set from what was just drawn.
import { holds, overlap } from "./boxes.js";
import { el } from "./dom.js";
import { FrozenLayer } from "./frozen.js";

export const MAGNIFICATIONS = [2, 5, 10, 20, 40];
export const MODES = { toggle: "In place", swipe: "Swipe", side: "Side by side" };
export const FLAG = "#006e2d"; // as on the change map
export const INK = "#1b1d2a";
const OUTLINE = "#0a84ff";
const UM_PER_PX_AT_1X = 10;
const LABEL_ROOM_PX = 116;
const GESTURES = ["click", "dblClick", "press", "release", "drag", "dragEnd", "scroll", "pinch"];
const NOTHING = { pieces: [], pending: [], missing: [], flagged: [] };

export const length = (um) => (um >= 1000 ? `${Number((um / 1000).toPrecision(3))} mm` : `${Number(um.toPrecision(3))} µm`);

export class Stage {
  painters = []; // each is called for each pane, with its context and `onScreen`
  generated = null;
  isGeneratedInView = false;

  constructor(parent, slide, routes, address, signal) {
    Object.assign(this, { slide, address, signal, showsOriginal: address.get("original") === "1" });
    this.mode = Object.hasOwn(MODES, address.get("compare")) && !slide.synthetic ? address.get("compare") : "toggle";
    this.swipeAt = address.numbers("swipe", 1)[0]?.[0] ?? 0.5;
    this.bounds = { x: 0, y: 0, width: slide.width * slide.mpp, height: slide.height * slide.mpp };
    this.#build(parent);
    this.viewer = OpenSeadragon({
      element: this.pane.firstChild,
      drawer: "canvas",
      showNavigationControl: false,
      immediateRender: true, // no detour through coarser levels, which look like poor focus
      animationTime: 0.35,
      zoomPerScroll: 1.35,
      minZoomImageRatio: 0.5,
      maxZoomPixelRatio: Math.max(4, (slide.mpp / 0.2) * devicePixelRatio),
      preserveImageSizeOnResize: true,
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
      showNavigator: true,
      navigatorPosition: "BOTTOM_RIGHT",
      navigatorWidth: 150,
      navigatorHeight: 110,
      navigatorAutoFade: false,
      navigatorBackground: "#fff",
      navigatorDisplayRegionColor: "#4b3fb5",
    });
    this.viewport = this.viewer.viewport;
    this.viewer.world.addOnceHandler("add-item", () => queueMicrotask(() => this.#restoreView()));
    this.frozen = new FrozenLayer(this, routes);
    this.viewer.addHandler("update-viewport", () => this.refresh());
    // Its own shortcuts rotate and mirror the slide, which would mislead.
    this.viewer.addHandler("canvas-key", (event) => (event.preventDefaultAction = true));
    const handlers = GESTURES.map((name) => [`${name}Handler`, this.viewer.innerTracker[`${name}Handler`]]);
    const twinTracker = new OpenSeadragon.MouseTracker({ element: this.twinPane, ...Object.fromEntries(handlers) });
    signal.addEventListener("abort", () => [twinTracker, this.viewer].forEach((part) => part.destroy()));
  }

  #build(parent) {
    this.labels = { synthetic: el(".badge.synthetic", { hidden: true }), plain: el(".badge", { hidden: true }) };
    this.status = el(".badge.status", { role: "status", hidden: true });
    this.divider = el(".divider", { hidden: true, title: "Drag to compare" });
    this.pane = el(".pane.main-pane", el(".canvas"), el("canvas.marks"), Object.values(this.labels), this.divider);
    this.twinPane = el(".pane.twin-pane", { hidden: this.mode !== "side" }, el("canvas.marks"), el(".badge", "Original"));
    this.scaleBar = el(".floating.scale", el("span"), el("div"));
    this.readout = el("output", { ariaLabel: "Magnification" });
    const buttons = MAGNIFICATIONS.map((power) => el("button", `${power}×`, { onclick: () => this.magnify(power) }));
    const zooms = el(".floating.zooms", el("button", "Fit", { onclick: () => this.viewport.goHome() }), buttons, this.readout);
    this.element = el(".stage", this.twinPane, this.pane, this.status, this.scaleBar, zooms);
    parent.prepend(this.element);
    this.divider.onpointerdown = (event) => this.divider.setPointerCapture(event.pointerId);
    this.divider.onpointermove = (event) => {
      if (!event.buttons) return;
      const { left, width } = this.pane.getBoundingClientRect();
      this.swipeAt = (event.clientX - left) / width;
      this.address.setSoon({ swipe: this.swipeAt.toFixed(3) });
      this.refresh();
    };
  }

  #restoreView() {
    if (this.signal.aborted) return;
    const [x, y, mag] = ["x", "y", "mag"].map((key) => Number.parseFloat(this.address.get(key)));
    const reach = (UM_PER_PX_AT_1X / mag) * 100;
    if (mag > 0 && overlap(this.bounds, { x: x - reach, y: y - reach, width: 2 * reach, height: 2 * reach })) {
      this.magnify(mag, true);
      this.viewport.panTo(new OpenSeadragon.Point(x, y), true);
    } else this.viewport.goHome(true);
    const remember = () => {
      const { x, y } = this.viewport.getCenter();
      const mag = UM_PER_PX_AT_1X * this.viewport.getZoom() * this.viewport.getContainerSize().x;
      this.address.setSoon({ x: x.toFixed(1), y: y.toFixed(1), mag: mag.toPrecision(4) });
    };
    for (const type of ["pan", "zoom", "animation-finish"]) this.viewer.addHandler(type, remember);
    this.isReady = true;
    this.refresh();
  }

  get umPerPx() {
    return this.viewport.getBounds(true).width / this.viewport.getContainerSize().x;
  }

  magnify(power, immediately = false) {
    this.viewport.zoomTo(power / UM_PER_PX_AT_1X / this.viewport.getContainerSize().x, null, immediately);
  }

  step(across, down) {
    const { width, height } = this.viewport.getBounds();
    this.viewport.panBy(new OpenSeadragon.Point(across * width * 0.3, down * height * 0.3)).applyConstraints();
  }

  setMode(mode) {
    this.mode = mode;
    this.twinPane.hidden = mode !== "side";
    this.address.set({ compare: mode !== "toggle" && mode });
    this.showOriginal(false);
  }

  showOriginal(shows) {
    this.showsOriginal = shows;
    this.address.set({ original: shows });
    this.refresh();
  }

  // Takes over presses and drags while `wants(event)`. `onTrace(from, to, isOver)` gets nulls if a pinch breaks in.
  onTrace(wants, onTrace) {
    let [from, to] = [null, null];
    const point = (event) => this.viewport.pointFromPixel(event.position, true);
    this.viewer.addHandler("canvas-press", (event) => (from = to = wants(event) ? point(event) : null));
    this.viewer.addHandler("canvas-pinch", () => from && onTrace((from = null), null, false));
    this.viewer.addHandler("canvas-drag", (event) => from && onTrace(from, (to = point(event)), false));
    this.viewer.addHandler("canvas-release", () => from && onTrace(from, to, true));
    for (const type of ["canvas-drag", "canvas-drag-end", "canvas-double-click"]) this.viewer.addHandler(type, (event) => (event.preventDefaultAction ||= Boolean(from)));
  }

  refresh() {
    if (!this.isReady || this.signal.aborted) return;
    const [view, scale] = [this.viewport.getBounds(true), this.umPerPx];
    const onScreen = (box) => {
      const edges = [box.x - view.x, box.y - view.y, box.x + box.width - view.x, box.y + box.height - view.y];
      const [left, top, right, bottom] = edges.map((edge) => Math.round((edge / scale) * devicePixelRatio) / devicePixelRatio);
      return [left, top, right - left, bottom - top];
    };
    const looked = this.generated?.look(view, scale);
    const generated = (!this.showsOriginal && looked) || NOTHING;
    const missing = this.frozen.missing.filter((box) => overlap(box, view));
    for (const pane of this.mode === "side" ? [this.twinPane, this.pane] : [this.pane]) {
      const context = cleared(pane);
      if (pane === this.twinPane) context.drawImage(this.viewer.drawer.canvas, 0, 0, ...[this.viewport.getContainerSize()].flatMap(({ x, y }) => [x, y]));
      missing.forEach((box) => markMissing(context, ...onScreen(box)));
      if (pane === this.pane) this.#paintGenerated(context, onScreen, generated, view, scale);
      for (const paint of this.painters) paint(context, onScreen);
    }
    this.#showStatus(missing, generated);
    this.#showScale(scale);
  }

  #paintGenerated(context, onScreen, { pieces, pending, missing, flagged, fillsView }, view, scale) {
    const { clientWidth, clientHeight } = this.pane;
    const isSwiping = this.mode === "swipe" && !this.showsOriginal && Boolean(this.generated?.isAllowed && this.generated.isWanted);
    const left = isSwiping ? Math.round(Math.min(Math.max(this.swipeAt * clientWidth, 12), clientWidth - LABEL_ROOM_PX)) : 0;
    const isVeiled = this.mode === "side" && !this.showsOriginal;
    const frame = (box, strokeStyle, lineWidth) => Object.assign(context, { strokeStyle, lineWidth }).strokeRect(...onScreen(box));
    context.save();
    context.clip(rectangle(left, 0, clientWidth - left, clientHeight));
    if (isVeiled) Object.assign(context, { fillStyle: "#3a3d4de0" }).fillRect(0, 0, clientWidth, clientHeight);
    // The pieces cover the inner half of each stroke, which leaves one outline around them all.
    if (!fillsView) pieces.forEach(({ box }) => frame(box, OUTLINE, 4));
    for (const { box, bitmap, of } of pieces) {
      context.save();
      if (!holds(box, of)) context.clip(rectangle(...onScreen(box)));
      context.drawImage(bitmap, ...onScreen(of));
      context.restore();
    }
    missing.forEach((box) => markMissing(context, ...onScreen(box)));
    flagged.forEach((box) => frame(box, FLAG, 4));
    context.setLineDash([6, 4]);
    pending.forEach((box) => frame(box, OUTLINE, 1));
    context.restore();

    const uncovered = { x: view.x + left * scale, y: view.y, width: view.width - left * scale, height: view.height };
    const isSynthetic = (this.isGeneratedInView = this.slide.synthetic || pieces.some(({ box }) => overlap(box, uncovered)));
    const { synthetic, plain } = this.labels;
    const extent = fillsView || this.slide.synthetic || isVeiled ? " · FFPE-like, generated" : " inside the blue outline";
    Object.assign(synthetic, { hidden: !isSynthetic, textContent: `SYNTHETIC${clientWidth - left > 250 ? extent : ""}` });
    Object.assign(plain, { hidden: isSynthetic && left < LABEL_ROOM_PX - 30, textContent: isVeiled ? "Nothing is converted here" : "Original" });
    synthetic.style.left = `${left + 10}px`;
    Object.assign(this.divider, { hidden: !isSwiping }).style.left = `${left}px`;
  }

  #showStatus(missing, generated) {
    const [problem] = [missing.length && this.frozen, generated.missing.length && this.generated].filter(Boolean);
    const waiting = generated.isTooWide ? "Converting the whole slide for this low power…" : generated.isLoading ? "Converting…" : this.frozen.isLoading ? "Loading…" : "";
    const warning = generated.flagged.length > 0 && "Nuclei may have changed inside the green frame. Check the original.";
    const text = problem ? `The hatched areas did not load. ${problem.problem} Trying again…` : waiting || warning || "";
    if (this.status.textContent !== text) Object.assign(this.status, { textContent: text, hidden: !text });
    this.status.classList.toggle("warning", Boolean(problem || (warning && !waiting)));
    this.element.ariaBusy = Boolean(problem || waiting);
  }

  #showScale(scale) {
    const decade = 10 ** Math.floor(Math.log10(130 * scale));
    const um = decade * ([5, 2].find((step) => step * decade <= 130 * scale) ?? 1);
    this.scaleBar.firstChild.textContent = length(um);
    this.scaleBar.lastChild.style.width = `${um / scale}px`;
    this.readout.textContent = `${Number((UM_PER_PX_AT_1X / scale).toPrecision(2))}×`;
  }
}

// The pane's canvas, empty, and to be drawn on in CSS pixels.
function cleared(pane) {
  const canvas = pane.querySelector("canvas.marks");
  const [width, height] = [pane.clientWidth, pane.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

function rectangle(...box) {
  const path = new Path2D();
  path.rect(...box);
  return path;
}

function markMissing(context, ...box) {
  const { clientWidth, clientHeight } = context.canvas;
  context.save();
  context.clip(rectangle(...box));
  Object.assign(context, { fillStyle: "#d5d7ddb0", strokeStyle: "#5b6475", lineWidth: 2 }).fillRect(...box);
  context.beginPath();
  for (let x = 0; x < clientWidth + clientHeight; x += 18) {
    context.moveTo(x, 0);
    context.lineTo(x - clientHeight, clientHeight);
  }
  context.stroke();
  context.restore();
}
