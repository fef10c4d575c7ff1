// The prospective study's results, which are its owner's until it is closed.
import { address, json, reader, save, who } from "./api.js";
import { ask, count, el, figure, fill, note, pValue, share, table } from "./dom.js";

const PROSPECTIVE = 0;

export function closeButton(study, closed) {
  const onclick = async () => {
    const [title, text] = closed
      ? ["Reopen the study", `Results are kept from readers again.${study === PROSPECTIVE ? " Slides that were read before it closed take no more reads." : ""}`]
      : ["Close the study", `Readers can then see all results, and can add nothing.${study === PROSPECTIVE ? " Slides that have been read are sealed for good." : ""}`];
    if (!(await ask(`${title}?`, el("p", text), { yes: title }))) return;
    await save(`studies/${study}/closed`, {}, { closed: !closed });
    dispatchEvent(new Event("hashchange"));
  };
  return el("button", closed ? "Reopen…" : "Close…", { onclick });
}

function results({ all, readers, first_reads, changed_reads, spoiled_reads, has_reference }) {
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
  return el(
    ".sheet",
    all && table(headings, [...readers.map((one) => row(one.reader, one)), row(el("b", "All readers"), all)]),
    note(`${count(first_reads, "first read")}, ${all?.pairs ?? 0} of them with a second. Intervals are exact, at 95%; across readers, confidence is averaged by slide.`),
    changed_reads > 0 && note(`Readers changed ${count(changed_reads, "read")} after saving. The history has every version.`),
    spoiled_reads > 0 && note(`Left out, since the first read came after generated pixels: ${count(spoiled_reads, "read")}. They are in the history.`),
    !has_reference && note("For accuracy, start the viewer with --reference and a table of slide_id and label."),
  );
}

export async function readsPage({ main, settings, signal }) {
  const summary = await json("reads/summary", { query: who(), signal });
  const heading = el("h1.grow", "Reads before and after conversion ", el(".chip", summary.closed ? "Closed" : "Open"));
  if (!summary.readers) {
    const own = reader() && el("p", `${reader()} has saved ${count(summary.frozen, "first read")} and ${count(summary.converted, "second read")}.`);
    const wait = el("p", "Results appear here when the study’s owner closes it.");
    return fill(main, el(".page", el(".row", heading), el(".sheet", own, wait, note("The owner has a link of their own, which gas serve prints."))));
  }
  const exports = [["Export CSV", {}], ["Export history", { history: true }]].map(([text, query]) => el("a.button", text, { href: address("reads.csv", query) }));
  const unmatched = summary.problems.length > 0 && el(".sheet", el("h3", "Unmatched or ambiguous"), el("ul", summary.problems.map((text) => el("li", text))));
  fill(main, el(".page", el(".row.wrapping", heading, exports, settings.is_owner && closeButton(PROSPECTIVE, summary.closed)), results(summary), unmatched));
}
