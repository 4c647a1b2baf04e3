// The table of functions, with the callers and callees of the one that is picked.

/** @import { Scene } from "./scene.js" */
import { button, byId, element, shareCell } from "./dom.js";
import { formatChange, formatFigure } from "./format.js";
import { neighbours, sumKeys } from "./sums.js";

const ROWS_AT_ONCE = 100;
/** How many rows each list shows. */
const rowsShown = { functions: ROWS_AT_ONCE, callers: ROWS_AT_ONCE, callees: ROWS_AT_ONCE };

/**
 * @param {Scene} scene
 * @param {keyof rowsShown} list
 * @param {number} count
 */
function moreButton({ update }, list, count) {
  const more = () => {
    rowsShown[list] *= 4;
    update({}, "replace");
  };
  return count > rowsShown[list] ? [button(`Show more of the other ${count - rowsShown[list]}`, more, { "data-focus": `more-${list}` })] : [];
}

/**
 * @param {Scene} scene
 * @param {number} key
 * @param {keyof rowsShown} list
 */
function functionCell({ data, update }, key, list) {
  const name = data.names[key];
  const standIn = list === "callers" ? "[root]" : "[self]";
  return element("td", {}, key ? button(name, () => update({ picked: name }), { class: "name", "data-focus": `${list}-${key}` }) : standIn);
}

/** @param {Scene} scene */
function drawNeighbours(scene) {
  const { picked, store, update } = scene;
  byId("table").classList.toggle("has-pick", picked > 0);
  if (!picked) return byId("neighbours").replaceChildren(element("span", { class: "quiet" }, "Pick a function to see its callers and callees."));
  const parts = /** @type {const} */ (["callers", "callees"]).flatMap((side) => {
    const rows = neighbours(scene, picked, side);
    const cells = rows.slice(0, rowsShown[side]).map(({ key, weight }) => {
      const figures = [element("td", {}, formatFigure(weight, scene)), shareCell("td", weight / scene.sums.total[0])];
      return element("tr", { "data-total": weight }, ...figures, functionCell(scene, key, side));
    });
    const table = rows.length ? element("table", { id: side }, element("tbody", {}, ...cells)) : "None";
    return [element("h3", {}, side === "callers" ? "Callers" : "Callees"), table, ...moreButton(scene, side, rows.length)];
  });
  const source = store.views().includes("source") ? [button("Source", () => update({ view: "source" }))] : [];
  const actions = element("div", { class: "bar" }, ...source, button("Close", () => update({ picked: "" })));
  byId("neighbours").replaceChildren(element("b", { class: "name" }, scene.data.names[picked]), actions, ...parts);
}

/** @param {Scene} scene */
export function drawTable(scene) {
  const { data, state, tree, earlier, matches, update } = scene;
  const now = sumKeys(tree, scene.sums, data.names.length);
  const before = earlier && sumKeys(tree, earlier, data.names.length);
  const changes = data.comparison?.changes ?? {};
  const column = state.sort === "total" ? "total" : "own";
  const size = (/** @type {number} */ key) => Math.abs(now[column][key] - (before?.[column][key] ?? 0));
  /** @type {(key: number, column: "own" | "total") => boolean} */
  const isReal = (key, column) => changes[key]?.[column] ?? false;
  const keys = [...data.names.keys()].filter((key) => (now.total[key] || before?.total[key]) && (!matches || matches[key]));
  if (state.sort === "name") keys.sort((a, b) => Number(data.names[a] > data.names[b]) - 0.5);
  else if (before && column === "own") keys.sort((a, b) => (changes[a]?.rank ?? keys.length) - (changes[b]?.rank ?? keys.length));
  else keys.sort((a, b) => Number(isReal(b, column)) - Number(isReal(a, column)) || size(b) - size(a) || now.total[b] - now.total[a]);

  /** @type {(key: number, column: "own" | "total") => HTMLElement[]} */
  const figures = (key, column) => {
    const weight = element("td", {}, formatFigure(now[column][key], scene));
    if (!before) return [weight, shareCell("td", now[column][key] / scene.sums.total[0])];
    const { text, tint } = formatChange(now[column][key] - before[column][key], isReal(key, column), scene);
    return [weight, element("td", { class: tint }, text)];
  };
  const earlierFigures = (/** @type {number} */ key) => before && { "data-self-before": before.own[key], "data-total-before": before.total[key] };
  const rows = keys.slice(0, rowsShown.functions).map((key) => {
    const attributes = { "data-self": now.own[key], "data-total": now.total[key], "aria-current": String(key === scene.picked), ...earlierFigures(key) };
    return element("tr", attributes, ...figures(key, "own"), ...figures(key, "total"), functionCell(scene, key, "functions"));
  });
  const suffix = before ? ", change" : "";
  const headings = [["self", `Self${suffix}`], ["total", `Total${suffix}`], ["name", "Function"]].map(([sort, text]) => {
    const attributes = { colspan: sort === "name" ? 1 : 2, ...(sort === state.sort && { "aria-sort": sort === "name" ? "ascending" : "descending" }) };
    return element("th", attributes, button(text, () => update({ sort }), { "data-focus": `sort-${sort}` }));
  });
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...rows));
  byId("functions").replaceChildren(table, ...moreButton(scene, "functions", keys.length));
  drawNeighbours(scene);
}
