// One tile beside its Grad-CAM, over the slide and large enough to read. It never shows a picture of an earlier choice.
import { centre } from "./boxes.js";
import { el, figure, fill, note, problem } from "./dom.js";
import { MPP } from "./generated.js";

export class GradCam {
  #loading = new AbortController();

  constructor(stage, routes, ramp, onClose) {
    Object.assign(this, { stage, routes, title: el("b.grow"), picture: el(".picture") });
    const heading = el(".row", this.title, stage.slide.synthetic && el(".chip.synthetic", "SYNTHETIC"), el("button", "Close", { onclick: onClose }));
    this.element = el(".floating.grad-cam.stack", { hidden: true, role: "region", ariaLabel: "Grad-CAM" }, heading, this.picture, ramp);
    stage.element.append(this.element);
  }

  hide() {
    this.#loading.abort();
    this.element.hidden = true;
  }

  async show(tile, { criterion, name }, score) {
    this.hide();
    const signal = AbortSignal.any([this.stage.signal, (this.#loading = new AbortController()).signal]);
    this.title.textContent = `${name}: Grad-CAM of a tile that scores ${figure(score)}, where 1 is good`;
    fill(this.picture, note("Working…"));
    this.element.hidden = false;
    const [x, y] = Object.values(centre(tile)).map((um) => Math.floor(um / MPP));
    try {
      const blob = await (await this.routes.request("explanation.jpg", { query: { x, y, criterion }, signal })).blob();
      signal.throwIfAborted();
      const image = el("img", { src: URL.createObjectURL(blob), alt: `The tile, and its evidence of: ${name}`, onload: () => URL.revokeObjectURL(image.src) });
      fill(this.picture, image);
    } catch (error) {
      if (!signal.aborted) fill(this.picture, problem(error.message));
    }
  }
}
