// The prospective study's two reads, and the question before generated pixels. The server decides what is locked.
import { reader } from "./api.js";
import { ask, el, fill, note, problem, segments } from "./dom.js";
import { mayGoNameless } from "./reader.js";

const TICK_MS = 5000;
const TITLES = { frozen: "1. Frozen view", converted: "2. After conversion" };

const isComplete = (draft) => Boolean(draft?.diagnosis && draft.confidence);
const isSame = (a, b) => a?.diagnosis === b?.diagnosis && a?.confidence === b?.confidence;

export class ReadForm {
  #state = null;
  #asking = null;
  #requests = 0;

  constructor(slide, routes, classes, signal) {
    Object.assign(this, { slide, routes, classes, signal, draftKey: `draft ${slide.version} ${reader()}` });
    this.drafts = JSON.parse(sessionStorage[this.draftKey] ?? "{}");
    this.body = el(".stack", !reader() && note("Enter your name at the top right to record a diagnosis."));
    this.element = el("section", el("h2", "Diagnosis"), this.body);
    if (reader() && !slide.synthetic) this.#keepTime();
  }

  // The server counts the seconds between ticks.
  #keepTime() {
    const tick = (leaving) => this.routes.json("reads/clock", { method: "POST", query: { leaving }, keepalive: true, signal: null });
    const stay = () => document.hidden || this.#take(tick(false)).catch(() => {});
    const leave = () => tick(true).catch(() => {});
    const timer = setInterval(stay, TICK_MS);
    document.addEventListener("visibilitychange", () => (document.hidden ? leave() : stay()), { signal: this.signal });
    this.signal.addEventListener("abort", () => (clearInterval(timer), leave()));
    stay();
  }

  // An answer that a later request has overtaken is dropped.
  async #take(asked) {
    const number = ++this.#requests;
    const state = await asked;
    if (number === this.#requests && JSON.stringify(state) !== JSON.stringify(this.#state)) {
      this.#state = state;
      this.#show();
    }
    return state;
  }

  // Generated pixels, or a prediction, have just been sent.
  noteShown() {
    if (!reader() || this.#state?.has_converted || this.isNoting) return;
    this.isNoting = true;
    this.#take(this.routes.json("reads")).catch(() => {}).finally(() => (this.isNoting = false));
  }

  get needsNoAsking() {
    return reader() ? Boolean(this.#state && !this.#state.at_stake && !this.hasUnsaved) : Boolean(sessionStorage.goesNameless);
  }

  get hasUnsaved() {
    const { frozen, locked, sealed } = this.#state ?? {};
    return !locked && !sealed && isComplete(this.drafts.frozen) && !isSame(this.drafts.frozen, frozen);
  }

  // Resolves to whether the reader wants to see what the models made of the slide, at the cost of the first read.
  mayShow() {
    return (this.#asking ??= this.#askToShow().finally(() => (this.#asking = null)));
  }

  async #askToShow() {
    if (!reader()) return mayGoNameless();
    const state = await this.#take(this.routes.json("reads"));
    if (state.doubt && state.at_stake) {
      const choice = await ask("Was that you?", el("p", doubtText(state.doubt)), { other: "Someone else", same: "That was me" });
      if (choice) await this.#settle(state.doubt, choice === "same");
      return choice === "same";
    }
    if (this.hasUnsaved) {
      const { diagnosis, confidence } = this.drafts.frozen;
      const body = el("p", `You chose ${diagnosis} with confidence ${confidence}. Going on locks your first read.`);
      const choice = await ask("Your first read is not saved", body, { drop: "Discard it and go on", save: "Save it and go on" });
      if (choice === "save") await this.#save("frozen");
      if (choice === "drop") (this.#keep("frozen", undefined), this.#show());
      return Boolean(choice);
    }
    if (!state.at_stake) return true;
    const which = this.slide.synthetic ? "the slide that this one was generated from" : "this slide";
    return Boolean(await ask("No first read is saved", el("p", `If you go on, ${reader()} can no longer record a read of ${which}.`), { go: "Go on anyway" }));
  }

  #settle(doubt, same) {
    return this.#take(this.routes.save("reads/doubt", { other: doubt.reader, same }));
  }

  #show() {
    const { locked, sealed, has_converted, doubt, frozen, converted } = this.#state;
    const answers = doubt && [true, false].map((same) => el("button.grow", same ? "That was me" : "Someone else", { onclick: () => this.#settle(doubt, same) }));
    const question = doubt && el(".read.stack", el("div", `${doubtText(doubt)} Was that you?`), el(".row", answers));
    if (!frozen && sealed) return fill(this.body, note("The study is closed for this slide."));
    if (!frozen && locked) return fill(this.body, note("You saw what the models made of this slide before a first read, so it cannot enter the study for you."));
    if (!frozen && doubt) return fill(this.body, question);
    const next = locked ? "Use conversion, then read again." : frozen ? "Now use conversion, which locks this read, and read again." : "Save this, then use conversion and read again.";
    fill(this.body, this.#read("frozen", frozen, !locked && !sealed), question, has_converted && (converted || !sealed) ? this.#read("converted", converted, !sealed) : !sealed && note(next));
  }

  #read(stage, saved, isOpen) {
    const box = el(".read.stack", { role: "form", ariaLabel: TITLES[stage] });
    const edit = () => {
      const change = () => {
        this.#keep(stage, { diagnosis: diagnosis.value, confidence: confidence.value });
        save.disabled = !isComplete(this.drafts[stage]);
      };
      const start = this.drafts[stage] ?? saved;
      const diagnosis = segments("Diagnosis", this.classes.map((name) => [name, name]), start?.diagnosis, change);
      const confidence = segments("Confidence", [[1, "1 low"], [2, "2"], [3, "3 high"]], start?.confidence, change);
      const trouble = problem({ hidden: true, role: "alert" });
      const onclick = () => (change(), this.#save(stage).catch((error) => Object.assign(trouble, { hidden: false, textContent: error.message })));
      const save = el("button.primary.wide", "Save read", { onclick, disabled: !isComplete(start) });
      fill(box, el("h3", TITLES[stage]), diagnosis, el(".row", el("span.note", "Confidence"), el(".grow", confidence)), save, trouble);
    };
    if (!isOpen || isSame(this.drafts[stage], saved)) this.#keep(stage, undefined);
    if (!saved || this.drafts[stage]) edit();
    else {
      const summary = el(".grow", el("h3", TITLES[stage]), `Saved: ${saved.diagnosis}, confidence ${saved.confidence}`);
      fill(box, el(".row", summary, isOpen ? el("button", "Edit", { onclick: edit }) : el("span.note", "Locked")));
    }
    return box;
  }

  #keep(stage, draft) {
    this.drafts[stage] = draft;
    sessionStorage[this.draftKey] = JSON.stringify(this.drafts);
  }

  async #save(stage) {
    const state = await this.routes.save("reads", { stage, ...this.drafts[stage] });
    this.#state = null;
    await this.#take(state);
  }
}

function doubtText({ reader: other, shown_at }) {
  const when = new Date(shown_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return `On ${when}, this browser showed what the models made of this slide to ${other || "someone who gave no name"}.`;
}
