// The tree that the flame graph and the call tree show, made only where it is looked at.

/** @import { Scene } from "./scene.js" */
import { formatBytes } from "./format.js";
import { eachRow, sumNodes } from "./sums.js";

/**
 * @typedef {object} Branch
 * @property {number} key The index of its function. A size class has a negative key.
 * @property {string} name
 * @property {number} weight
 * @property {number} before In a comparison, its weight on the earlier side.
 * @property {() => Branch[]} children Heaviest first.
 * @property {() => boolean} leadsToMatch Whether the search matches a function below this branch.
 */

/**
 * @param {() => Branch[]} make
 * @returns {() => Branch[]} A
 *   function that makes the branches on its first call, and returns them heaviest first.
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
  const { data, tree: { keys, ends }, sums, earlier, matches } = scene;
  const children = lazily(() => {
    const found = [];
    for (let child = node + 1; child < ends[node]; child = ends[child]) {
      if (sums.total[child] || earlier?.total[child]) found.push(callersFirst(scene, child));
    }
    return found;
  });
  const leadsToMatch = () => {
    for (let below = node + 1; matches && below < ends[node]; below++) if (matches[keys[below]] && sums.total[below]) return true;
    return false;
  };
  return { key: keys[node], name: data.names[keys[node]], weight: sums.total[node], before: earlier?.total[node] ?? 0, children, leadsToMatch };
}

/**
 * Stacks, merged by the function that each has reached on its way from the innermost outwards.
 * @param {Scene} scene
 * @param {number[]} stacks Pairs: the node at which a stack ends, and the node that it has reached.
 */
function calleesFirst(scene, stacks) {
  const { data, tree: { keys, parents }, sums, earlier } = scene;
  /** @type {Map<number, Branch & {onward: number[]}>} */
  const branches = new Map();
  for (let at = 0; at < stacks.length; at += 2) {
    const end = stacks[at];
    const node = stacks[at + 1];
    let branch = branches.get(keys[node]);
    if (!branch) {
      const onward = /** @type {number[]} */ ([]);
      const children = lazily(() => calleesFirst(scene, onward));
      branch = { key: keys[node], name: data.names[keys[node]], weight: 0, before: 0, onward, children, leadsToMatch: () => hasMatchOutwards(scene, onward) };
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
 * @param {number[]} stacks Pairs: the node at which a stack ends, and the node that it has reached.
 */
function hasMatchOutwards({ tree: { keys, parents }, matches }, stacks) {
  for (let at = 1; matches && at < stacks.length; at += 2) {
    for (let node = stacks[at]; node > 0; node = parents[node]) if (matches[keys[node]]) return true;
  }
  return false;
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
 * The tree that the view asks for.
 * @param {Scene} scene
 * @returns {Branch}
 */
export function rootBranch(scene) {
  if (!scene.state.bySize || !scene.series.isHeap || scene.earlier) return stackTree(scene);
  const weights = new Float64Array(65);
  eachRow(scene, (row, weight) => (weights[scene.rows.tags[row]] += weight));
  const sizes = [...weights].map((weight, power) => {
    const name = `${formatBytes(power && 2 ** (power - 1) + 1)} to ${formatBytes(2 ** power)}`.replaceAll(".00", "");
    /** @type {Branch | undefined} */
    let made;
    const below = () => (made ??= stackTree({ ...scene, sums: sumNodes(scene, scene.tree, power) }));
    return { key: -1 - power, name, weight, before: 0, children: () => below().children(), leadsToMatch: () => below().leadsToMatch() };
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
