// The flame graph, with its root at the top.

/** @import { Branch } from "./branches.js" */
/** @import { Scene } from "./scene.js" */
import { isRealChange, rootBranch } from "./branches.js";
import { byId, element, freshCanvas, themeValue } from "./dom.js";
import { fitName, formatAmount, formatChange, formatShare } from "./format.js";
import { tokenOf } from "./state.js";

const ROW = 19;
const NARROWEST = 1;
const MAX_ROWS = 400;

/** @typedef {{branch: Branch, parent: Box | null, depth: number, left: number, width: number}} Box */

/** @type {Box[][]} The frames that are drawn: a row for each depth, from left to right. */
let boxes = [];
/** @type {Box | undefined} The frame that the keyboard is on. */
let cursor;

/**
 * @param {Scene} scene
 * @param {number} width
 */
function layOut(scene, width) {
  /** @type {Box[][]} */
  const rows = [[{ branch: rootBranch(scene), parent: null, depth: 0, left: 0, width }]];
  for (const token of scene.state.zoom) {
    const [parent] = rows[rows.length - 1];
    const branch = parent.branch.children().find((child) => child.weight && tokenOf(child.name) === token);
    if (!branch) break;
    rows.push([{ branch, parent, depth: rows.length, left: 0, width }]);
  }
  const [scale, deepest] = [width / rows[rows.length - 1][0].branch.weight, rows.length + MAX_ROWS];
  while (rows[rows.length - 1].length && rows.length < deepest) {
    const row = [];
    for (const parent of rows[rows.length - 1]) {
      const wide = parent.branch.children().filter((child) => child.weight * scale >= NARROWEST);
      let left = parent.left;
      // Frames are sorted by name, so that they keep their places while the range moves.
      for (const branch of wide.sort((a, b) => (a.key < 0 ? b.key - a.key : Number(a.name > b.name) - 0.5))) {
        row.push({ branch, parent, depth: rows.length, left, width: branch.weight * scale });
        left += branch.weight * scale;
      }
    }
    rows.push(row);
  }
  return rows;
}

/**
 * @param {Scene} scene
 * @param {Branch} branch
 * @param {boolean} isDark
 */
function colourOf(scene, branch, isDark) {
  /** @type {(hue: number, saturation: number, lightness: number) => string} */
  const hsl = (hue, saturation, lightness) => `hsl(${hue} ${isDark ? saturation * 0.72 : saturation}% ${isDark ? 100 - lightness : lightness}%)`;
  if (scene.matches) return scene.matches[branch.key] ? hsl(285, 85, 72) : hsl(220, 12, 86);
  if (scene.earlier) {
    const change = (branch.weight - branch.before) / Math.max(branch.weight, branch.before);
    return isRealChange(scene, branch) ? hsl(change > 0 ? 2 : 215, 88, 86 - 24 * Math.abs(change)) : hsl(220, 12, 86);
  }
  if (branch.key <= 0 || branch.name.startsWith("[")) return hsl(220, 12, 82);
  const spread = ((Math.imul(branch.key, 0x9e3779b1) >>> 16) % 1000) / 1000;
  const isWaiting = ["duration", "wait", "off-cpu", "lock", "idle"].includes(scene.series.weight);
  const [hue, saturation] = scene.series.isHeap ? [105, 52] : isWaiting ? [186, 72] : [6, 92];
  return hsl(hue + spread * 42, saturation, 70 + ((branch.key * 7) % 8));
}

/**
 * @param {Scene} scene
 * @param {Box | undefined} box
 */
function describe(scene, box) {
  if (!box) {
    const legend = scene.earlier ? "Widths are the later side's. Red grew, blue shrank, and grey is within noise. " : "";
    const more = boxes[boxes.length - 1]?.length ? " Stacks go deeper than is drawn; zoom in to see the rest." : "";
    return byId("flame-detail").replaceChildren(element("span", { class: "quiet" }, `${legend}Point at a frame for its figures. Click it to zoom in, or click All to zoom out.${more}`));
  }
  const { branch } = box;
  const { text, tint } = formatChange(branch.weight - branch.before, isRealChange(scene, branch), scene);
  const amount = scene.data.comparison?.isNormalized ? "" : `${formatAmount(branch.weight, scene.series)}, `;
  const figures = `${amount}${formatShare(branch.weight, scene.sums.total[0])} `;
  const changed = scene.earlier ? [element("b", { class: tint }, `${text} `)] : [];
  byId("flame-detail").replaceChildren(element("b", { "data-weight": branch.weight }, figures), ...changed, element("span", { class: "name" }, branch.name));
  byId("flame-canvas").title = branch.name;
}

/** @param {Scene} scene */
function paint(scene) {
  const { context } = freshCanvas("flame-canvas", boxes.length * ROW);
  const [isDark, text] = [document.documentElement.dataset.theme === "dark", themeValue("--text")];
  context.font = `11px ${themeValue("--mono")}`;
  const letterWidth = context.measureText("m").width;
  for (const { branch, depth, left, width } of boxes.flat()) {
    context.globalAlpha = depth < scene.state.zoom.length ? 0.55 : 1;
    context.fillStyle = colourOf(scene, branch, isDark);
    context.fillRect(left, depth * ROW, Math.max(width - 1, 0.6), ROW - 1);
    const room = Math.floor((width - 7) / letterWidth);
    if (room < 3) continue;
    context.globalAlpha = 1;
    context.fillStyle = text;
    context.fillText(fitName(branch.name, room), left + 3, depth * ROW + 13);
  }
  Object.assign(context, { globalAlpha: 1, strokeStyle: text, lineWidth: 2 });
  if (cursor) context.strokeRect(cursor.left + 1, cursor.depth * ROW + 1, Math.max(cursor.width - 3, 1), ROW - 3);
  describe(scene, cursor);
}

/** @param {Scene} scene */
export function drawFlame(scene) {
  boxes = layOut(scene, byId("flame-canvas").clientWidth);
  cursor &&= boxes[Math.min(scene.state.zoom.length, boxes.length - 2)]?.[0];
  paint(scene);
}

/** @param {Box | null} box */
function tokensTo(box) {
  const tokens = [];
  for (let at = box; at?.parent; at = at.parent) tokens.unshift(tokenOf(at.branch.name));
  return tokens;
}

/** @param {() => Scene} current */
export function watchFlame(current) {
  const canvas = byId("flame-canvas");
  /** @param {MouseEvent} event */
  const boxAt = ({ offsetX, offsetY }) => boxes[Math.floor(offsetY / ROW)]?.find(({ left, width }) => offsetX >= left && offsetX < left + width);
  canvas.addEventListener("mousemove", (event) => describe(current(), boxAt(event)));
  canvas.addEventListener("mouseleave", () => describe(current(), cursor));
  canvas.addEventListener("click", (event) => {
    const box = boxAt(event);
    if (box) current().update({ zoom: tokensTo(box) });
  });
  canvas.addEventListener("keydown", (event) => {
    const box = cursor ?? boxes[0][0];
    if (event.key === "Enter" || event.key === "Escape") return current().update({ zoom: event.key === "Enter" ? tokensTo(box) : [] });
    const [row, below] = [boxes[box.depth], boxes[box.depth + 1]?.filter((child) => child.parent === box).sort((a, b) => b.width - a.width)];
    const moves = { ArrowUp: box.parent, ArrowDown: below?.[0], ArrowLeft: row[row.indexOf(box) - 1], ArrowRight: row[row.indexOf(box) + 1] };
    if (!(event.key in moves)) return;
    event.preventDefault();
    cursor = moves[/** @type {keyof moves} */ (event.key)] ?? box;
    paint(current());
    byId("flame-cursor").style.top = `${canvas.offsetTop + cursor.depth * ROW}px`;
    byId("flame-cursor").scrollIntoView({ block: "nearest" });
  });
}
