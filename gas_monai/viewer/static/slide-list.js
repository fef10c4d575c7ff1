// The worklist. It follows the server, and changes only the cells that differ, so that clicks and focus survive.
import { Address } from "./address.js";
import { address, json, pause } from "./api.js";
import { count, el, fill, note, problem } from "./dom.js";
import { isActive, progressText } from "./jobs.js";
import { askForScale } from "./scale.js";
import { transfers, upload } from "./uploads.js";
import { verdictOf } from "./verdict.js";

const PAGE_ROWS = 200;

function age({ minutes }) {
  if (minutes < 1) return "just now";
  return minutes < 120 ? `${minutes} min ago` : minutes < 2880 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} days ago`;
}

// A generated slide's thumbnail would end the first reads of whoever passes by.
function picture({ id, version, state, synthetic }) {
  if (synthetic) return el(".chip.synthetic", "SYNTHETIC");
  return ["ready", "needs_scale"].includes(state) && el("img", { loading: "lazy", src: address(`slides/${id}/thumbnail.jpg`, { v: version }), alt: "", onerror: (event) => event.target.remove() });
}

function title({ name, state, width, height, mpp }) {
  const size = state === "ready" && [width, height].map((side) => ((side * mpp) / 1000).toFixed(1)).join(" × ");
  return [el("b", name), size && note(`${size} mm · ${mpp.toPrecision(3)} µm/px`)];
}

function standing({ state, is_arriving, problem: unread, synthetic, verdict, conversion: job }) {
  // Some damage shows only when a job reaches it.
  const damage = unread ?? [verdict?.problem, job?.problem].find((text) => text?.includes(": damaged near"));
  if (is_arriving) return el(".chip", "Arriving…");
  if (damage) return [el(".chip.bad", "Damaged"), problem(damage)];
  if (state === "needs_scale") return el(".chip.doubtful", "Needs a scale");
  return synthetic ? note("A generated copy. Opening it ends the first read of its slide.") : verdict && verdictOf(verdict);
}

function conversion({ conversion: job = {}, verdict }) {
  if (isActive(job)) return [el("progress", { value: job.total ? job.done / job.total : 0 }), note(job.waits_for ? progressText(job) : `Converting: ${progressText(job)}`)];
  return { done: el("span.note", "✓ Converted"), cancelled: el("span.note", "Conversion cancelled"), failed: problem("Not converted. ", job.problem !== verdict?.problem && job.problem) }[job.state];
}

const CELLS = { picture, title, standing, conversion, age };

function update(row, slide) {
  if (["ready", "needs_scale"].includes(slide.state)) row.href = `#/slide/${slide.id}`;
  else row.removeAttribute("href");
  Object.values(CELLS).forEach((draw, index) => {
    const drawn = el("div", draw(slide));
    const [cell, shown] = [row.children[index], drawn.innerHTML];
    if (cell.shown !== shown) Object.assign(cell, { shown }).replaceChildren(...drawn.childNodes);
  });
  return row;
}

// Leaves alone the children that are in their place already.
function arrange(parent, children) {
  const kept = new Set(children);
  [...parent.children].filter((child) => !kept.has(child)).forEach((child) => child.remove());
  children.forEach((child, index) => parent.children[index] === child || parent.insertBefore(child, parent.children[index]));
  return parent;
}

export async function slideList({ main, settings, signal, query }) {
  let [slides, limit, nodes] = [await json("slides", { signal }), PAGE_ROWS, new Map()];
  const [cases, trouble, kept] = [el(".cases"), problem({ hidden: true, role: "alert" }), new Address(query, signal)];
  const empty = note("No slides here.");
  const more = el("button", { onclick: () => ((limit += PAGE_ROWS), draw()) });
  const search = el("input", { type: "search", placeholder: "Filter by name", ariaLabel: "Filter by name", value: kept.get("filter") });
  search.oninput = () => (kept.setSoon({ filter: search.value }), draw());
  const picker = el("input", { type: "file", multiple: true, hidden: true, onchange: () => take([...picker.files]) });

  function draw() {
    const found = slides.filter(({ name }) => name.toLowerCase().includes(search.value.trim().toLowerCase()));
    const before = nodes;
    const node = (key, make) => nodes.set(key, before.get(key) ?? make()).get(key);
    nodes = new Map();
    const sheets = [...Map.groupBy(found.slice(0, limit), (slide) => slide.case)].map(([name, own]) => {
      const rows = own.map((slide) => update(node(slide.id, () => el("a.slide", Object.keys(CELLS).map((cell) => el(`.${cell}`)))), slide));
      return arrange(node(`case ${name}`, () => el("section.case", { ariaLabel: name })), [node(`heading ${name}`, () => el("h2", name)), ...rows]);
    });
    arrange(cases, sheets);
    empty.hidden = found.length > 0;
    Object.assign(more, { hidden: found.length <= limit, textContent: `Show more of ${count(found.length - limit, "older slide")}` });
  }

  async function refresh() {
    try {
      slides = await json("slides", { signal });
      trouble.hidden = true;
      draw();
    } catch (error) {
      Object.assign(trouble, { hidden: false, textContent: `This list may be out of date. ${error.message} Trying again…` });
    }
  }

  function take(files) {
    picker.value = "";
    const check = ({ name, size }) => {
      if (size > settings.max_upload_bytes) throw new Error(`${name}: is over the limit of ${settings.max_upload_bytes / 1e9} GB.`);
      if (slides.some((slide) => slide.name === name)) throw new Error(`${name}: a slide of this name exists, and is never replaced. Rename the file.`);
    };
    upload(files, check, async (slide) => {
      if (slide.state === "needs_scale" && files.length === 1 && !signal.aborted) await askForScale(slide);
      await refresh();
    });
  }

  const purpose = settings.is_watching ? "New slides in the folder are checked and converted as they arrive. " : "";
  const heading = el(".row.wrapping", el(".grow", el("h1", "Slides"), note(purpose, "Drop slides on this page to upload them.")), search, picker, el("button.primary", "Upload slides", { onclick: () => picker.click() }));
  const page = el(".page", heading, trouble, transfers, cases, empty, more);
  const dragging = (event) => {
    event.preventDefault();
    page.classList.toggle("dropping", event.type === "dragover");
    if (event.type === "drop") take([...event.dataTransfer.files]);
  };
  for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, dragging, { signal });
  draw();
  fill(main, page);

  // A folder that takes long to list is asked for less often.
  for (let spent = 0; !signal.aborted; ) {
    await pause(Math.max(1000, 5 * spent));
    const start = performance.now();
    if (!document.hidden) await refresh();
    spent = trouble.hidden ? performance.now() - start : 0;
  }
}
