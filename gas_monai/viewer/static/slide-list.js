import { address, json } from "./api.js";
import { ask, el, fill, note, toast } from "./dom.js";

export async function askForScale(slide) {
  const box = el("input", { type: "number", min: 0.05, max: 50, step: "any", required: true, value: slide.mpp ?? "", ariaLabel: "µm per pixel" });
  const body = [el("p", `${slide.name} does not state its scale.`), el("label", box, " µm per pixel"), note("About 0.25 for a 40× scan and 0.5 for a 20× scan.")];
  if (!(await ask("Scale needed", body, "Save scale"))) return null;
  return json(`slides/${slide.id}/scale`, { body: { mpp: box.valueAsNumber } });
}

function card(slide) {
  const name = el("b", slide.name, { title: slide.name });
  if (slide.state === "unreadable") return el(".card", el(".picture"), el(".text", name, el("p.note.problem", slide.problem)));
  const size = () => [slide.width, slide.height].map((side) => ((side * slide.mpp) / 1000).toFixed(1)).join(" × ");
  return el(
    "a.card",
    { href: `#/slide/${slide.id}` },
    el("img.picture", { src: address(`slides/${slide.id}/thumbnail.jpg`, { v: slide.version }), loading: "lazy", alt: "" }),
    slide.synthetic && el(".badge.synthetic", "SYNTHETIC"),
    el(".text", name, slide.state === "ready" ? note(`${size()} mm · ${slide.mpp.toPrecision(3)} µm/px`) : el("p.note.problem", "Needs a scale")),
  );
}

function send(file, bar) {
  return new Promise((resolve, reject) => {
    const upload = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    upload.upload.onprogress = (event) => (bar.value = event.loaded / event.total);
    upload.onload = () => (upload.status === 201 ? resolve(upload.response) : reject(new Error(upload.response?.detail ?? upload.statusText)));
    upload.onerror = () => reject(new Error(`${file.name}: the upload broke off. Nothing was kept.`));
    upload.open("PUT", address("slides", { name: file.name }));
    upload.send(file);
  });
}

export async function slideList({ main, settings, signal }) {
  let slides = await json("slides", { signal });
  const cards = el(".cards");
  const transfers = el("div");
  const search = el("input", { type: "search", placeholder: "Filter by name", ariaLabel: "Filter by name", oninput: draw });
  const picker = el("input", { type: "file", multiple: true, hidden: true, onchange: () => upload([...picker.files]) });

  function draw() {
    const shown = slides.filter((slide) => slide.name.toLowerCase().includes(search.value.toLowerCase()));
    fill(cards, shown.map(card), !shown.length && note("No slides here."));
  }

  async function upload(files) {
    picker.value = "";
    for (const file of files) {
      const bar = el("progress", { value: 0 });
      const line = transfers.appendChild(el("div", `Uploading ${file.name}`, bar));
      try {
        if (file.size > settings.max_upload_bytes) throw new Error(`${file.name} is over the limit of ${settings.max_upload_bytes / 1e9} GB.`);
        if (slides.some((slide) => slide.name === file.name)) throw new Error(`${file.name} exists, and is never replaced. Rename the file.`);
        const slide = await send(file, bar);
        if (slide.state === "needs_scale") await askForScale(slide);
      } catch (error) {
        toast(error.message);
      }
      line.remove();
      slides = await json("slides");
      draw();
    }
  }

  const page = el(
    ".page",
    el(".row", el(".grow", el("h1", "Slides"), note("Drop slides anywhere on this page to upload them.")), search, picker, el("button.primary", "Upload slides", { onclick: () => picker.click() })),
    transfers,
    cards,
  );
  const dragging = (event) => {
    event.preventDefault();
    page.classList.toggle("dropping", event.type === "dragover");
    if (event.type === "drop") upload([...event.dataTransfer.files]);
  };
  for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, dragging, { signal });
  draw();
  fill(main, page);
}
