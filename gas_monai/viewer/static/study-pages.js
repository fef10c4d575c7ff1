import { address, json, reader } from "./api.js";
import { el, figure, fill, note, onKeys, pValue, percent, share, table } from "./dom.js";

const REAL = { ffpe: "FFPE", frozen: "frozen" };

export async function readsPage({ main, signal }) {
  const summary = await json("reads/summary", { signal });
  const row = (name, { pairs, changed_diagnoses, with_reference, accuracy, confidence }) => [
    name,
    pairs,
    changed_diagnoses,
    with_reference,
    share(accuracy.frozen),
    share(accuracy.converted),
    `${figure(confidence.first)} → ${figure(confidence.second)}`,
    pValue(confidence.wilcoxon_p),
  ];
  const headings = ["Reader", "Pairs", "Changed", "With reference", "Accuracy, frozen", "Accuracy, converted", "Confidence", "p, Wilcoxon"];
  fill(
    main,
    el(
      ".page",
      el(".row", el("h1.grow", "Reads before and after conversion"), el("a.button", "Export CSV", { href: address("reads.csv") })),
      el(
        ".sheet",
        summary.all && table(headings, [...summary.readers.map((one) => row(one.reader, one)), row(el("b", "All readers"), summary.all)]),
        note(`${summary.first_reads} first reads, ${summary.all?.pairs ?? 0} of them with a second. Intervals are exact, at 95%; across readers, confidence is averaged by slide.`),
        !summary.has_reference && note("For accuracy, start the viewer with --reference and a table of slide_id and label."),
      ),
    ),
  );
}

function partResults([part, { readers, agreement }]) {
  const rows = readers.map(({ reader, patches, accuracy, p }) => [reader, patches, share(accuracy), pValue(p)]);
  return [
    el("h3", { style: "margin-top: 16px" }, `Generated against ${REAL[part]}`),
    rows.length ? table(["Reader", "Patches", "Accuracy (95% interval)", "p, against chance"], rows) : note("Results appear when a reader has finished."),
    agreement && note(`Readers agree on ${percent(agreement.observed)} of patches; Fleiss’ κ ${figure(agreement.kappa)}.`),
  ];
}

export async function studiesPage({ main, signal }) {
  const sheet = async ({ id, name, patches }) =>
    el(
      ".sheet",
      el(".row", el(".grow", el("b", name), note(`${patches} patches`)), el("a.button", "Export CSV", { href: address(`studies/${id}/answers.csv`) }), el("a.button.primary", "Start or resume", { href: `#/study/${id}` })),
      Object.entries(await json(`studies/${id}/results`, { signal })).map(partResults),
    );
  const sheets = await Promise.all((await json("studies", { signal })).map(sheet));
  fill(main, el(".page", el("h1", "Blinded reader studies"), sheets, !sheets.length && el(".sheet", "There is none yet. Build one with: gas study MANIFEST -o THIS_FOLDER")));
}

export async function trialPage({ main, signal, id }) {
  if (!reader()) return fill(main, el(".page.trial", el("p", "Enter your name at the top right to begin.")));
  const query = { reader: reader() };
  let respond = null;
  onKeys({ 1: (event) => event.repeat || respond?.(0), 2: (event) => event.repeat || respond?.(1) }, signal);

  async function show({ position, total, part }) {
    if (!part) return fill(main, el(".page.trial", el("h1", "Finished. Thank you."), el("a.button", "See the results", { href: "#/studies" })));
    const patch = el("img", { src: address(`studies/${id}/patch.png`, { ...query, position }), alt: "The patch to judge", draggable: false });
    await patch.decode();
    if (signal.aborted) return;
    const shownAt = performance.now();
    const answer = async (choice) => {
      respond = null;
      const body = { position, answer: [part, "generated"][choice], seconds: (performance.now() - shownAt) / 1000 };
      try {
        await show(await json(`studies/${id}/answers`, { query, body, signal }));
      } catch (error) {
        respond = answer;
        throw error;
      }
    };
    respond = answer;
    const buttons = [`Real ${REAL[part]}`, "Generated"].map((text, choice) => el("button", `${text} `, el("kbd", choice + 1), { onclick: () => respond?.(choice) }));
    fill(
      main,
      el(".page.trial", el("h1", `Real ${REAL[part]} or generated?`), patch, el(".row", buttons), el("progress", { value: position / total }), note(`Patch ${position + 1} of ${total}. Each answer is saved, so you can stop and resume.`)),
    );
  }
  await show(await json(`studies/${id}`, { query, signal }));
}
