// A distance on the slide: drag to measure, and click to remove it.
import { el } from "./dom.js";
import { INK, length } from "./stage.js";

export class Ruler {
  constructor(stage, tool) {
    this.ends = stage.address.numbers("ruler", 4)[0];
    this.element = el("output", { ariaLabel: "Ruler" });
    const trace = (from, to) => {
      this.ends = from && from.distanceTo(to) > 3 * stage.umPerPx ? [from.x, from.y, to.x, to.y] : null;
      stage.address.setSoon({ ruler: this.ends?.map((um) => um.toFixed(1)).join() });
      stage.refresh();
    };
    stage.onTrace(() => tool.value === "ruler", trace);
    stage.painters.push((context, onScreen) => this.#paint(context, onScreen));
  }

  #paint(context, onScreen) {
    const [x, y, toX, toY] = this.ends ?? [];
    const um = Math.hypot(toX - x, toY - y);
    const text = (this.element.value = !this.ends ? "" : um < 1000 ? length(um) : `${Math.round(um)} µm`);
    if (!text) return;
    const [left, top, across, down] = onScreen({ x, y, width: toX - x, height: toY - y });
    const span = Math.hypot(across, down);
    context.save();
    context.translate(left + across / 2, top + down / 2);
    context.save();
    context.rotate(Math.atan2(down, across));
    const line = new Path2D(`M${-span / 2},-6v12m0,-6h${span}m0,-6v12`);
    for (const [strokeStyle, lineWidth] of [["#fff", 5], [INK, 2]]) Object.assign(context, { strokeStyle, lineWidth }).stroke(line);
    context.restore();
    Object.assign(context, { font: "600 13px system-ui, sans-serif", textAlign: "center", textBaseline: "middle", fillStyle: INK });
    const width = context.measureText(text).width + 12;
    // Beside the line, so as not to hide what is measured.
    const [labelX, labelY] = Math.abs(across) > Math.abs(down) ? [0, -24] : [width / 2 + 16, 0];
    context.fillRect(labelX - width / 2, labelY - 11, width, 22);
    Object.assign(context, { fillStyle: "#fff" }).fillText(text, labelX, labelY + 1);
    context.restore();
  }
}
