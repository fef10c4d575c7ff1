import { json } from "./api.js";
import { el, fill, toast } from "./dom.js";
import { gradePage } from "./grade-page.js";
import "./reader.js";
import { readsPage } from "./reads-page.js";
import { slideList } from "./slide-list.js";
import { slidePage } from "./slide-page.js";
import { studiesPage, trialPage } from "./study-pages.js";

// The token is in a cookie by now, and must not travel with a copied link. sign-in.js may have kept a view to return to.
const wanted = JSON.parse(localStorage.wanted ?? "{}");
delete localStorage.wanted;
history.replaceState(null, "", location.pathname + (location.hash || (Date.now() - wanted.at < 3600_000 ? wanted.hash : "")));

const pages = { "": slideList, slide: slidePage, reads: readsPage, studies: studiesPage, study: trialPage, grade: gradePage };
const main = document.querySelector("main");
const settings = await json("settings");
let leaving = new AbortController();

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  fill(main);
  const [path, query] = location.hash.slice(2).split("?");
  const [name, id] = path.split("/");
  const tab = { slide: "", study: "studies" }[name] ?? name;
  document.querySelectorAll("nav a").forEach((link) => link.classList.toggle("current", link.hash === `#/${tab}`));
  document.querySelector("#title").textContent = "";
  try {
    await (pages[name] ?? slideList)({ main, settings, signal, id: encodeURIComponent(id), query: new URLSearchParams(query) });
  } catch (error) {
    if (!signal.aborted) fill(main, el(".page", el("p.problem", error.message), el(".row", el("button", "Try again", { onclick: show }))));
  }
}

for (const type of ["hashchange", "readerchange"]) addEventListener(type, show);
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (event.reason.name !== "AbortError") toast(event.reason.message);
});
show();
