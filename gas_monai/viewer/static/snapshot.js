// The view as a PNG, with its labels and scale bar. Generated pixels are also marked inside the file.
import { el } from "./dom.js";
import { INK } from "./stage.js";

const FOOTER_PX = 26;
const PNG_HEADER_BYTES = 33;

function withNotice(png, notice) {
  const chunk = new TextEncoder().encode(`tEXtDescription\0${notice}`);
  let crc = ~0;
  for (const byte of chunk) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  const bigEndian = (number) => Uint8Array.from([24, 16, 8, 0], (shift) => number >>> shift);
  return new Blob([png.slice(0, PNG_HEADER_BYTES), bigEndian(chunk.length - 4), chunk, bigEndian(~crc), png.slice(PNG_HEADER_BYTES)], { type: png.type });
}

function draw(stage, caption) {
  const frame = stage.element.getBoundingClientRect();
  const canvas = el("canvas", { width: frame.width * devicePixelRatio, height: (frame.height + FOOTER_PX) * devicePixelRatio });
  const context = Object.assign(canvas.getContext("2d"), { font: "600 12px system-ui, sans-serif", textBaseline: "middle" });
  context.scale(devicePixelRatio, devicePixelRatio);
  const place = (node) => [node.getBoundingClientRect()].flatMap(({ x, y, width, height }) => [x - frame.x, y - frame.y, width, height]);
  const paint = (fillStyle, ...box) => Object.assign(context, { fillStyle }).fillRect(...box);
  const write = (fillStyle, text, textAlign, ...at) => Object.assign(context, { fillStyle, textAlign }).fillText(text, ...at);
  const label = (node, text) => {
    const [[x, y, width], { backgroundColor, color }] = [place(node), getComputedStyle(node)];
    paint(backgroundColor, ...place(node));
    write(color, text, "center", x + width / 2, y + 13, width - 8);
  };
  const visible = (selector) => [...stage.element.querySelectorAll(selector)].filter((node) => node.offsetWidth);

  paint(INK, 0, 0, frame.width, frame.height + FOOTER_PX);
  visible(".pane").forEach((pane) => paint("#fff", ...place(pane)));
  [stage.viewer.drawer.canvas, ...visible("canvas.marks")].forEach((layer) => context.drawImage(layer, ...place(layer)));
  visible(".divider").map(place).forEach(([x, , width]) => paint("#fff", x + width / 2 - 1, 0, 2, frame.height));
  visible(".badge, .scale").forEach((node) => label(node, node.textContent));
  const [x, y, width, height] = place(stage.scaleBar.lastChild);
  paint(INK, x, y + height - 4, width, 4);
  write("#fff", caption, "left", 10, frame.height + FOOTER_PX / 2);
  return canvas;
}

export async function snapshot(stage, notice, overlay) {
  stage.refresh();
  const isSynthetic = stage.isGeneratedInView;
  const caption = [isSynthetic && "Contains SYNTHETIC pixels", "Research use only", overlay && `Overlay: ${overlay}`].filter(Boolean).join(" · ");
  const png = await new Promise((resolve) => draw(stage, caption).toBlob(resolve));
  const href = URL.createObjectURL(isSynthetic ? withNotice(png, `${notice} Snapshot of slide ${stage.slide.content}.`) : png);
  const stem = stage.slide.name.replace(/^.*\/|\.[^.]*$/g, "");
  el("a", { href, download: `${stem}-snapshot${isSynthetic ? "-synthetic" : ""}.png` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
