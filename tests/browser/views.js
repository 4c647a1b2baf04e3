// For each view of a page: runs the command that the page shows, and compares its figures with
// those on the page.

import assert from "node:assert/strict";
import { isShown, readAll, show, textOf, valueOf } from "./browser.js";
import { json, run } from "./shell.js";

/** @import { Page } from "puppeteer-core" */
/** @typedef {Record<string, string | boolean>} State */
/** @typedef {{label: string, self: number, total: number}} TableRow */
/** @typedef {{id: number, parent: number | null, label: string, chain?: string[], weight: number}} TreeNode */

/**
 * @param {Page} page
 * @param {State} state
 * @returns The view's command.
 */
async function commandOf(page, state) {
  await show(page, state);
  return textOf(page, "#command");
}

/**
 * @param {Page} page
 * @param {string} selector Rows whose last cell has a name.
 */
function rowsOf(page, selector) {
  return page.evaluate((selector) => {
    for (let more; (more = document.querySelector("[data-focus^=more-]")); ) /** @type {HTMLElement} */ (more).click();
    const rows = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(selector)]);
    return rows.filter((row) => row.checkVisibility()).map((row) => /** @type {Record<string, string>} */ ({ ...row.dataset, label: row.lastChild?.textContent }));
  }, selector);
}

/**
 * Every row of the table, and the callers and callees of one function.
 * @param {Page} page
 * @param {State} state
 * @returns The total.
 */
export async function checkTable(page, state) {
  const command = await commandOf(page, { ...state, view: "table" });
  const report = json(`${command} --top 0`);
  assert.equal(await valueOf(page, "#total"), report.total, command);
  /** @type {TableRow[]} */
  const rows = report.rows.filter((/** @type {TableRow} */ row) => row.total);
  const shown = (await rowsOf(page, "#functions tbody tr")).map((row) => `${row.label} ${row.self} ${row.total}`);
  assert.deepEqual(shown.sort(), rows.map((row) => `${row.label} ${row.self} ${row.total}`).sort(), command);
  const picked = rows.find((row) => !row.label.startsWith("[") && row.self < row.total) ?? rows.find((row) => !row.label.startsWith("["));
  if (!picked) return report.total;
  const forCallers = await commandOf(page, { ...state, view: "table", picked: picked.label });
  for (const [side, line] of [["callers", forCallers], ["callees", forCallers.replace(" --callers", " --under")]]) {
    const { rows, groups } = json(`${line} --top 0`);
    /** @type {TableRow[]} */
    const expected = (groups[0]?.rows ?? rows).filter((/** @type {TableRow} */ row) => row.total);
    const shown = (await rowsOf(page, `#${side} tr`)).map((row) => `${row.label} ${row.total}`);
    assert.deepEqual(shown.sort(), expected.map((row) => `${row.label} ${row.total}`).sort(), line);
  }
  return report.total;
}

/**
 * The largest size in a class, which the page and the command word differently.
 * @param {string | null | undefined} label
 */
function upperBound(label) {
  const [, number, prefix] = label?.match(/to ([\d.]+) ([KMGT]?)/) ?? [];
  return Number(number) * 1024 ** ["", "K", "M", "G", "T"].indexOf(prefix);
}

/**
 * Every row that is open.
 * @param {Page} page
 * @param {State} state
 */
export async function checkTree(page, state) {
  const command = await commandOf(page, { ...state, view: "tree" });
  const shown = await readAll(page, "[role=treeitem]", (rows) => {
    return rows.map((row) => ({ depth: Number(row.ariaLevel) - 1, weight: Number(row.getAttribute("data-weight")), label: row.lastChild?.textContent }));
  });
  const deepest = Math.max(...shown.map((row) => row.depth));
  /** @type {TreeNode[]} */
  const nodes = json(`${command} --min-hits 0 --max-levels ${deepest + 1}`).nodes;
  /** @type {Map<number | null, string>} */
  const paths = new Map([[null, ""]]);
  const expected = new Map();
  for (const { id, parent, label, chain = [], weight } of nodes) {
    let path = paths.get(parent);
    for (const name of [state.bySize && parent === 0 ? upperBound(label) : label, ...chain]) expected.set((path += `\n${name}`), weight);
    paths.set(id, path ?? "");
  }
  assert.ok(shown.length > 1, command);
  /** @type {string[]} */
  const above = [];
  let foldedAt = Infinity;
  for (const { depth, weight, label } of shown) {
    // The command has no row for the lightest siblings together.
    if (depth <= foldedAt) foldedAt = /^\d+ more$/.test(label ?? "") ? depth : Infinity;
    if (depth >= foldedAt) continue;
    above[depth] = `${above[depth - 1] ?? ""}\n${state.bySize && depth === 1 ? upperBound(label) : label}`;
    assert.equal(weight, expected.get(above[depth]), `${command}${above[depth]}`);
  }
}

/**
 * The frames on the widest path, as the keyboard finds them.
 * @param {Page} page
 * @param {State} state
 */
export async function checkFlame(page, state) {
  const command = await commandOf(page, { ...state, view: "flame" });
  const shown = await readAll(page, "#flame-canvas", ([canvas]) => {
    const press = (/** @type {string} */ key) => {
      canvas.dispatchEvent(new KeyboardEvent("keydown", { key }));
      const detail = /** @type {HTMLElement} */ (document.getElementById("flame-detail"));
      return { weight: Number(detail.firstElementChild?.getAttribute("data-weight")), label: detail.lastChild?.textContent ?? "" };
    };
    return Array.from({ length: 6 }, () => press("ArrowDown"));
  });
  const stacks = run(command.replace("-o flame.svg", "--labels")).trimEnd().split("\n");
  let path = "";
  for (const [depth, { weight, label }] of shown.entries()) {
    // Below the last frame that is wide enough to draw, the cursor stays where it is.
    if (label === shown[depth - 1]?.label && weight === shown[depth - 1].weight) break;
    const longer = `${path}${label.replaceAll(";", ":")};`;
    const through = stacks.filter((line) => line.replace(/ \S+$/, ";").startsWith(longer));
    assert.equal(weight, through.reduce((sum, line) => sum + Number(line.slice(line.lastIndexOf(" "))), 0), `${command}\n${longer}`);
    path = longer;
  }
}

/**
 * Every line of the function that the view opens on.
 * @param {Page} page
 * @param {State} state
 */
export async function checkSource(page, state) {
  const command = await commandOf(page, { ...state, view: "source" });
  if (!command.includes("--function")) return;
  const shown = (await rowsOf(page, "#source [data-line]")).map((row) => `${row.line} ${row.self} ${row.total}`);
  const label = await textOf(page, "#source .name");
  /** @type {{function: string, line: number | null, self: number, total: number}[]} */
  const lines = json(command).lines;
  const expected = lines.filter((line) => line.total && line.function === label).map((line) => `${line.line ?? 0} ${line.self} ${line.total}`);
  assert.ok(shown.length > 0, command);
  assert.deepEqual(shown.sort(), expected.sort(), command);
}

/**
 * Every count and percentile, and the slowest call or wait.
 * @param {Page} page
 * @param {State} state
 */
export async function checkLatency(page, state) {
  const command = await commandOf(page, { ...state, view: "latency" });
  const shown = await readAll(page, "#percentiles tbody tr", (rows) => {
    return rows.map((row) => [...row.children].map((cell) => cell.getAttribute("data-value") ?? cell.textContent));
  });
  const columns = ["count", "min_ns", "p50_ns", "p90_ns", "p99_ns", "p999_ns", "max_ns", "total_ns", "name"];
  /** @type {Record<string, unknown>[]} */
  const timed = json(command).timed;
  assert.deepEqual(shown.map(String).sort(), timed.map((row) => String(columns.map((name) => row[name]))).sort(), command);
  if (shown.length) assert.equal((await rowsOf(page, "#slowest tbody tr"))[0].length, shown[0][6], command);
}

/**
 * Both sides of every row of a comparison, and their order.
 * @param {Page} page
 */
export async function checkChanges(page) {
  const command = await commandOf(page, { view: "table" });
  const shown = await rowsOf(page, "#functions tbody tr");
  /** @type {{label: string, self: {before: number, after: number}, total: {before: number, after: number}}[]} */
  const rows = json(`${command} --top 0`).rows;
  assert.ok(rows.length > 0);
  assert.deepEqual(
    shown.slice(0, rows.length).map((row) => [row.label, ...[row.selfBefore, row.self, row.totalBefore, row.total].map((text) => Math.round(Number(text)))]),
    rows.map(({ label, self, total }) => [label, ...[self.before, self.after, total.before, total.after].map(Math.round)]),
  );
}

/**
 * Each view that the page has for this state.
 * @param {Page} page
 * @param {State} state
 * @returns The total.
 */
export async function checkStackViews(page, state) {
  const total = await checkTable(page, state);
  if (!total) return total;
  for (const reversed of [false, true]) {
    await checkFlame(page, { ...state, reversed });
    await checkTree(page, { ...state, reversed });
  }
  if (await isShown(page, "#bySize")) await checkTree(page, { ...state, bySize: true });
  if (await isShown(page, "[data-view=source]")) await checkSource(page, state);
  return total;
}
