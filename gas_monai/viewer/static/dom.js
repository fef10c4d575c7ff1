// Builds elements from nodes and strings only, so that a name can never become markup.
export function el(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes);
  for (const part of parts.flat(Infinity)) {
    if (part === null || part === undefined || part === false || part === "") continue;
    if (part instanceof Node || typeof part !== "object") node.append(part);
    else Object.assign(node, part);
  }
  return node;
}

export const fill = (node, ...parts) => node.replaceChildren(...el("div", ...parts).childNodes);

export const note = (...parts) => el("p.note", ...parts);

// A row of buttons of which one is pressed. `show` only marks one; `choose` also acts on it.
export function segments(label, options, chosen, onChoose = () => {}) {
  const entries = Array.isArray(options) ? options : Object.entries(options);
  const group = el(".segments", { role: "group", ariaLabel: label });
  group.show = (value) => {
    group.value = value;
    entries.forEach(([key], index) => (group.children[index].ariaPressed = key === value));
  };
  group.choose = (value) => {
    group.show(value);
    onChoose(value);
  };
  group.append(...entries.map(([key, text]) => el("button", text, { type: "button", onclick: () => group.choose(key) })));
  group.show(chosen);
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

// Resolves to the key of the chosen action, or to "" for Cancel. The last action is the default.
export function ask(title, body, actions) {
  const buttons = Object.entries(actions).map(([value, text]) => el("button", text, { value, type: "button", onclick: () => dialog.close(value) }));
  Object.assign(buttons.at(-1), { type: "submit", className: "primary", onclick: null });
  const cancel = el("button", "Cancel", { type: "button", onclick: () => dialog.close() });
  const dialog = el("dialog", el("form", { method: "dialog" }, el("h3", title), body, el(".row", cancel, buttons)));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}

export function onKeys(actions, signal) {
  const listen = (event) => {
    const isTyping = event.target.closest("input:not([type=range], [type=checkbox]), textarea, dialog");
    const movesControl = event.key.startsWith("Arrow") && event.target.closest("input, select");
    const action = actions[event.key.toLowerCase()];
    if (!action || isTyping || movesControl || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    action(event);
  };
  addEventListener("keydown", listen, { signal, capture: true });
}

export const problem = (...parts) => el("p.note.problem", ...parts);
export const count = (number, thing) => `${number} ${thing}${number === 1 ? "" : "s"}`;
export const figure = (value, digits = 2) => (value === null || value === undefined ? "–" : value.toFixed(digits));
export const pValue = (value) => (value !== null && value < 0.001 ? "<0.001" : figure(value, 3));
export const percent = (value) => `${Math.round(100 * value)}%`;
export const share = ({ value, low, high }) => (value === null ? "–" : `${percent(value)} (${percent(low)} to ${percent(high)})`);
export const words = (key) => key[0].toUpperCase() + key.slice(1).replaceAll("_", " ");
