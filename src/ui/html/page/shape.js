// Turns the tree of sites into the tree that a view asks for, by the rules of --mine and
// --collapse-recursion.

/** @import { Data, Sites, Stacks } from "./data.js" */

/**
 * A call tree, each node before its children.
 * @typedef {object} Tree
 * @property {Int32Array} parents
 * @property {Int32Array} keys Each node's function or, in a tree of lines, its site.
 * @property {Int32Array} ends For each node, the node after its last descendant.
 * @property {Uint8Array} isOutermost Whether no node above has the same key.
 * @property {Int32Array} nodeOfStack
 *   For each node of the `Stacks`, the node of this tree that it maps to.
 *
 * @typedef {{mine: boolean, collapse: boolean, byLine: boolean}} Rules
 */

/** The index of the function that stands for a stack whose frames are all hidden. */
const HIDDEN = 2;

/**
 * A tree that grows by looking children up in a table with open addressing, which is several times
 * faster than a Map.
 */
class TreeBuilder {
  /** @param {number} most */
  constructor(most) {
    this.parents = new Int32Array(most);
    this.keys = new Int32Array(most);
    this.count = 1;
    this.slots = new Int32Array(2 ** Math.ceil(Math.log2(most * 2)));
  }

  /**
   * @param {number} parent
   * @param {number} key
   */
  child(parent, key) {
    const { parents, keys, slots } = this;
    const hash = Math.imul(Math.imul(parent, 0x9e3779b1) ^ key, 0x85ebca6b);
    let slot = (hash ^ (hash >>> 15)) & (slots.length - 1);
    for (; slots[slot]; slot = (slot + 1) & (slots.length - 1)) {
      if (parents[slots[slot]] === parent && keys[slots[slot]] === key) return slots[slot];
    }
    parents[this.count] = parent;
    keys[this.count] = key;
    slots[slot] = this.count;
    return this.count++;
  }
}

/**
 * @param {Data} data
 * @param {Sites} sites
 * @param {Stacks} stacks
 * @param {Rules} rules
 * @returns {Tree}
 */
export function shapeTree({ kins, isMine, isMarker }, { functions }, stacks, { mine, collapse, byLine }) {
  const grown = new TreeBuilder(stacks.parents.length + 1);
  const nodeOfStack = new Int32Array(stacks.parents.length);
  const functionAt = (/** @type {number} */ node) => (byLine ? functions[grown.keys[node]] : grown.keys[node]);
  for (let node = 1; node < nodeOfStack.length; node++) {
    const site = stacks.sites[node];
    const own = functions[site];
    let parent = nodeOfStack[stacks.parents[node]];
    if (mine && !isMine[own]) {
      nodeOfStack[node] = parent;
      continue;
    }
    // A function that is called again takes the place of its earlier call, and of all that lies
    // between.
    for (let above = parent; collapse && above && !isMarker[functionAt(above)]; above = grown.parents[above]) {
      if (kins[functionAt(above)] !== kins[own]) continue;
      parent = grown.parents[above];
      break;
    }
    nodeOfStack[node] = grown.child(parent, byLine ? site : own);
  }
  for (let node = 1; mine && !byLine && node < nodeOfStack.length; node++) nodeOfStack[node] ||= grown.child(0, HIDDEN);
  return inPreorder(grown, nodeOfStack, byLine ? functions.length : kins.length);
}

/**
 * @param {TreeBuilder} grown
 * @param {Int32Array} nodeOfStack
 * @param {number} keyCount
 * @returns {Tree}
 */
function inPreorder(grown, nodeOfStack, keyCount) {
  const { count } = grown;
  const sizes = new Int32Array(count).fill(1);
  for (let node = count - 1; node > 0; node--) sizes[grown.parents[node]] += sizes[node];
  const numbers = new Int32Array(count);
  const nextChild = new Int32Array(count).fill(1);
  const parents = new Int32Array(count);
  const keys = new Int32Array(count);
  const ends = new Int32Array(count).fill(count);
  for (let node = 1; node < count; node++) {
    const parent = grown.parents[node];
    const number = nextChild[parent];
    numbers[node] = number;
    nextChild[parent] += sizes[node];
    nextChild[node] = number + 1;
    parents[number] = numbers[parent];
    keys[number] = grown.keys[node];
    ends[number] = number + sizes[node];
  }
  const isOutermost = new Uint8Array(count);
  const openUntil = new Int32Array(keyCount);
  for (let node = 1; node < count; node++) {
    if (node < openUntil[keys[node]]) continue;
    isOutermost[node] = 1;
    openUntil[keys[node]] = ends[node];
  }
  return { parents, keys, ends, isOutermost, nodeOfStack: nodeOfStack.map((node) => numbers[node]) };
}
