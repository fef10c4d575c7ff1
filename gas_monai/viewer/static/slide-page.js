import { json } from "./api.js";
import { Converter } from "./converter.js";
import { el, fill, note, onKeys, table, toast } from "./dom.js";
import { Overlays } from "./overlays.js";
import { ReadForm } from "./read-form.js";
import { askForScale } from "./slide-list.js";
import { Stage } from "./stage.js";

const SHORTCUTS = [
  ["O", "Original or generated"],
  ["C", "Convert or pan"],
  ["V", "Next way of comparing"],
  ["0", "Fit the slide"],
  ["1 … 5", "2×, 5×, 10×, 20×, 40×"],
  ["+ −", "Zoom"],
  ["← ↑ ↓ →", "Pan"],
];

export async function slidePage({ main, settings, signal, id, query }) {
  let slide = await json(`slides/${id}`, { signal });
  if (slide.state === "unreadable") throw new Error(slide.problem);
  if (slide.state === "needs_scale") slide = await askForScale(slide);
  if (!slide) return location.replace("#/");
  document.querySelector("#title").textContent = slide.name;

  const panel = el("aside");
  fill(main, el(".workspace", panel));
  const stage = new Stage(main.firstChild, slide, signal);
  const form = slide.synthetic ? null : new ReadForm(slide, settings.classes, signal);
  const converter = form && new Converter(stage, { mayShow: () => form.mayShowGenerated(), onShown: () => form.refresh() }, signal);
  const copyLink = async () => {
    remember();
    await navigator.clipboard.writeText(location.href);
    toast("The link to this view is copied.");
  };
  const changeScale = async () => (await askForScale(slide)) && location.reload();
  fill(
    panel,
    converter?.element,
    new Overlays(stage, settings, signal).element,
    form?.element,
    el(
      "section.stack",
      el(".row", el("button.grow", "Copy link to this view", { onclick: copyLink }), slide.scale_given && el("button", "Scale…", { onclick: changeScale })),
      el("details", el("summary", "Keyboard shortcuts"), table([], SHORTCUTS.map(([key, text]) => [el("kbd", key), text]))),
      note(`${slide.width} × ${slide.height} px at ${slide.mpp.toPrecision(3)} µm/px · weights ${settings.weights.slice(0, 8)}`),
    ),
  );

  const remember = () => signal.aborted || history.replaceState(null, "", `#/slide/${id}?${new URLSearchParams(stage.view)}`);
  const zoom = (factor) => () => stage.viewport.zoomBy(factor).applyConstraints();
  const modes = ["toggle", "swipe", "side"];
  onKeys(
    {
      o: () => converter?.toggleOriginal(),
      c: () => converter?.tool.choose(converter.tool.value === "pan" ? "convert" : "pan"),
      v: () => converter?.compare.choose(modes[(modes.indexOf(stage.mode) + 1) % modes.length]),
      0: () => stage.viewport.goHome(),
      ...Object.fromEntries([2, 5, 10, 20, 40].map((power, index) => [index + 1, () => stage.magnify(power)])),
      "+": zoom(1.5),
      "=": zoom(1.5),
      "-": zoom(1 / 1.5),
      arrowleft: () => stage.step(-1, 0),
      arrowright: () => stage.step(1, 0),
      arrowup: () => stage.step(0, -1),
      arrowdown: () => stage.step(0, 1),
    },
    signal,
  );

  await stage.ready;
  const [x, y, mag] = ["x", "y", "mag"].map((key) => Number.parseFloat(query.get(key)));
  if (Number.isFinite(x + y) && mag > 0) stage.view = { x, y, mag };
  else stage.viewport.goHome(true);
  stage.viewer.addHandler("animation-finish", remember);
}
