// Whether to read the slide, rescan it or recut it.
import { el, note, problem, words } from "./dom.js";
import { isActive, progressText } from "./jobs.js";

const LOOKS = { adequate: "good", rescan: "doubtful", recut: "bad" };

export function verdictOf(job) {
  if (isActive(job)) return [el(".chip", "Checking…"), job.waits_for && note(progressText(job))];
  if (job.state === "failed") return [el(".chip.bad", "Not checked"), problem(job.problem)];
  return job.state === "done" && [el(`.chip.${LOOKS[job.result.verdict]}`, words(job.result.verdict)), note(job.result.reason)];
}
