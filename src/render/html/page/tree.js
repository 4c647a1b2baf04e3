// The call tree, whose branches open and close.

/** @import { Branch, Scene } from "./sums.js" */
import { byId, element, shareCell } from "./dom.js";
import { formatChange, formatWeight } from "./format.js";
import { isRealChange, rootBranch } from "./sums.js";

const MOST_CHILDREN = 100;
/** Branches with at least this share start open, while there are few enough rows. */
const OPEN_SHARE = 0.1;
const ROWS_OPENED_UNASKED = 300;

/** @type {Map<string, boolean>} By path, the branches that the user opened or closed. */
const chosen = new Map();

/**
 * @param {Scene} scene
 * @param {Branch} branch
 * @param {number} depth
 */
function treeRow(scene, branch, depth) {
  const { choice, sums, earlier, matches } = scene;
  const [change, tint] = formatChange(branch.weight - branch.before, isRealChange(scene, branch), choice);
  return element(
    "div",
    { role: "treeitem", tabindex: depth ? -1 : 0, "aria-level": depth + 1, "data-weight": branch.weight },
    ...(earlier ? [element("span", { class: `figure ${tint}` }, change)] : []),
    element("span", { class: "figure" }, formatWeight(branch.weight, choice)),
    shareCell("span", branch.weight / (sums.total[0] || 1)),
    element("span", { class: `name ${matches?.[branch.key] ? "match" : ""}`, style: `padding-left:min(${depth * 10 + 16}px,55%)` }, branch.name),
  );
}

/** @param {Scene} scene */
export function drawTree(scene) {
  const rows = [];
  const waiting = [{ branch: rootBranch(scene), depth: 0, path: String(scene.state.reversed) }];
  for (let next = waiting.pop(); next; next = waiting.pop()) {
    const { branch, depth, path } = next;
    const [row, children] = [treeRow(scene, branch, depth), branch.children()];
    const isOpen = chosen.get(path) ?? (branch.weight >= scene.sums.total[0] * OPEN_SHARE && rows.length + waiting.length < ROWS_OPENED_UNASKED);
    row.dataset.path = path;
    if (children.length) row.setAttribute("aria-expanded", String(isOpen));
    rows.push(row);
    if (!isOpen) continue;
    const [shown, rest] = [children.slice(0, MOST_CHILDREN), children.slice(MOST_CHILDREN)];
    /** @param {"weight" | "before"} side */
    const sum = (side) => rest.reduce((total, child) => total + child[side], 0);
    if (rest.length) shown.push({ key: -100, name: `${rest.length} more`, weight: sum("weight"), before: sum("before"), children: () => rest });
    waiting.push(...shown.map((child) => ({ branch: child, depth: depth + 1, path: `${path}.${child.key}` })).reverse());
  }
  byId("tree-rows").replaceChildren(...rows);
}

/** @param {() => Scene} current */
export function watchTree(current) {
  const tree = byId("tree-rows");
  /** @param {Event} event */
  const rowOf = (event) => /** @type {HTMLElement | null} */ (/** @type {HTMLElement} */ (event.target).closest("[role=treeitem]"));
  /** @param {HTMLElement | null} row */
  const toggle = (row) => {
    const [path, expanded] = [row?.dataset.path ?? "", row?.getAttribute("aria-expanded")];
    if (!expanded) return;
    chosen.set(path, expanded === "false");
    drawTree(current());
    /** @type {HTMLElement | null} */ (tree.querySelector(`[data-path="${path}"]`))?.focus();
  };
  tree.addEventListener("click", (event) => getSelection()?.isCollapsed && toggle(rowOf(event)));
  tree.addEventListener("keydown", (event) => {
    const row = rowOf(event);
    const expanded = row?.getAttribute("aria-expanded");
    const parent = tree.querySelector(`[data-path="${row?.dataset.path?.replace(/\.[^.]*$/, "")}"]`);
    const moves = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling, ArrowRight: row?.nextElementSibling, ArrowLeft: parent };
    if (["Enter", " ", expanded === "true" && "ArrowLeft", expanded === "false" && "ArrowRight"].includes(event.key)) toggle(row);
    else if (event.key in moves) /** @type {HTMLElement | null} */ (moves[/** @type {keyof moves} */ (event.key)])?.focus();
    else return;
    event.preventDefault();
  });
}
