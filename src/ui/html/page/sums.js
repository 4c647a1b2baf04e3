// Sums the rows that the view picks, by node and by function.

/** @import { Scene, Selection } from "./scene.js" */
/** @import { Tree } from "./shape.js" */

/** @typedef {{own: Float64Array, total: Float64Array}} Sums The self and total weight of each node, or of each key. */

/**
 * Calls `visit` with each row in the range and the threads picked, and the part of its weight that
 * is in the range.
 * @param {Selection} selection
 * @param {(row: number, weight: number) => void} visit
 */
export function eachRow({ data, rows: { times, threads, lives, isSpan, weights, countsEarlier }, range, isPicked }, visit) {
  const { from, to } = range ?? { from: 0, to: Infinity };
  const step = data.time?.step ?? 0;
  for (let row = 0; row < times.length && times[row] < to; row++) {
    const start = times[row];
    const part = isSpan[row] ? Math.min(start + weights[row], to) - Math.max(start, from) : weights[row];
    const isInRange = isSpan[row] ? part > 0 : start >= from || countsEarlier;
    const isFreed = lives[row] > 0 && start + lives[row] * step < to;
    if (isInRange && !isFreed && (!isPicked || isPicked[threads[row]])) visit(row, part);
  }
}

/**
 * @param {Selection} selection
 * @param {Tree} tree
 * @param {number} tag Only rows with this tag count, unless it is negative.
 * @param {number} scale
 * @returns {Sums}
 */
export function sumNodes(selection, { parents, nodeOfStack }, tag = -1, scale = 1) {
  const { nodes, tags } = selection.rows;
  const own = new Float64Array(parents.length);
  eachRow(selection, (row, weight) => {
    if (tag < 0 || tags[row] === tag) own[nodeOfStack[nodes[row]]] += weight * scale;
  });
  const total = own.slice();
  for (let node = parents.length - 1; node > 0; node--) total[parents[node]] += total[node];
  return { own, total };
}

/**
 * Adds up the sums of nodes by key, which is a function or a site. A key that recurs counts once in
 * each stack.
 * @param {Tree} tree
 * @param {Sums} sums
 * @param {number} keyCount
 * @returns {Sums}
 */
export function sumKeys({ keys, isOutermost }, sums, keyCount) {
  const own = new Float64Array(keyCount);
  const total = new Float64Array(keyCount);
  for (let node = 1; node < keys.length; node++) {
    own[keys[node]] += sums.own[node];
    if (isOutermost[node]) total[keys[node]] += sums.total[node];
  }
  return { own, total };
}

/**
 * The weight of the stacks that have a function which the search finds.
 * @param {Scene} scene
 */
export function matchedWeight({ tree: { keys, ends }, matches }, /** @type {Sums} */ sums) {
  let weight = 0;
  for (let node = 1; matches && node < keys.length; node = matches[keys[node]] ? ends[node] : node + 1) {
    if (matches[keys[node]]) weight += sums.total[node];
  }
  return weight;
}

/**
 * The direct callers or callees of a function, heaviest first, each counted once in a stack. The
 * key 0 is the root as a
 * caller, and the function's own weight as a callee.
 * @param {Scene} scene
 * @param {number} wanted
 * @param {"callers" | "callees"} side
 */
export function neighbours({ tree: { keys, parents, ends }, sums }, wanted, side) {
  /** @type {Map<number, {weight: number, countedUntil: number}>} */
  const found = new Map();
  /** @type {(key: number, node: number, weight: number, until: number) => void} */
  const count = (key, node, weight, until) => {
    const known = found.get(key) ?? { weight: 0, countedUntil: 0 };
    if (weight && node >= known.countedUntil) found.set(key, { weight: known.weight + weight, countedUntil: until });
  };
  for (let node = 1; node < keys.length; node++) {
    const caller = keys[parents[node]];
    if (side === "callers") {
      if (keys[node] === wanted) count(caller, node, sums.total[node], ends[node]);
      continue;
    }
    if (caller === wanted) count(keys[node], node, sums.total[node], ends[node]);
    if (keys[node] === wanted) count(0, node, sums.own[node], 0);
  }
  return [...found].map(([key, { weight }]) => ({ key, weight })).sort((a, b) => b.weight - a.weight);
}
