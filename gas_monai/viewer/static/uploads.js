// Uploads go on when the page changes, and each that fails keeps its line until it is dismissed.
import { address } from "./api.js";
import { el, fill } from "./dom.js";

export const transfers = el(".stack");
let queue = Promise.resolve();

function send(file, bar) {
  return new Promise((resolve, reject) => {
    const upload = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    upload.upload.onprogress = (event) => (bar.value = event.loaded / event.total);
    upload.onload = () => (upload.status === 201 ? resolve(upload.response) : reject(new Error(upload.response?.detail ?? `${file.name}: was refused (${upload.status}).`)));
    upload.onerror = () => reject(new Error(`${file.name}: the upload broke off. If it is not in the list, send it again.`));
    upload.open("PUT", address("slides", { name: file.name }));
    upload.send(file);
  });
}

// `check(file)` may refuse one before it is sent, and `onStored(slide)` follows each that arrives.
export function upload(files, check, onStored) {
  for (const file of files) {
    const bar = el("progress", { value: 0 });
    const line = transfers.appendChild(el(".transfer.row", el(".grow", `Uploading ${file.name}`, bar)));
    queue = queue.then(async () => {
      try {
        check(file);
        const slide = await send(file, bar);
        line.remove();
        onStored(slide);
      } catch (error) {
        fill(line, el(".grow.problem", error.message, { role: "alert" }), el("button", "Dismiss", { onclick: () => line.remove() }));
      }
    });
  }
}
