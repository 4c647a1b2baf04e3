// The call tree, whose branches open and close.

/** @import { Branch } from "./branches.js" */
/** @import { Scene } from "./scene.js" */
import { isRealChange, rootBranch } from "./branches.js";
import { byId, element, shareCell } from "./dom.js";
import { formatChange, formatFigure } from "./format.js";

const INDENT = 10;
const MAX_CHILDREN = 100;
/** Branches with at least this share start open, while there are few enough rows. */
const OPEN_SHARE = 0.1;
const ROWS_OPENED_UNASKED = 300;

/** @type {Map<string, boolean>} By path, the branches that the user opened or closed. */
const chosen = new Map();
let lastSearch = "";

/**
 * @param {Scene} scene
 * @param {Branch} branch
 * @param {number} depth
 */
function treeRow(scene, branch, depth) {
  const { sums, earlier, matches } = scene;
  const { text, tint } = formatChange(branch.weight - branch.before, isRealChange(scene, branch), scene);
  return element(
    "div",
    { role: "treeitem", tabindex: depth ? -1 : 0, "aria-level": depth + 1, "data-weight": branch.weight },
    element(
      "span",
      { class: "figures" },
      ...(earlier ? [element("span", { class: `figure ${tint}` }, text)] : []),
      element("span", { class: "figure" }, formatFigure(branch.weight, scene)),
      shareCell("span", branch.weight / (sums.total[0] || 1)),
    ),
    element("span", { class: "level", style: `padding-left:${depth * INDENT}px` }, element("span", { class: `name ${matches?.[branch.key] ? "match" : ""}` }, branch.name)),
  );
}

/** @param {Scene} scene */
export function drawTree(scene) {
  const { state, matches } = scene;
  const isNewSearch = state.search !== lastSearch;
  lastSearch = state.search;
  // What the user closed must not hide what a new search finds.
  for (const [path, isOpen] of chosen) if (isNewSearch && !isOpen) chosen.delete(path);
  const rows = [];
  /** @type {HTMLElement | undefined} */
  let firstMatch;
  const waiting = [{ branch: rootBranch(scene), depth: 0, path: String(state.reversed), isPastMatch: false }];
  for (let next = waiting.pop(); next; next = waiting.pop()) {
    const { branch, depth, path } = next;
    const row = treeRow(scene, branch, depth);
    const children = branch.children();
    const isMatch = Boolean(matches?.[branch.key]);
    const isPastMatch = next.isPastMatch || isMatch;
    const hasRoom = rows.length + waiting.length < ROWS_OPENED_UNASKED;
    const isOnTheWay = () => !isPastMatch && (hasRoom || !firstMatch) && branch.leadsToMatch();
    const isHeavy = branch.weight >= scene.sums.total[0] * OPEN_SHARE && hasRoom;
    const isOpen = chosen.get(path) ?? (matches && depth ? isOnTheWay() : isHeavy);
    if (isMatch) firstMatch ??= row;
    row.dataset.path = path;
    if (children.length) row.setAttribute("aria-expanded", String(isOpen));
    rows.push(row);
    if (!isOpen) continue;
    const below = withRestFolded(scene, children).map((child) => ({ branch: child, depth: depth + 1, path: `${path}.${child.key}`, isPastMatch }));
    waiting.push(...below.reverse());
  }
  byId("tree-rows").replaceChildren(...rows);
  if (isNewSearch) firstMatch?.querySelector(".name")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

/**
 * The heaviest of `branches`, followed by one branch that stands for all the rest.
 * @param {Scene} scene
 * @param {Branch[]} branches
 * @returns {Branch[]}
 */
function withRestFolded({ matches }, branches) {
  const rest = branches.slice(MAX_CHILDREN);
  if (!rest.length) return branches;
  const sum = (/** @type {"weight" | "before"} */ side) => rest.reduce((total, branch) => total + branch[side], 0);
  const leadsToMatch = () => rest.some((branch) => matches?.[branch.key] || branch.leadsToMatch());
  const folded = { key: -100, name: `${rest.length} more`, weight: sum("weight"), before: sum("before"), children: () => rest, leadsToMatch };
  return [...branches.slice(0, MAX_CHILDREN), folded];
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
  tree.addEventListener("focusin", (event) => rowOf(event)?.querySelector(".name")?.scrollIntoView({ block: "nearest", inline: "nearest" }));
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
