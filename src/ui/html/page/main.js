// The page's entry point. On each change of state it sums the view, draws it, and stores the state
// in the URL.

/** @import { Scene } from "./scene.js" */
/** @import { State } from "./state.js" */
import { commandFor } from "./command.js";
import { unpack } from "./data.js";
import { byId, element, inputById } from "./dom.js";
import { drawFlame, watchFlame } from "./flame.js";
import { formatAmount, formatShare } from "./format.js";
import { drawLatency } from "./latency.js";
import { sceneFor, Store } from "./scene.js";
import { drawSource } from "./source.js";
import { DEFAULTS, readState, storeState } from "./state.js";
import { matchedWeight } from "./sums.js";
import { drawTable } from "./table.js";
import { drawTimeline, watchTimeline } from "./timeline.js";
import { drawTree, watchTree } from "./tree.js";

/** @type {Record<string, (scene: Scene) => void>} */
const PANELS = { flame: drawFlame, tree: drawTree, table: drawTable, source: drawSource, latency: drawLatency };
/** @type {("reversed" | "bySize" | "mine" | "collapse" | "wakers")[]} The checkboxes. Each name is both a field of the state and an element's id. */
const SWITCHES = ["reversed", "bySize", "mine", "collapse", "wakers"];

const page = await unpack(byId("data").textContent ?? "");
const pageStore = new Store(page);
const tabs = [...byId("tabs").querySelectorAll("button")];
/** @type {Scene} */
let latest;
/** Whether the latest step of the history is a search, which further typing only changes. */
let isSearching = false;

/** @param {Scene} scene */
function totalText({ series, sums, earlier, data: { comparison } }) {
  const total = formatAmount(sums.total[0], series);
  if (!earlier || !comparison) return total;
  const both = `${formatAmount(earlier.total[0] / comparison.scale, series)} → ${total}`;
  return comparison.isNormalized ? `${both}, compared as shares` : both;
}

/**
 * What the search found, or what to try.
 * @param {Scene} scene
 * @param {number} matched
 */
function matchText(scene, matched) {
  const { state: { search }, series, sums, earlier, matches } = scene;
  if (!matches) return "";
  if (matched || (earlier && matchedWeight(scene, earlier))) return `Matched: ${formatAmount(matched, series)}, ${formatShare(matched, sums.total[0])}`;
  if (matches.includes(1)) return "What matches has no weight here. Try another weight, or Show all.";
  const near = page.names.find((name, key) => key && name.toLowerCase().includes(search.toLowerCase()));
  return near ? `No match. Case counts: there is ${near.slice(0, 60)}` : "No match. Type a part of a name, or a /regex/.";
}

/** @param {Scene} scene */
function emptyText({ series, range, isPicked }) {
  if (series.weight === "leaked" && !range && !isPicked) return `No leaks. ${series.whyEmpty ?? ""}`;
  return series.whyEmpty ?? (range || isPicked ? "Nothing is in this range and these threads." : "Every weight is zero.");
}

/** @param {Scene} scene */
function drawWarnings({ series }) {
  const serious = series.warnings.filter(({ isNote }) => !isNote);
  const notes = [...series.warnings.filter(({ isNote }) => isNote).map(({ text }) => text), ...page.notes];
  byId("warnings").hidden = !serious.length;
  byId("warning-count").textContent = serious.length === 1 ? "1 warning" : `${serious.length} warnings`;
  byId("warning-list").replaceChildren(...serious.map(({ text }) => element("p", { class: "warning" }, text)));
  byId("notes").replaceChildren(...notes.map((text) => element("li", {}, text)));
}

/** @param {Scene} scene */
function drawControls(scene) {
  const { state, series, sums, earlier } = scene;
  const matched = matchedWeight(scene, sums);
  byId("total").textContent = totalText(scene);
  byId("total").dataset.value = String(sums.total[0]);
  byId("matched").textContent = matchText(scene, matched);
  byId("matched").dataset.value = String(matched);
  byId("command").textContent = commandFor(scene);
  byId("copy").textContent = "Copy";
  inputById("weight").value = series.label;
  inputById("search").value = state.search;
  const hasStacks = state.view !== "latency" && !earlier;
  const isTree = ["flame", "tree"].includes(state.view);
  const applies = {
    reversed: isTree,
    bySize: isTree && series.isHeap && !earlier,
    mine: hasStacks && page.about.mayHide,
    collapse: hasStacks && page.about.mayCollapse,
    wakers: hasStacks && page.series.some((other) => other.label === series.label && other.hasWakers),
  };
  for (const name of SWITCHES) {
    inputById(name).checked = state[name];
    /** @type {HTMLElement} */ (byId(name).parentElement).hidden = !applies[name];
  }
  byId("empty").hidden = sums.total[0] > 0 || !hasStacks;
  byId("empty").textContent = emptyText(scene);
  for (const tab of tabs) {
    const view = tab.dataset.view ?? "";
    tab.setAttribute("aria-selected", String(view === state.view));
    byId(view).hidden = view !== state.view || !byId("empty").hidden;
  }
}

/** @param {State} state */
function show(state) {
  const started = performance.now();
  const focused = document.activeElement?.getAttribute("data-focus");
  const earlierSeries = latest?.series;
  latest = sceneFor(pageStore, state, update);
  if (latest.series !== earlierSeries) drawWarnings(latest);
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
  if (mode === "preview") return;
  storeState(latest.state, mode === "step");
  isSearching = "search" in change;
}

function watchControls() {
  byId("weight").addEventListener("change", () => update({ weight: inputById("weight").value, zoom: [] }));
  for (const name of SWITCHES) byId(name).addEventListener("change", () => update({ [name]: inputById(name).checked, zoom: [] }));
  byId("search").addEventListener("input", () => update({ search: inputById("search").value }, isSearching ? "replace" : "step"));
  for (const tab of tabs) tab.addEventListener("click", () => update({ view: tab.dataset.view }));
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
  addEventListener("popstate", () => {
    isSearching = false;
    show(readState());
  });
  for (const watch of [watchTimeline, watchFlame, watchTree]) watch(() => latest);
}

document.title = `${page.about.title} - trace`;
document.documentElement.dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
byId("title").textContent = page.about.title;
byId("weight").append(...[...new Map(page.series.map((one) => [one.label, one.shownLabel]))].map(([value, text]) => element("option", { value }, text)));
for (const tab of tabs) tab.hidden = !pageStore.views().includes(tab.dataset.view ?? "");
DEFAULTS.wakers = page.series[0].hasWakers;
watchControls();
show(readState());
