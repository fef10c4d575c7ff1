// The blinded studies: their list with results, and the trial itself.
import { address, json, reader, request, save, who } from "./api.js";
import { count, el, figure, fill, note, onKeys, pValue, percent, share, table } from "./dom.js";
import { closeButton } from "./reads-page.js";

const REAL = { ffpe: "FFPE", frozen: "frozen" };
// Nobody judges a patch this soon, so such an answer was meant for the one before.
const UNSEEN_MS = 350;

function partResults([part, { readers, agreement }]) {
  const rows = readers.map(({ reader, patches, accuracy, p }) => [reader, patches, share(accuracy), pValue(p)]);
  return [
    el("h3.spaced", `Generated against ${REAL[part]}`),
    rows.length ? table(["Reader", "Patches", "Accuracy (95% interval)", "p, against chance"], rows) : note("A reader’s results appear when they have finished."),
    agreement && note(`Readers agree on ${percent(agreement.observed)} of patches; Fleiss’ κ ${figure(agreement.kappa)}.`),
  ];
}

export async function studiesPage({ main, settings, signal }) {
  const sheet = async ({ id, name, patches, closed }) => {
    const showsAll = closed || settings.is_owner;
    const actions = [
      showsAll && el("a.button", "Export CSV", { href: address(`studies/${id}/answers.csv`) }),
      settings.is_owner && closeButton(id, closed),
      !closed && el("a.button.primary", "Start or resume", { href: `#/study/${id}` }),
    ];
    const about = note(`${patches} patches. `, closed ? "Closed." : !showsAll && "Other readers’ results appear when its owner closes it.");
    const results = await json(`studies/${id}/results`, { query: who(), signal });
    return el(".sheet", el(".row.wrapping", el(".grow", el("b", name), about), actions), Object.entries(results).map(partResults));
  };
  const sheets = await Promise.all((await json("studies", { signal })).map(sheet));
  fill(main, el(".page", el("h1", "Blinded reader studies"), sheets, !sheets.length && el(".sheet", "There is none yet. Build one with: gas study MANIFEST -o THIS_FOLDER")));
}

export async function trialPage({ main, signal, id }) {
  const screen = (...parts) => fill(main, el(".page.trial", ...parts));
  if (!reader()) return screen(el("p", "Enter your name at the top right to begin."));
  const [path, query] = [`studies/${id}`, who()];
  let [due, shownAt] = [null, 0];
  // These stay in the page from patch to patch, and so keep the keyboard's focus.
  const [heading, frame, bar, footer] = [el("h1"), el(".patch"), el("progress"), note()];
  const buttons = [0, 1].map((choice) => el("button", { onclick: (event) => event.detail > 1 || answer(choice) }));
  const trial = el(".page.trial", heading, frame, el(".row", buttons), bar, footer);
  const byKey = (choice) => (event) => event.repeat || answer(choice);
  onKeys({ 1: byKey(0), 2: byKey(1) }, signal);
  trial.onkeydown = (event) => void (event.repeat && event.preventDefault());

  async function answer(choice) {
    const [place, elapsed] = [due, performance.now() - shownAt];
    if (!place || elapsed < UNSEEN_MS) return;
    due = null;
    try {
      const body = { position: place.position, answer: [place.part, "generated"][choice], seconds: elapsed / 1000 };
      // After a conflict another tab has moved on, or an unconfirmed answer was saved after all.
      await show(await save(`${path}/answers`, query, body).catch((error) => (error.status === 409 ? json(path, { query, signal }) : Promise.reject(error))));
    } catch (error) {
      due = place;
      throw error;
    }
  }

  async function showPatch(place) {
    const { position, total, part } = place;
    const picture = await (await request(`${path}/patch.png`, { query: { ...query, position }, signal })).blob();
    const patch = el("img", { src: URL.createObjectURL(picture), alt: "The patch to judge", draggable: false });
    await patch.decode();
    URL.revokeObjectURL(patch.src);
    signal.throwIfAborted();
    heading.textContent = `Real ${REAL[part]} or generated?`;
    [`Real ${REAL[part]}`, "Generated"].forEach((text, choice) => fill(buttons[choice], `${text} `, el("kbd", choice + 1)));
    fill(frame, patch);
    bar.value = position / total;
    footer.textContent = `Patch ${position + 1} of ${total}. Each answer is saved, so you can stop and resume.`;
    if (!trial.isConnected) fill(main, trial);
    [due, shownAt] = [place, performance.now()];
  }

  function introduce(place) {
    const { part, position, first_reads_at_stake: atStake } = place;
    const openedAt = performance.now();
    const begin = el("button.primary", "Begin", { onclick: (event) => event.detail > 1 || performance.now() - openedAt < UNSEEN_MS || showPatch(place) });
    screen(
      el("h1", `Part ${position ? 2 : 1} of 2: real ${REAL[part]} or generated?`),
      el("p", position ? "The question changes here. The real patches are now frozen sections, no longer FFPE." : "Each patch is either a real FFPE section, or was generated from a frozen one."),
      atStake > 0 && el("p.problem", `Its patches come from ${count(atStake, "slide")} of this folder that you have not read. Once you begin, you can record no first read of those.`),
      begin,
    );
    begin.focus();
  }

  async function show(place) {
    signal.throwIfAborted();
    if (place.part && !place.closed) return place.opens_part ? introduce(place) : showPatch(place);
    const link = el("a.button", "See the results", { href: "#/studies" });
    screen(el("h1", place.part ? "This study is closed." : "Finished. Thank you."), link);
    link.focus();
  }
  await show(await json(path, { query, signal }));
}
