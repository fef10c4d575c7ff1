// The slide on screen: pan and zoom, the scale bar, and the ways of comparing. Positions are in µm throughout.
import { address } from "./api.js";
import { el } from "./dom.js";

const TILE_PX = 512;
const MAGNIFICATIONS = [2, 5, 10, 20, 40];
const UM_PER_PX_AT_1X = 10;

export function pyramid(path, width, height, query) {
  const maxLevel = Math.max(Math.ceil(Math.log2(Math.max(width, height) / TILE_PX)), 0);
  const getTileUrl = (level, x, y) => address(`${path}/${maxLevel - level}/${x}_${y}.jpg`, query);
  return { width, height, tileSize: TILE_PX, minLevel: 0, maxLevel, getTileUrl };
}

export class Stage extends EventTarget {
  constructor(parent, slide, signal) {
    super();
    Object.assign(this, { slide, signal, generated: [], painters: [], mode: "toggle", showsOriginal: false, swipeAt: 0.5 });
    this.marks = el("canvas.marks");
    this.syntheticBadge = el(".badge.synthetic", "SYNTHETIC · FFPE-like, generated");
    this.originalBadge = el(".badge", "Original");
    this.divider = el(".divider", { hidden: true, title: "Drag to compare" });
    this.pane = el(".pane.main-pane", el(".canvas"), this.marks, this.originalBadge, this.syntheticBadge, this.divider);
    this.twinPane = el(".pane", { hidden: true }, el(".canvas"), el(".badge", "Original"));
    this.scaleBar = el(".floating.scale", el("span"), el("div"));
    this.readout = el("output", { ariaLabel: "Magnification" });
    const buttons = MAGNIFICATIONS.map((power) => el("button", `${power}×`, { onclick: () => this.magnify(power) }));
    const zooms = el(".floating.zooms", el("button", "Fit", { onclick: () => this.viewport.goHome() }), buttons, this.readout);
    this.element = el(".stage", this.twinPane, this.pane, this.scaleBar, zooms);
    parent.prepend(this.element);

    this.viewer = this.#open(this.pane, { showNavigator: true, navigatorPosition: "BOTTOM_RIGHT", navigatorWidth: 170, navigatorHeight: 120, navigatorAutoFade: false, navigatorBackground: "#fff", navigatorDisplayRegionColor: "#4b3fb5" });
    this.viewport = this.viewer.viewport;
    this.ready = new Promise((resolve) => this.viewer.world.addOnceHandler("add-item", resolve));
    this.viewer.addHandler("update-viewport", () => this.#paint());
    this.viewer.addHandler("viewport-change", () => this.#clip());
    this.divider.onpointerdown = (event) => this.divider.setPointerCapture(event.pointerId);
    this.divider.onpointermove = (event) => {
      if (!event.buttons) return;
      const box = this.pane.getBoundingClientRect();
      this.swipeAt = Math.min(Math.max((event.clientX - box.left) / box.width, 0.02), 0.98);
      this.refresh();
    };
    this.refresh();
  }

  #open(pane, options) {
    const viewer = OpenSeadragon({
      element: pane.firstChild,
      drawer: "canvas",
      showNavigationControl: false,
      animationTime: 0.35,
      zoomPerScroll: 1.35,
      maxZoomPixelRatio: Math.max(4, (this.slide.mpp / 0.2) * devicePixelRatio),
      preserveImageSizeOnResize: true,
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
      ...options,
    });
    const { id, width, height, mpp, version } = this.slide;
    viewer.addTiledImage({ tileSource: pyramid(`slides/${id}/tiles`, width, height, { v: version }), width: width * mpp });
    // Its own shortcuts rotate and mirror the slide, which would mislead.
    viewer.addHandler("canvas-key", (event) => (event.preventDefaultAction = true));
    this.signal.addEventListener("abort", () => viewer.destroy());
    return viewer;
  }

  #openTwin() {
    this.twin = this.#open(this.twinPane);
    let leader = this.viewer;
    const align = (to, from) => to.viewport.zoomTo(from.viewport.getZoom(true), null, true).panTo(from.viewport.getCenter(true), true);
    for (const [one, other] of [[this.viewer, this.twin], [this.twin, this.viewer]]) {
      for (const type of ["canvas-press", "canvas-scroll"]) one.addHandler(type, () => (leader = one));
      one.addHandler("animation-finish", () => leader === one && (align(other, one), (leader = this.viewer)));
      one.addHandler("update-viewport", () => leader === one && this.mode === "side" && align(other, one));
    }
    this.twin.world.addOnceHandler("add-item", () => requestAnimationFrame(() => align(this.twin, this.viewer)));
  }

  get umPerPx() {
    return this.viewport.getBounds(true).width / this.viewport.getContainerSize().x;
  }

  get view() {
    const { x, y } = this.viewport.getCenter();
    return { x: x.toFixed(1), y: y.toFixed(1), mag: (UM_PER_PX_AT_1X * this.viewport.getZoom() * this.viewport.getContainerSize().x).toPrecision(4) };
  }

  set view({ x, y, mag }) {
    this.magnify(mag, true);
    this.viewport.panTo(new OpenSeadragon.Point(x, y), true);
  }

  magnify(power, immediately = false) {
    this.viewport.zoomTo(power / UM_PER_PX_AT_1X / this.viewport.getContainerSize().x, null, immediately);
  }

  step(across, down) {
    const { width, height } = this.viewport.getBounds();
    this.viewport.panBy(new OpenSeadragon.Point(across * width * 0.3, down * height * 0.3)).applyConstraints();
  }

  // Resolves to the layer, which lies over the frozen slide.
  addGenerated(tileSource, box) {
    return new Promise((resolve, reject) => {
      const success = ({ item }) => {
        this.generated.push(item);
        this.refresh();
        resolve(item);
      };
      // Without `preload`, a layer that was hidden while the view moved stays blank when it is shown again.
      this.viewer.addTiledImage({ tileSource, x: box.x, y: box.y, width: box.width, opacity: 0, preload: true, success, error: reject });
    });
  }

  removeGenerated(item) {
    this.generated = this.generated.filter((other) => other !== item);
    this.viewer.world.removeItem(item);
    this.refresh();
  }

  setMode(mode) {
    Object.assign(this, { mode, showsOriginal: false });
    this.twinPane.hidden = mode !== "side";
    if (mode === "side" && !this.twin) this.#openTwin();
    this.refresh();
  }

  get showsGenerated() {
    return this.generated.length > 0 && !this.showsOriginal;
  }

  refresh() {
    const swiping = this.mode === "swipe" && this.showsGenerated;
    // The label changes before the pixels do.
    this.syntheticBadge.hidden = !(this.showsGenerated || this.slide.synthetic);
    this.originalBadge.hidden = !this.syntheticBadge.hidden && !swiping;
    this.pane.classList.toggle("swiping", swiping);
    this.divider.hidden = !swiping;
    this.divider.style.left = `${100 * this.swipeAt}%`;
    for (const item of this.generated) item.setOpacity(this.showsGenerated ? 1 : 0);
    this.#clip();
    this.#paint();
    this.dispatchEvent(new Event("change"));
  }

  #clip() {
    const view = this.viewport.getBounds(true);
    for (const item of this.generated) {
      const size = item.getContentSize();
      const left = Math.min(Math.max(item.viewportToImageCoordinates(view.x + view.width * this.swipeAt, 0, true).x, 0), size.x);
      if (this.mode === "swipe") item.setClip(new OpenSeadragon.Rect(left, 0, size.x - left, size.y));
      else if (item.getClip()) item.setClip(null);
    }
  }

  #paint() {
    const { clientWidth, clientHeight } = this.pane;
    Object.assign(this.marks, { width: clientWidth * devicePixelRatio, height: clientHeight * devicePixelRatio });
    const context = this.marks.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const [view, scale] = [this.viewport.getBounds(true), this.umPerPx];
    const onScreen = (box) => {
      const [left, top, right, bottom] = [box.x - view.x, box.y - view.y, box.x + box.width - view.x, box.y + box.height - view.y].map((edge) => Math.round(edge / scale));
      return [left, top, right - left, bottom - top];
    };
    for (const paint of this.painters) paint(context, onScreen);

    const decade = 10 ** Math.floor(Math.log10(130 * scale));
    const length = decade * ([5, 2].find((step) => step * decade <= 130 * scale) ?? 1);
    this.scaleBar.firstChild.textContent = length >= 1000 ? `${length / 1000} mm` : `${length} µm`;
    this.scaleBar.lastChild.style.width = `${length / scale}px`;
    this.readout.textContent = `${Number((UM_PER_PX_AT_1X / scale).toPrecision(2))}×`;
  }
}
