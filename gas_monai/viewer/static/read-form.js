// The prospective study's two reads. The server decides what is locked; this only shows it.
import { json, reader, who } from "./api.js";
import { ask, el, fill, note, segments } from "./dom.js";

export class ReadForm {
  constructor(slide, classes, signal) {
    Object.assign(this, { classes, signal, path: `slides/${slide.id}/reads`, state: null, since: performance.now() });
    this.body = el(".stack", note("Enter your name at the top right to record a diagnosis."));
    this.element = el("section", el("h2", "Diagnosis"), this.body);
    this.loaded = this.refresh();
  }

  async refresh() {
    if (!reader()) return;
    const state = await json(this.path, { query: who(), signal: this.signal });
    if (JSON.stringify(state) !== JSON.stringify(this.state)) this.#show(state);
  }

  async mayShowGenerated() {
    await this.loaded;
    if (!this.state || this.state.locked || this.state.frozen) return true;
    return ask("No first read is saved", el("p", "Once generated pixels are shown, you can no longer record a read of this slide."), "Convert anyway");
  }

  #show(state) {
    this.state = state;
    const { locked, frozen, converted } = state;
    if (locked && !frozen) return fill(this.body, note("Generated pixels were shown before a first read, so this slide cannot enter the study for you."));
    fill(
      this.body,
      this.#read("1. Frozen view", "frozen", frozen, !locked),
      locked ? this.#read("2. After conversion", "converted", converted, true) : note("Save this, then use conversion and read again. Converting locks the first read."),
    );
  }

  #read(title, stage, saved, editable) {
    const box = el(".read.stack", { role: "form", ariaLabel: title });
    const edit = () => {
      const ready = () => (save.disabled = !(diagnosis.value && confidence.value));
      const diagnosis = segments("Diagnosis", this.classes.map((name) => [name, name]), saved?.diagnosis, ready);
      const confidence = segments("Confidence", [[1, "1 low"], [2, "2"], [3, "3 high"]], saved?.confidence, ready);
      const save = el("button.primary.wide", "Save read", { onclick: () => this.#save(stage, diagnosis.value, confidence.value) });
      fill(box, el("h3", title), diagnosis, el(".row", el("span.note", "Confidence"), el(".grow", confidence)), save);
      ready();
    };
    const summary = saved && el(".grow", el("h3", title), `Saved: ${saved.diagnosis}, confidence ${saved.confidence}`);
    if (saved) fill(box, el(".row", summary, editable ? el("button", "Change", { onclick: edit }) : el("span.note", "Locked")));
    else edit();
    return box;
  }

  async #save(stage, diagnosis, confidence) {
    const now = performance.now();
    const from = stage === "converted" ? (this.firstSavedAt ?? this.since) : this.since;
    this.#show(await json(this.path, { query: who(), body: { stage, diagnosis, confidence, seconds: (now - from) / 1000 } }));
    if (stage === "frozen") this.firstSavedAt = now;
  }
}
