// The lines of one function with their weights, and their text if the page has it.

/** @import { Scene } from "./scene.js" */
import { byId, element, shareCell } from "./dom.js";
import { formatAmount, formatShare, formatWeight } from "./format.js";
import { sumKeys, sumNodes } from "./sums.js";

/** How many lines are shown around one that has weight. The page has the text of only this many. */
const LINES_AROUND = 3;

/** @typedef {{own: number, total: number}} LineWeight */

/**
 * @param {Scene} scene
 * @returns {Map<number, Map<number, LineWeight>>} The weights by file, and then by line.
 */
function weighLines(scene) {
  const { sites } = scene.store;
  const tree = scene.store.tree(scene.series, scene.state, true);
  const { own, total } = sumKeys(tree, sumNodes(scene, tree), sites.functions.length);
  const files = new Map();
  sites.functions.forEach((key, site) => {
    if (key !== scene.picked || !total[site]) return;
    if (!files.has(sites.files[site])) files.set(sites.files[site], new Map());
    files.get(sites.files[site]).set(sites.lines[site], { own: own[site], total: total[site] });
  });
  return files;
}

/**
 * @param {Scene} scene
 * @param {number} file
 * @param {Map<number, LineWeight>} weights
 * @param {number} whole The function's weight.
 */
function excerpt({ data, series }, file, weights, whole) {
  const { path, text } = data.files[file];
  const around = (/** @type {number} */ line) => Array.from({ length: 2 * LINES_AROUND + 1 }, (_, at) => line + at - LINES_AROUND);
  const shown = new Set([...weights.keys()].flatMap((line) => [line, ...around(line).filter((near) => near in text)]));
  const rows = [...shown].sort((a, b) => a - b).map((line) => {
    const weight = weights.get(line);
    const amount = (/** @type {number | undefined} */ value) => element("td", {}, value ? formatWeight(value, series) : "");
    const share = weight ? shareCell("td", weight.total / whole) : element("td");
    const isAfterGap = line in text && !shown.has(line - 1);
    const attributes = { class: isAfterGap ? "after-gap" : "", ...(weight && { "data-line": line, "data-self": weight.own, "data-total": weight.total }) };
    const code = element("td", { class: "code" }, text[line] ?? "");
    return element("tr", attributes, amount(weight?.own), amount(weight?.total), share, element("td", { class: "quiet" }, line ? String(line) : ""), code);
  });
  const headings = ["Self", "Total", "Share", "Line", path || "No line is known"].map((title) => element("th", {}, title));
  return element("table", {}, element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...rows));
}

/** @param {Scene} scene */
export function drawSource(scene) {
  const { data, series, picked, sums } = scene;
  const whole = sumKeys(scene.tree, sums, data.names.length).total[picked];
  if (!whole) return byId("source").replaceChildren(element("p", { class: "quiet" }, "Pick a function that has weight here, under Functions."));
  const heaviest = (/** @type {Map<number, LineWeight>} */ lines) => Math.max(...[...lines.values()].map((line) => line.total));
  const files = [...weighLines(scene)].sort((a, b) => heaviest(b[1]) - heaviest(a[1]));
  const summary = ` ${formatAmount(whole, series)}, ${formatShare(whole, sums.total[0])} of all. Pick another under Functions.`;
  const advice = data.about.hasSources ? "" : " `trace report --sources` puts the text of the lines in the page.";
  const title = element("p", {}, element("b", { class: "name" }, data.names[picked]), element("span", { class: "quiet" }, summary + advice));
  byId("source").replaceChildren(title, ...files.map(([file, weights]) => excerpt(scene, file, weights, whole)));
}
