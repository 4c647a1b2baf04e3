// Sums the rows that the view picks into trees and tables.

/** @import { Choice, Data, Series } from "./data.js" */
/** @import { State } from "./state.js" */
import { formatBytes } from "./format.js";

/**
 * What every panel draws from.
 * @typedef {object} Scene
 * @property {Data} data
 * @property {Series} series
 * @property {Choice} choice
 * @property {State} state
 * @property {Sums} sums
 * @property {Sums | null} earlier In a comparison, the side that `sums` is compared with.
 * @property {Uint8Array | null} matches By function, whether the search finds it.
 * @property {(change: Partial<State>, mode?: "step" | "replace" | "preview") => void} update
 *
 * @typedef {{own: Float64Array, total: Float64Array}} Sums By node, or by function.
 * @typedef {{key: number, name: string, weight: number, before: number, children: () => Branch[]}} Branch
 */

/**
 * Calls `visit` with each row in the range and the threads picked, and the part of its weight that is in the range.
 * @param {Pick<Scene, "data" | "series" | "choice" | "state">} scene
 * @param {(row: number, weight: number) => void} visit
 */
export function eachRow({ data, series, choice, state }, visit) {
  const { times, threads, tags } = series;
  const weights = series[choice.column];
  const [from, to] = state.range.length && choice.followsTime ? state.range.map((step) => step * (data.time?.step ?? 0)) : [0, Infinity];
  const isPicked = new Uint8Array(data.threads.length).fill(Number(!state.threads.length));
  for (const thread of state.threads) isPicked[thread] = 1;
  for (let row = 0; row < times.length && times[row] < to; row++) {
    const [start, isSpan] = [times[row], tags[row] & 1];
    const part = isSpan ? Math.min(start + weights[row], to) - Math.max(start, from) : weights[row];
    if (isPicked[threads[row]] && (start >= from || (isSpan && part > 0))) visit(row, part);
  }
}

/**
 * @param {Pick<Scene, "data" | "series" | "choice" | "state">} scene
 * @param {number} tag Only rows with this tag count, unless it is negative.
 * @param {number} scale
 * @returns {Sums}
 */
export function sumNodes(scene, tag = -1, scale = 1) {
  const { parents, nodes, tags } = scene.series;
  const own = new Float64Array(parents.length);
  eachRow(scene, (row, weight) => {
    if (tag < 0 || tags[row] === tag) own[nodes[row]] += weight * scale;
  });
  const total = own.slice();
  for (let node = parents.length - 1; node > 0; node--) total[parents[node]] += total[node];
  return { own, total };
}

/**
 * By function. One that recurs counts once in each stack.
 * @param {Scene} scene
 * @param {Sums} sums
 * @returns {Sums}
 */
export function sumFunctions({ data, series: { functions, isOutermost } }, sums) {
  const [own, total] = [new Float64Array(data.names.length), new Float64Array(data.names.length)];
  for (let node = 1; node < functions.length; node++) {
    own[functions[node]] += sums.own[node];
    if (isOutermost[node]) total[functions[node]] += sums.total[node];
  }
  return { own, total };
}

/**
 * The weight of the stacks that have a function which the search finds.
 * @param {Scene} scene
 */
export function matchedWeight({ series: { functions, ends }, sums, matches }) {
  let weight = 0;
  for (let node = 1; matches && node < functions.length; node = matches[functions[node]] ? ends[node] : node + 1) {
    if (matches[functions[node]]) weight += sums.total[node];
  }
  return weight;
}

/**
 * The direct callers and callees of a function, heaviest first, each counted once in a stack.
 * @param {Scene} scene
 * @param {number} wanted
 */
export function neighbours({ series: { functions, parents, ends }, sums }, wanted) {
  /** @type {Map<number, {weight: number, countedUntil: number}>[]} */
  const sides = [new Map(), new Map()];
  for (let node = 1; node < functions.length; node++) {
    const [caller, callee] = [functions[parents[node]], functions[node]];
    if (!sums.total[node] || (caller !== wanted && callee !== wanted)) continue;
    for (const [side, other] of [[0, caller], [1, callee]].filter(([side]) => (side ? caller : callee) === wanted)) {
      const known = sides[side].get(other) ?? { weight: 0, countedUntil: 0 };
      if (node >= known.countedUntil) sides[side].set(other, { weight: known.weight + sums.total[node], countedUntil: ends[node] });
    }
  }
  return sides.map((side) => [...side].map(([key, { weight }]) => ({ key, weight })).sort((a, b) => b.weight - a.weight));
}

/**
 * @param {() => Branch[]} make
 * @returns {() => Branch[]} The same branches, heaviest first, made once.
 */
function lazily(make) {
  /** @type {Branch[] | undefined} */
  let made;
  return () => (made ??= make().sort((a, b) => b.weight - a.weight));
}

/**
 * @param {Scene} scene
 * @param {number} node
 * @returns {Branch}
 */
function callersFirst(scene, node) {
  const { data, series: { functions, ends }, sums, earlier } = scene;
  const children = lazily(() => {
    const found = [];
    for (let child = node + 1; child < ends[node]; child = ends[child]) {
      if (sums.total[child] || earlier?.total[child]) found.push(callersFirst(scene, child));
    }
    return found;
  });
  return { key: functions[node], name: data.names[functions[node]], weight: sums.total[node], before: earlier?.total[node] ?? 0, children };
}

/**
 * Stacks, merged by the function that each has reached on its way from the innermost outwards.
 * @param {Scene} scene
 * @param {number[]} stacks Pairs: the node at which a stack ends, and the node that it has reached.
 */
function calleesFirst(scene, stacks) {
  const { data, series: { functions, parents }, sums, earlier } = scene;
  /** @type {Map<number, Branch & {onward: number[]}>} */
  const branches = new Map();
  for (let at = 0; at < stacks.length; at += 2) {
    const [end, node] = [stacks[at], stacks[at + 1]];
    let branch = branches.get(functions[node]);
    if (!branch) {
      const onward = /** @type {number[]} */ ([]);
      branch = { key: functions[node], name: data.names[functions[node]], weight: 0, before: 0, onward, children: lazily(() => calleesFirst(scene, onward)) };
      branches.set(branch.key, branch);
    }
    branch.weight += sums.own[end];
    if (earlier) branch.before += earlier.own[end];
    if (parents[node] > 0) branch.onward.push(end, parents[node]);
  }
  return /** @type {Branch[]} */ ([...branches.values()]);
}

/**
 * @param {Scene} scene
 * @returns {Branch}
 */
function stackTree(scene) {
  const root = callersFirst(scene, 0);
  const children = lazily(() => {
    const stacks = [];
    for (let node = 1; node < scene.sums.own.length; node++) {
      if (scene.sums.own[node] || scene.earlier?.own[node]) stacks.push(node, node);
    }
    return calleesFirst(scene, stacks);
  });
  return scene.state.reversed ? { ...root, children } : root;
}

/**
 * The tree that the view asks for. Sizes have negative keys, since they are not functions.
 * @param {Scene} scene
 * @returns {Branch}
 */
export function rootBranch(scene) {
  if (!scene.state.bySize || !scene.choice.isHeap) return stackTree(scene);
  const weights = new Float64Array(65);
  eachRow(scene, (row, weight) => (weights[scene.series.tags[row] / 2] += weight));
  const sizes = [...weights].map((weight, power) => {
    const name = `${formatBytes(power && 2 ** (power - 1) + 1)} to ${formatBytes(2 ** power)}`.replaceAll(".00", "");
    const children = lazily(() => stackTree({ ...scene, sums: sumNodes(scene, power * 2) }).children());
    return { key: -1 - power, name, weight, before: 0, children };
  });
  return { ...callersFirst(scene, 0), children: lazily(() => sizes.filter((size) => size.weight)) };
}

/**
 * Whether a branch changed by more than sampling noise.
 * @param {Scene} scene
 * @param {Branch} branch
 */
export function isRealChange({ data: { comparison } }, { weight, before }) {
  if (!comparison) return false;
  const { bar, scale, variances } = comparison;
  return Math.abs(weight - before) > bar * Math.sqrt(before * scale * variances[0] + weight * variances[1]);
}
