import { save } from "./api.js";
import { ask, el, note } from "./dom.js";

// Resolves to the slide at its new scale, or to null.
export async function askForScale(slide) {
  const box = el("input", { type: "number", min: 0.05, max: 50, step: "any", required: true, value: slide.mpp ?? "", ariaLabel: "µm per pixel" });
  const stated = slide.stated_mpp ? `states ${slide.stated_mpp.toPrecision(3)} µm/px. Overrule that only if you know it to be wrong.` : "does not state its scale.";
  const body = [el("p", `${slide.name} ${stated}`), el("label", box, " µm per pixel"), note("About 0.25 for a 40× scan and 0.5 for a 20× scan. It holds for every reader.")];
  if (!(await ask(slide.mpp ? "Correct the scale" : "Scale needed", body, { save: "Save scale" }))) return null;
  return save(`slides/${slide.id}/scale`, {}, { mpp: box.valueAsNumber });
}
