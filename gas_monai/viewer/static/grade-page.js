// Grading tiles for the quality model. The model's own opinion is not shown, since it would sway the grader.
import { address, json, pause, reader, request, save, who } from "./api.js";
import { count, el, figure, fill, note, onKeys, percent, problem, table, words } from "./dom.js";
import { isActive, progressText } from "./jobs.js";

const UNSEEN_MS = 250; // an answer this soon after a tile appears was meant for the one before
const BAR_UM = 50;

export async function gradePage({ main, signal }) {
  if (!reader()) return fill(main, el(".page", el("h1", "Grade"), el("p", "Enter your name at the top right to begin.")));
  const query = who();
  let [state, shownAt, saving, isLeavingTile] = [null, 0, Promise.resolve(), false];
  const [frame, faults, status, results] = [el(".graded-tile"), el(".stack"), note({ role: "status" }), el(".stack")];
  const button = (spec, text, key, act) => el(`button${spec}`, `${text} `, el("kbd", key), { onclick: (event) => event.detail > 1 || act() });
  const [next, skip, undo] = [button(".primary.wide", "", "Space", finish), button(".grow", "Skip", "S", pass), button(".grow", "Undo", "U", takeBack)];
  const downloads = [["grades.csv", "Manifest"], ["grades.zip", "Manifest with its tiles"]].map(([path, text]) => el("a.button", text, { href: address(path), download: path }));
  const controls = el(".stack", el("h2", "Mark what is poor"), faults, next, el(".row", skip, undo), status);
  fill(main, el(".page", el(".grading", frame, controls), el(".sheet", el(".row.wrapping", el("h1.grow", "Grades so far"), downloads), results)));

  const once = (act) => (event) => event.repeat || act();
  const marks = Object.fromEntries([1, 2, 3, 4, 5, 6, 7, 8, 9].map((key) => [key, once(() => mark(state?.tile?.criteria[key - 1]))]));
  onKeys({ ...marks, " ": once(finish), s: once(pass), u: once(takeBack), backspace: once(takeBack) }, signal);
  // Space would also press the button that has the focus.
  addEventListener("keyup", (event) => event.key === " " && event.target.closest(".grading") && event.preventDefault(), { signal });

  function send(tile, grades, is_done) {
    const sent = saving.then(() => save(`grades/${tile}`, query, { grades, is_done }));
    saving = sent.catch(() => {});
    return sent;
  }

  function mark(criterion) {
    if (!criterion || isLeavingTile) return;
    if (state.grades[criterion]) delete state.grades[criterion];
    else state.grades[criterion] = "poor";
    drawControls();
    return send(state.tile.id, { ...state.grades }, false);
  }

  async function leaveTile(tile, grades, isDone) {
    if (isLeavingTile) return;
    isLeavingTile = true;
    try {
      await show(await send(tile, grades, isDone));
    } finally {
      isLeavingTile = false;
    }
    await drawResults();
  }

  const isSeen = () => state?.tile && performance.now() - shownAt > UNSEEN_MS;

  function finish() {
    if (isSeen()) return leaveTile(state.tile.id, Object.fromEntries(state.tile.criteria.map((name) => [name, state.grades[name] ?? "good"])), true);
  }

  function pass() {
    if (isSeen()) return leaveTile(state.tile.id, {}, true);
  }

  // First this tile's marks, and then the tile before.
  function takeBack() {
    const tile = Object.keys(state?.grades ?? {}).length ? state.tile.id : state?.previous;
    if (tile) return leaveTile(tile, {}, false);
  }

  function drawControls() {
    const { tile, grades, previous, graded, search } = state;
    const criteria = tile?.criteria ?? [];
    if (faults.dataset.criteria !== String(criteria)) {
      faults.dataset.criteria = criteria;
      fill(faults, criteria.map((name, index) => el("button.wide.fault", words(name), el("kbd", index + 1), { onclick: () => mark(name) })));
    }
    criteria.forEach((name, index) => (faults.children[index].ariaPressed = grades[name] === "poor"));
    const isMarked = Object.keys(grades).length > 0;
    next.firstChild.data = isMarked ? "The rest is good " : "All good ";
    next.disabled = skip.disabled = !tile;
    undo.disabled = !previous && !isMarked;
    status.textContent = `You have graded ${count(graded, "tile")}. Each key is saved at once.${tile && isActive(search) ? " More slides are being searched." : ""}`;
  }

  async function show(answer) {
    while (!answer.tile && isActive(answer.search)) {
      state = answer;
      fill(frame, note(`Looking for the tiles that the model is least certain of. ${progressText(answer.search)}`));
      drawControls();
      await pause(400);
      answer = await json("grades/next", { query, signal });
    }
    if (answer.tile) {
      const picture = el("img", { src: URL.createObjectURL(await (await request(`grades/${answer.tile.id}/tile.png`, { signal })).blob()), alt: "The tile to grade", draggable: false });
      await picture.decode();
      URL.revokeObjectURL(picture.src);
      const bar = el(".floating.scale", `${BAR_UM} µm`, el("div"));
      bar.style.width = `calc(${(100 * BAR_UM) / answer.tile.mpp / picture.naturalWidth}% + 16px)`;
      const field = el(".field", picture, bar);
      field.style.width = `${(100 * picture.naturalWidth) / Math.max(picture.naturalWidth, picture.naturalHeight, 512)}%`;
      fill(frame, field);
      frame.dataset.tile = answer.tile.id;
    } else {
      fill(frame, answer.search.problem ? problem(answer.search.problem) : note("There is no tile left to grade. Add slides to the folder for more."));
      delete frame.dataset.tile;
    }
    [state, shownAt] = [answer, performance.now()];
    drawControls();
  }

  async function drawResults() {
    const { graders, agreement } = await json("grades/summary", { signal });
    const pairs = agreement.map((row) => [row.graders.join(" and "), words(row.criterion), row.tiles, percent(row.observed), figure(row.kappa)]);
    downloads.forEach((link) => (link.hidden = !graders.length));
    fill(
      results,
      note(graders.map(({ name, tiles }) => `${name}: ${count(tiles, "tile")}.`).join(" ") || "There are none yet."),
      pairs.length ? table(["Graders", "Criterion", "Tiles in common", "Agreement", "Kappa"], pairs) : note("Agreement is shown once two graders have graded the same tiles."),
    );
  }

  await Promise.all([drawResults(), json("grades/search", { method: "POST", query, signal }).then(show)]);
}
