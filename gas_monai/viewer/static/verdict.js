// Whether to read the slide, rescan it or recut it.
import { pause } from "./api.js";
import { el, fill, note, problem, words } from "./dom.js";
import { follow, isActive, progressText } from "./jobs.js";

const LOOKS = { adequate: "good", rescan: "doubtful", recut: "bad" };

export function verdictOf(job) {
  if (isActive(job)) return [el(".chip", "Checking…"), job.waits_for && note(progressText(job))];
  if (job.state === "failed") return [el(".chip.bad", "Not checked"), problem(job.problem)];
  if (job.state !== "done") return null;
  const { verdict, reason, tiles_scored, tissue_tiles, is_close } = job.result;
  const sample = tiles_scored < tissue_tiles && ` From ${tiles_scored} of ${tissue_tiles} tiles${is_close ? ", and near a limit" : ""}.`;
  return [el(`.chip.${LOOKS[verdict]}`, words(verdict)), note(reason, sample)];
}

// The slide page's own, which waits for the watcher's verdict and offers to check the slide meanwhile.
export class Verdict {
  #following = null;
  element = el("section.verdict.stack");

  constructor(routes, signal) {
    Object.assign(this, { routes, signal });
    this.update();
  }

  async update(start = false) {
    this.#following?.abort();
    const signal = AbortSignal.any([this.signal, (this.#following = new AbortController()).signal]);
    const button = el("button.wide", "Check the section’s quality", { onclick: () => this.update(true) });
    let job;
    while ((job = await follow(this.routes, "verdict", this.element, signal, start)).state !== "done") {
      if (!button.isConnected) fill(this.element, verdictOf(job), button);
      start = false;
      await pause(2000);
    }
    fill(this.element, verdictOf(job));
  }
}
