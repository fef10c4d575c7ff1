// The part of the address after "?", which holds all that is on screen, so that a link, a reload and Back restore it.
export class Address {
  #timer = null;

  constructor(query, signal) {
    Object.assign(this, { query, signal, page: location.hash.split("?")[0] });
    for (const type of ["pointerdown", "keydown", "beforeunload"]) addEventListener(type, () => this.#timer && this.write(), { signal, capture: true });
  }

  get(key) {
    return this.query.get(key) ?? "";
  }

  // The key's groups of `size` numbers. Whatever else was typed there is left out.
  numbers(key, size) {
    const groups = this.get(key).split("_").map((group) => group.split(",").map(Number.parseFloat));
    return groups.filter((group) => group.length === size && group.every(Number.isFinite));
  }

  set(values) {
    this.setSoon(values);
    this.write();
  }

  // For what changes many times a second, since browsers limit how often an address may.
  setSoon(values) {
    for (const [key, value] of Object.entries(values)) {
      if (value) this.query.set(key, value === true ? 1 : value);
      else this.query.delete(key);
    }
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.write(), 200);
  }

  write() {
    this.#timer = clearTimeout(this.#timer);
    if (this.signal.aborted || location.hash.split("?")[0] !== this.page) return;
    history.replaceState(null, "", `${this.page || "#/"}?${this.query}`.replaceAll("%2C", ",").replace(/\?$/, ""));
    this.page ||= "#/";
  }
}
