// The reader's name. When it changes, only the reader can say whether that is a correction or the next person.
import { json, reader, save, who } from "./api.js";
import { ask, el } from "./dom.js";

const box = document.querySelector("#reader");

async function settle(name, other) {
  const query = { ...who(), reader: name };
  if (!(await json("reader/earlier", { query: { ...query, other } }))) return true;
  const body = el("p", `This browser was last used by ${other}. A corrected name keeps its reads, and what it has been shown.`);
  const choice = await ask(`Is ${name} another reader?`, body, { same: "Same person, corrected", other: "Another reader" });
  if (choice) await save("reader/earlier", query, { other, same: choice === "same" });
  return Boolean(choice);
}

export async function setReader(typed) {
  const [name, earlier] = [typed.trim(), reader() || localStorage.lastNamed];
  try {
    if (name === reader() || (name && earlier && !(await settle(name, earlier)))) return;
    sessionStorage.reader = localStorage.reader = name;
    if (name) localStorage.lastNamed = name;
    delete sessionStorage.goesNameless;
    dispatchEvent(new Event("readerchange"));
  } finally {
    box.value = reader();
  }
}

// Resolves to whether to go on with no name. It asks once in a tab.
export async function mayGoNameless() {
  if (sessionStorage.goesNameless) return true;
  const name = el("input.wide", { ariaLabel: "Your name", placeholder: "Your name", maxLength: 100, required: true, autofocus: true });
  const body = [el("p", "Whoever sees what the models make of a slide can no longer record a first read of it. If you take part in the study, give your name first."), name];
  const choice = await ask("Who is reading?", body, { nameless: "Go on without a name", named: "Use this name" });
  if (choice === "named") await setReader(name.value);
  if (choice === "nameless") sessionStorage.goesNameless = true;
  return choice === "nameless";
}

box.value = reader();
box.onchange = () => {
  box.blur();
  return setReader(box.value);
};
