// Turns the page's state into a scene: the series, tree and sums that every panel draws from.

/** @import { Data, Rows, Series, Sites, Spans } from "./data.js" */
/** @import { Tree } from "./shape.js" */
/** @import { State } from "./state.js" */
/** @import { Sums } from "./sums.js" */
import { readRows, readSites, readSpans, readStacks } from "./data.js";
import { shapeTree } from "./shape.js";
import { sumKeys, sumNodes } from "./sums.js";

/**
 * @typedef {object} Selection
 * @property {Data} data
 * @property {Rows} rows
 * @property {{from: number, to: number} | null} range
 *   In nanoseconds, rounded to steps. Null for all the time, and where a range does not apply.
 * @property {Uint8Array | null} isPicked
 *   Whether each thread is picked. Null for all threads, and where threads do not apply.
 *
 * @typedef {object} Shown
 * @property {Store} store
 * @property {Series} series
 * @property {State} state
 * @property {boolean} followsTime Whether a range makes a difference to the view.
 * @property {boolean} followsThreads
 * @property {Tree} tree
 * @property {Sums} sums
 * @property {Sums | null} earlier In a comparison, the side that `sums` is compared with.
 * @property {number} picked The function whose details are shown, or 0.
 * @property {Uint8Array | null} matches Whether the search finds each function.
 * @property {(change: Partial<State>, mode?: "step" | "replace" | "preview") => void} update
 *
 * @typedef {Selection & Shown} Scene
 */

/** The page's data, with each part unpacked when it is first needed. */
export class Store {
  /** @param {Data} data */
  constructor(data) {
    this.data = data;
    /** @type {Sites} */
    this.sites = readSites(data);
    /** @type {Map<string, unknown>} */
    this.known = new Map();
  }

  /**
   * @template T
   * @param {string} key
   * @param {() => T} make
   * @returns {T}
   */
  once(key, make) {
    if (!this.known.has(key)) this.known.set(key, make());
    return /** @type {T} */ (this.known.get(key));
  }

  /** @param {Series} series */
  rows(series) {
    return this.once(`rows ${this.data.series.indexOf(series)}`, () => readRows(this.data, series));
  }

  /**
   * @param {Series} series
   * @param {State} state
   * @param {boolean} byLine
   */
  tree({ tree }, { mine, collapse }, byLine) {
    const stacks = this.once(`stacks ${tree}`, () => readStacks(this.data, tree));
    return this.once(`tree ${[tree, mine, collapse, byLine]}`, () => shapeTree(this.data, this.sites, stacks, { mine, collapse, byLine }));
  }

  /** @returns {Spans} */
  spans() {
    return this.once("spans", () => readSpans(this.data, this.data.spans?.columns ?? {}));
  }

  /** The views that have something to show. */
  views() {
    const hasLines = this.data.files.length > 1;
    return ["flame", "tree", "table", ...(hasLines ? ["source"] : []), ...(this.data.spans ? ["latency"] : [])];
  }
}

/**
 * @param {Data} data
 * @param {string} search A substring, or a regular expression between slashes.
 */
function findNames({ names }, search) {
  let test = (/** @type {string} */ name) => name.includes(search);
  try {
    const pattern = /^\/.+\/$/.test(search) && new RegExp(search.slice(1, -1));
    if (pattern) test = (name) => pattern.test(name);
  } catch {
    // An expression that is still being typed is searched for as text.
  }
  return search ? Uint8Array.from(names, (name, key) => Number(key > 0 && test(name))) : null;
}

/**
 * Rounds a range in seconds to steps, and returns it in nanoseconds. Null if it is empty or covers
 * everything.
 * @param {Data} data
 * @param {string[]} seconds
 */
export function rangeOf({ time }, seconds) {
  if (!time || seconds.length !== 2) return null;
  const stepAt = (/** @type {number} */ at) => (at >= time.length ? time.steps : Math.max(0, Math.round(at / time.step)));
  const [from, to] = seconds.map((text) => stepAt(Math.round(Number(text) * 1e9)));
  return from < to && to - from < time.steps ? { from: from * time.step, to: to * time.step } : null;
}

/**
 * The function with the most self weight among those that have lines.
 * @param {Store} store
 * @param {Tree} tree
 * @param {Sums} sums
 */
function hottestWithLines({ data, sites }, tree, sums) {
  const { own } = sumKeys(tree, sums, data.names.length);
  return sites.functions.reduce((best, key, site) => (sites.lines[site] && own[key] > own[best] ? key : best), 0);
}

/**
 * Makes the scene for a state. The URL is anyone's to edit, so what does not fit this recording is
 * dropped.
 * @param {Store} store
 * @param {State} wanted
 * @param {Scene["update"]} update
 * @returns {Scene}
 */
export function sceneFor(store, wanted, update) {
  const { data } = store;
  const label = data.series.some((series) => series.label === wanted.weight) ? wanted.weight : data.series[0].label;
  const alike = data.series.filter((series) => series.label === label);
  const series = alike.find((series) => series.hasWakers === wanted.wakers) ?? alike[0];
  const range = rangeOf(data, wanted.range);
  const state = {
    ...wanted,
    range: range ? [range.from, range.to].map((at) => String(at / 1e9)) : [],
    threads: wanted.threads.filter((id) => data.threads.some((thread) => thread.argument === id)),
    view: store.views().includes(wanted.view) ? wanted.view : "flame",
    mine: wanted.mine && data.about.mayHide && !data.comparison,
    collapse: wanted.collapse && data.about.mayCollapse && !data.comparison,
  };
  const isLatency = state.view === "latency";
  const followsTime = isLatency ? Boolean(data.spans?.canBeNarrowed) : series.followsTime;
  const followsThreads = isLatency ? Boolean(data.spans?.canBeNarrowed) : series.followsThreads;
  const isPicked = Uint8Array.from(data.threads, ({ argument }) => Number(state.threads.includes(argument)));
  const selection = { data, rows: store.rows(series), range: followsTime ? range : null, isPicked: followsThreads && state.threads.length ? isPicked : null };
  const ofSeries = { ...selection, range: series.followsTime ? range : null, isPicked: series.followsThreads ? selection.isPicked : null };
  const tree = store.tree(series, state, false);
  const sums = sumNodes(ofSeries, tree, data.comparison ? 1 : -1);
  const earlier = data.comparison && sumNodes(ofSeries, tree, 0, data.comparison.scale);
  const picked = Math.max(0, data.names.lastIndexOf(state.picked)) || (state.view === "source" ? hottestWithLines(store, tree, sums) : 0);
  return { ...selection, store, series, state, followsTime, followsThreads, tree, sums, earlier, picked, matches: findNames(data, state.search), update };
}
