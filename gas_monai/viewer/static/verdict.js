// Whether to read the slide, rescan it or recut it.
import { el, fill, note, problem, words } from "./dom.js";
import { follow, isActive, progressText } from "./jobs.js";

const LOOKS = { adequate: "good", rescan: "doubtful", recut: "bad" };

export function verdictOf(job) {
  if (isActive(job)) return [el(".chip", "Checking…"), job.waits_for && note(progressText(job))];
  if (job.state === "failed") return [el(".chip.bad", "Not checked"), problem(job.problem)];
  return job.state === "done" && [el(`.chip.${LOOKS[job.result.verdict]}`, words(job.result.verdict)), note(job.result.reason, job.result.is_close && " This is from a sample, and near a limit.")];
}

// The slide page's own. It checks a slide that the watcher has not, if asked to.
export function verdictSection(routes, signal) {
  const section = el("section.verdict");
  const show = async (start) => {
    const job = await follow(routes, "verdict", section, signal, start);
    fill(section, verdictOf(job), job.state !== "done" && el("button.wide", "Check the section’s quality", { onclick: () => show(true) }));
  };
  show(false);
  return section;
}
