// Builds elements from nodes and strings only, so that a name can never become markup.
export function el(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes);
  for (const part of parts.flat(Infinity)) {
    if (part === null || part === undefined || part === false) continue;
    if (part instanceof Node || typeof part !== "object") node.append(part);
    else Object.assign(node, part);
  }
  return node;
}

export const fill = (node, ...parts) => node.replaceChildren(...el("div", ...parts).childNodes);

export const note = (...parts) => el("p.note", ...parts);

// A row of buttons of which one is pressed. `choose` sets it from outside.
export function segments(label, options, chosen, onChoose = () => {}) {
  const entries = Array.isArray(options) ? options : Object.entries(options);
  const group = el(".segments", { role: "group", ariaLabel: label });
  const show = (value) => {
    group.value = value;
    entries.forEach(([key], index) => (group.children[index].ariaPressed = key === value));
  };
  group.choose = (value) => {
    show(value);
    onChoose(value);
  };
  group.append(...entries.map(([key, text]) => el("button", text, { type: "button", onclick: () => group.choose(key) })));
  show(chosen);
  return group;
}

export function table(headings, rows) {
  return el("table", el("tr", headings.map((text) => el("th", text))), rows.map((row) => el("tr", row.map((cell) => el("td", cell)))));
}

let toastTimer;
export function toast(text) {
  const box = Object.assign(document.querySelector("#toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.hidden = true), 6000);
}

export function ask(title, body, action) {
  const cancel = el("button", "Cancel", { type: "button", onclick: () => dialog.close() });
  const form = el("form", { method: "dialog" }, el("h3", title), body, el(".row", cancel, el("button.primary", action, { value: "yes" })));
  const dialog = el("dialog", form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

export function onKeys(actions, signal) {
  const listen = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, dialog")) return;
    const action = actions[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    action(event);
  };
  addEventListener("keydown", listen, { signal, capture: true });
}

export const figure = (value, digits = 2) => (value === null || value === undefined ? "–" : value.toFixed(digits));
export const pValue = (value) => (value !== null && value < 0.001 ? "<0.001" : figure(value, 3));
export const percent = (value) => `${Math.round(100 * value)}%`;
export const share = ({ value, low, high }) => (value === null ? "–" : `${percent(value)} (${percent(low)} to ${percent(high)})`);
export const words = (key) => key[0].toUpperCase() + key.slice(1).replaceAll("_", " ");
