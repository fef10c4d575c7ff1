import { json, reader } from "./api.js";
import { el, fill, toast } from "./dom.js";
import { slideList } from "./slide-list.js";
import { slidePage } from "./slide-page.js";
import { readsPage, studiesPage, trialPage } from "./study-pages.js";

// The token is in a cookie by now, and must not travel with a copied link.
history.replaceState(null, "", location.pathname + location.hash);

const pages = { "": slideList, slide: slidePage, reads: readsPage, studies: studiesPage, study: trialPage };
const main = document.querySelector("main");
const settings = await json("settings");
let leaving = new AbortController();

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [path, query] = location.hash.slice(2).split("?");
  const [name, id] = path.split("/");
  const tab = { slide: "", study: "studies" }[name] ?? name;
  document.querySelectorAll("nav a").forEach((link) => link.classList.toggle("current", link.hash === `#/${tab}`));
  document.querySelector("#title").textContent = "";
  try {
    await (pages[name] ?? slideList)({ main, settings, signal, id: encodeURIComponent(id), query: new URLSearchParams(query) });
  } catch (error) {
    if (!signal.aborted) fill(main, el(".page", el("p.problem", error.message)));
  }
}

const nameBox = Object.assign(document.querySelector("#reader"), { value: reader() });
nameBox.onchange = () => {
  sessionStorage.reader = nameBox.value;
  nameBox.blur();
  show();
};
addEventListener("hashchange", show);
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (event.reason.name !== "AbortError") toast(event.reason.message);
});
show();
