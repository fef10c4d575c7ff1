import { Address } from "./address.js";
import { json, routesOf } from "./api.js";
import { Converter } from "./converter.js";
import { ask, el, fill, note, onKeys, segments, table, toast } from "./dom.js";
import { Overlays } from "./overlays.js";
import { ReadForm } from "./read-form.js";
import { Ruler } from "./ruler.js";
import { askForScale } from "./scale.js";
import { snapshot } from "./snapshot.js";
import { MAGNIFICATIONS, MODES, Stage } from "./stage.js";
import { Verdict } from "./verdict.js";

const TOOLS = { pan: "Pan", convert: "Convert", ruler: "Ruler" };
const HINTS = { convert: "Click a field or drag a region.", ruler: "Drag to measure." };
const SHORTCUTS = [
  ["L", "Live conversion"],
  ["O", "Original or generated"],
  ["C", "Convert or pan"],
  ["Shift", "Convert while held"],
  ["R", "Ruler or pan"],
  ["V", "Next way of comparing"],
  ["0", "Fit the slide"],
  ["1 … 5", "2×, 5×, 10×, 20×, 40×"],
  ["+ −", "Zoom"],
  ["← ↑ ↓ →", "Pan"],
];

async function copyLink(address) {
  address.write();
  try {
    await navigator.clipboard.writeText(location.href);
    toast("The link to this view is copied.");
  } catch {
    // Browsers give no clipboard to a page that is neither local nor encrypted.
    const box = el("input.wide", { value: location.href, readOnly: true, ariaLabel: "Link", onfocus: () => box.select() });
    await ask("Copy this link", box, { done: "Done" });
  }
}

// Places are kept in µm, so the same tissue has other ones at another scale.
async function changeScale(slide, address) {
  const changed = await askForScale(slide);
  if (!changed) return;
  const factor = changed.mpp / slide.mpp;
  const times = (key, size, by) => address.numbers(key, size).map((group) => group.map((number) => Number((number * by).toFixed(2)))).join("_");
  address.set({ x: times("x", 1, factor), y: times("y", 1, factor), mag: times("mag", 1, 1 / factor), fields: times("fields", 4, factor), ruler: times("ruler", 4, factor) });
  dispatchEvent(new Event("hashchange"));
}

function listenToKeys(stage, converter, tool, signal) {
  const zoom = (factor) => () => stage.viewport.zoomBy(factor).applyConstraints();
  const toggle = (name) => () => tool.choose(tool.value === name ? "pan" : name);
  const modes = Object.keys(MODES);
  const converting = converter && {
    l: () => converter.toggleLive(),
    o: () => converter.toggleOriginal(),
    c: toggle("convert"),
    v: () => converter.compare.choose(modes[(modes.indexOf(stage.mode) + 1) % modes.length]),
  };
  const actions = {
    ...converting,
    r: toggle("ruler"),
    0: () => stage.viewport.goHome(),
    ...Object.fromEntries(MAGNIFICATIONS.map((power, index) => [index + 1, () => stage.magnify(power)])),
    "+": zoom(1.5),
    "=": zoom(1.5),
    "-": zoom(1 / 1.5),
    arrowleft: () => stage.step(-1, 0),
    arrowright: () => stage.step(1, 0),
    arrowup: () => stage.step(0, -1),
    arrowdown: () => stage.step(0, 1),
  };
  onKeys(actions, signal);
}

export async function slidePage({ main, settings, signal, id, query }) {
  let slide = await json(`slides/${id}`, { signal });
  if (slide.state === "unreadable") throw new Error(slide.problem);
  if (slide.state === "needs_scale") slide = await askForScale(slide);
  const routes = slide && routesOf(slide, signal);
  const form = slide && new ReadForm(slide, routes, settings.classes, signal);
  const isWanted = slide && (!slide.synthetic || (await form.mayShow()));
  if (signal.aborted) return;
  if (!isWanted) return location.replace("#/");
  document.querySelector("#title").textContent = slide.name;

  const [panel, address, hint] = [el("aside"), new Address(query, signal), el("span")];
  fill(main, el(".workspace", panel));
  const stage = new Stage(main.firstChild, slide, routes, address, signal);
  const tools = Object.entries(TOOLS).filter(([name]) => !(slide.synthetic && name === "convert"));
  const tool = segments("Tool", tools, "pan", (name) => {
    stage.element.classList.toggle("tracing", name !== "pan");
    hint.textContent = HINTS[name] ?? "";
    address.set({ tool: name !== "pan" && name });
  });
  tool.choose(tools.find(([name]) => name === address.get("tool"))?.[0] ?? "pan");
  const verdict = slide.synthetic ? null : new Verdict(routes, signal);
  const overlays = new Overlays(stage, routes, form, verdict, settings);
  const converter = slide.synthetic ? null : new Converter(stage, routes, form, tool);
  const actions = {
    Snapshot: () => snapshot(stage, settings.notice, overlays.caption),
    "Copy link": () => copyLink(address),
    "Scale…": () => changeScale(slide, address),
  };
  const buttons = el(".row", Object.entries(actions).map(([text, onclick]) => el("button.grow", text, { onclick })));
  const toolbox = el("section.stack", tool, note(hint, " ", new Ruler(stage, tool).element), buttons);
  const about = el(
    "section.stack",
    el("details.with-keyboard", el("summary", "Keyboard shortcuts"), table([], SHORTCUTS.map(([key, text]) => [el("kbd", key), text]))),
    note(el("b", slide.name), ` · ${slide.width} × ${slide.height} px at ${slide.mpp.toPrecision(3)} µm/px · weights ${settings.weights.slice(0, 8)}`),
  );
  // Two columns, on an upright tablet.
  fill(panel, el("div", verdict?.element, toolbox, converter?.element), el("div", !slide.synthetic && form.element, overlays.element, about));
  listenToKeys(stage, converter, tool, signal);
}
