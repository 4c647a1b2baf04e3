// The table of functions, with the callers and callees of the one that is picked.

/** @import { Scene } from "./sums.js" */
import { button, byId, element, shareCell } from "./dom.js";
import { formatChange, formatWeight } from "./format.js";
import { neighbours, sumFunctions } from "./sums.js";

const ROWS_AT_ONCE = 100;
let rowsShown = ROWS_AT_ONCE;

/**
 * @param {Scene} scene
 * @param {number} key
 */
function functionCell({ data, update }, key) {
  return element("td", {}, key ? button(data.names[key], () => update({ picked: [key] }), { class: "name", "data-focus": `function-${key}` }) : "[root]");
}

/** @param {Scene} scene */
function drawNeighbours(scene) {
  const [key] = scene.state.picked;
  if (!scene.data.names[key]) return byId("neighbours").replaceChildren(element("span", { class: "quiet" }, "Pick a function to see its callers and callees."));
  const parts = neighbours(scene, key).flatMap((rows, side) => {
    const cells = rows.slice(0, ROWS_AT_ONCE).map(({ key, weight }) => {
      return element("tr", { "data-total": weight }, element("td", {}, formatWeight(weight, scene.choice)), shareCell("td", weight / scene.sums.total[0]), functionCell(scene, key));
    });
    return [element("h3", {}, side ? "Callees" : "Callers"), rows.length ? element("table", {}, element("tbody", {}, ...cells)) : "None"];
  });
  byId("neighbours").replaceChildren(element("b", { class: "name" }, scene.data.names[key]), ...parts);
}

/** @param {Scene} scene */
export function drawTable(scene) {
  const { data, state, choice, earlier, matches, update } = scene;
  const [now, before] = [sumFunctions(scene, scene.sums), earlier && sumFunctions(scene, earlier)];
  const column = state.sort === "total" ? "total" : "own";
  /** @param {number} key */
  const size = (key) => Math.abs(now[column][key] - (before?.[column][key] ?? 0));
  /** @type {(key: number, column: "own" | "total") => boolean} */
  const isReal = (key, column) => data.comparison?.isReal[key]?.[Number(column === "total")] ?? false;
  const keys = [...data.names.keys()].filter((key) => (now.total[key] || before?.total[key]) && (!matches || matches[key]));
  if (state.sort === "name") keys.sort((a, b) => Number(data.names[a] > data.names[b]) - 0.5);
  else keys.sort((a, b) => Number(isReal(b, column)) - Number(isReal(a, column)) || size(b) - size(a) || now.total[b] - now.total[a]);

  /** @type {(key: number, column: "own" | "total") => HTMLElement[]} */
  const figures = (key, column) => {
    const weight = element("td", {}, formatWeight(now[column][key], choice));
    if (!before) return [weight, shareCell("td", now[column][key] / scene.sums.total[0])];
    const [change, tint] = formatChange(now[column][key] - before[column][key], isReal(key, column), choice);
    return [weight, element("td", { class: tint }, change)];
  };
  const rows = keys.slice(0, rowsShown).map((key) => {
    const attributes = { "data-self": now.own[key], "data-total": now.total[key], "aria-current": String(key === state.picked[0]) };
    return element("tr", attributes, ...figures(key, "own"), ...figures(key, "total"), functionCell(scene, key));
  });
  const suffix = before ? ", change" : "";
  const headings = [["self", `Self${suffix}`], ["total", `Total${suffix}`], ["name", "Function"]].map(([sort, text]) => {
    const attributes = { colspan: sort === "name" ? 1 : 2, ...(sort === state.sort && { "aria-sort": sort === "name" ? "ascending" : "descending" }) };
    return element("th", attributes, button(text, () => update({ sort }), { "data-focus": `sort-${sort}` }));
  });
  const more = button(`Show more of the other ${keys.length - rowsShown}`, () => {
    rowsShown += ROWS_AT_ONCE;
    update({}, "replace");
  }, { "data-focus": "more" });
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...rows));
  byId("functions").replaceChildren(table, ...(keys.length > rowsShown ? [more] : []));
  drawNeighbours(scene);
}
