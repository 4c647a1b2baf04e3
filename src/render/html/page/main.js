// Joins the page together: a change of view is summed, drawn and stored in the URL.

/** @import { Series } from "./data.js" */
/** @import { State } from "./state.js" */
/** @import { Scene } from "./sums.js" */
import { readSeries, unpack } from "./data.js";
import { byId, element, inputById } from "./dom.js";
import { drawFlame, watchFlame } from "./flame.js";
import { formatAmount, formatShare } from "./format.js";
import { drawLatency } from "./latency.js";
import { commandFor, readState, storeState } from "./state.js";
import { matchedWeight, sumNodes } from "./sums.js";
import { drawTable } from "./table.js";
import { drawTimeline, watchTimeline } from "./timeline.js";
import { drawTree, watchTree } from "./tree.js";

/** @type {Record<string, (scene: Scene) => void>} */
const PANELS = { flame: drawFlame, tree: drawTree, table: drawTable, latency: drawLatency };

const page = await unpack(byId("data").textContent ?? "");
const choices = page.series.flatMap(({ choices }, index) => choices.map((choice) => ({ choice, index })));
const tabs = [...byId("tabs").querySelectorAll("button")];
/** @type {(Series & {hasSpans: boolean})[]} */
const unpacked = [];
/** @type {Scene} */
let latest;

/** @param {string} search A substring, or a regular expression between slashes. */
function findNames(search) {
  let test = (/** @type {string} */ name) => name.includes(search);
  try {
    const pattern = /^\/.+\/$/.test(search) && new RegExp(search.slice(1, -1));
    if (pattern) test = (name) => pattern.test(name);
  } catch {
    // An expression that is still being typed is searched for as text.
  }
  return search ? Uint8Array.from(page.names, (name, key) => Number(key > 1 && test(name))) : null;
}

/**
 * Sums a view. The URL is anyone's to edit, so what does not fit this recording is dropped.
 * @param {State} wanted
 * @returns {Scene}
 */
function sceneFor(wanted) {
  const { choice, index } = choices.find(({ choice }) => choice.label === wanted.weight) ?? choices[0];
  if (!unpacked[index]) {
    const series = readSeries(page, index);
    unpacked[index] = { ...series, hasSpans: series.tags.some((tag) => tag & 1) };
  }
  const series = unpacked[index];
  const [from, to] = wanted.range;
  const state = {
    ...wanted,
    range: from >= 0 && from < to && to <= (page.time?.steps ?? 0) ? [from, to] : [],
    threads: wanted.threads.filter((thread) => page.threads[thread]),
    view: Object.hasOwn(PANELS, wanted.view) && (wanted.view !== "latency" || series.hasSpans) ? wanted.view : "flame",
    picked: wanted.picked.filter((key) => page.names[key]),
  };
  const base = { data: page, series, choice, state };
  const [sums, earlier] = page.comparison ? [sumNodes(base, 2), sumNodes(base, 0, page.comparison.scale)] : [sumNodes(base), null];
  return { ...base, sums, earlier, matches: state.search === latest?.state.search ? latest.matches : findNames(state.search), update };
}

/** @param {Scene} scene */
function drawControls(scene) {
  const { state, choice, series, sums, earlier, matches } = scene;
  const [total, matched, isTree] = [sums.total[0], matchedWeight(scene), ["flame", "tree"].includes(state.view)];
  byId("total").textContent = (earlier ? `${formatAmount(earlier.total[0], choice)} → ` : "") + formatAmount(total, choice);
  byId("matched").textContent = matches ? `Matched: ${formatAmount(matched, choice)}, ${formatShare(matched, total)}` : "";
  [byId("total").dataset.value, byId("matched").dataset.value] = [String(total), String(matched)];
  byId("command").textContent = commandFor(page, state, choice);
  byId("copy").textContent = "Copy";
  [inputById("weight").value, inputById("search").value] = [choice.label, state.search];
  [inputById("reversed").checked, inputById("by-size").checked] = [state.reversed, state.bySize];
  byId("reversed-label").hidden = !isTree;
  byId("by-size-label").hidden = !isTree || !choice.isHeap || Boolean(earlier);
  byId("empty").hidden = total > 0 || Boolean(earlier);
  for (const tab of tabs) {
    const view = tab.dataset.view ?? "";
    tab.setAttribute("aria-selected", String(view === state.view));
    tab.hidden = view === "latency" && !unpacked.find((known) => known === series)?.hasSpans;
    byId(view).hidden = view !== state.view || !byId("empty").hidden;
  }
}

/** @param {State} state */
function show(state) {
  const [started, focused] = [performance.now(), document.activeElement?.getAttribute("data-focus")];
  latest = sceneFor(state);
  drawControls(latest);
  drawTimeline(latest);
  if (byId("empty").hidden) PANELS[latest.state.view](latest);
  // Tables are made afresh, so the keyboard's place in one has to be found again.
  if (focused) /** @type {HTMLElement | null} */ (document.querySelector(`[data-focus="${focused}"]`))?.focus({ preventScroll: true });
  performance.measure("draw", { start: started });
}

/** @type {Scene["update"]} */
function update(change, mode = "step") {
  show({ ...latest.state, ...change });
  if (mode !== "preview") storeState(latest.state, mode === "step");
}

function watchControls() {
  byId("weight").addEventListener("change", () => update({ weight: inputById("weight").value, zoom: [] }));
  byId("reversed").addEventListener("change", () => update({ reversed: inputById("reversed").checked, zoom: [] }));
  byId("by-size").addEventListener("change", () => update({ bySize: inputById("by-size").checked, zoom: [] }));
  byId("search").addEventListener("input", () => update({ search: inputById("search").value }, latest.state.search ? "replace" : "step"));
  for (const tab of tabs) tab.addEventListener("click", () => update({ view: tab.dataset.view, picked: [] }));
  byId("theme").addEventListener("click", () => {
    document.documentElement.dataset.theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
    update({}, "preview");
  });
  byId("copy").addEventListener("click", async () => {
    getSelection()?.selectAllChildren(byId("command"));
    const copied = await navigator.clipboard?.writeText(byId("command").textContent ?? "").then(() => true, () => false);
    byId("copy").textContent = copied ? "Copied" : "Selected";
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    byId("search").focus();
  });
  addEventListener("resize", () => update({}, "preview"));
  addEventListener("popstate", () => show(readState()));
  for (const watch of [watchTimeline, watchFlame, watchTree]) watch(() => latest);
}

document.title = `${page.about.title} - trace`;
document.documentElement.dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
byId("title").textContent = page.about.title;
byId("weight").append(...choices.map(({ choice }) => element("option", { value: choice.label }, choice.label)));
byId("warnings").append(...page.warnings.filter(({ isNote }) => !isNote).map(({ text }) => element("p", { class: "warning" }, element("b", {}, "Warning: "), text)));
byId("notes").append(...[...page.warnings.filter(({ isNote }) => isNote).map(({ text }) => text), ...page.notes].map((text) => element("li", {}, text)));
watchControls();
show(readState());
