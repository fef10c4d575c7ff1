// Background jobs, as a bar that says what it waits for and outlasts a server that does not answer.
import { Unanswered, pause } from "./api.js";
import { el, percent } from "./dom.js";

export const isActive = (job) => ["waiting", "running"].includes(job.state);

export function progressText({ waits_for, done, total }) {
  if (waits_for === "model") return "Loading the model, which may need a download…";
  if (waits_for === "jobs") return done ? `Paused at ${percent(done / total)} for another job` : "Queued behind another job";
  return total ? percent(done / total) : "Starting…";
}

// Shows the job in `place` while it is active, and resolves to its last state. `signal` stops the following alone.
export async function follow(routes, task, place, signal, start = true) {
  const path = `jobs/${task}`;
  const [bar, text] = [el("progress", { ariaLabel: "Progress" }), el("span.note")];
  const row = el(".row", el(".grow", bar, text), el("button", "Cancel", { onclick: () => routes.json(path, { method: "DELETE" }) }));
  for (let method = start ? "POST" : "GET", wait = 50; ; wait = Math.min(2 * wait, 400)) {
    try {
      const job = await routes.json(path, { method, signal });
      // A restarted server has forgotten the job.
      method = job.state === "none" && start ? "POST" : "GET";
      if (!isActive(job) && method === "GET") return job;
      if (job.total) bar.value = job.done / job.total;
      text.textContent = progressText(job);
      start = true;
    } catch (error) {
      signal.throwIfAborted();
      if (!(error instanceof Unanswered)) return { state: "failed", problem: error.message };
      text.textContent = `${error.message} Trying again…`;
    }
    if (!row.isConnected) place.replaceChildren(row);
    await pause(wait);
  }
}
