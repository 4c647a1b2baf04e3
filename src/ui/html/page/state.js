// The state of the page, which is kept in the URL's fragment. It uses names and times, not indexes,
// so that a link still works in a regenerated report.

/**
 * @typedef {object} State
 * @property {string} weight The label of a series.
 * @property {string[]} range Empty, or from and to in seconds since the timeline's start.
 * @property {string[]} threads The ids of the picked threads. Empty for all.
 * @property {string} view
 * @property {boolean} reversed Whether callees come first.
 * @property {boolean} bySize
 * @property {boolean} mine
 * @property {boolean} collapse Whether recursion is collapsed.
 * @property {boolean} wakers
 * @property {string} search
 * @property {string[]} zoom The tokens of the names from the root to the widest frame.
 * @property {string} sort
 * @property {string} picked The function, if any, whose details are shown.
 * @property {string} span The kind of call or wait whose histogram is shown.
 */

/** @type {State} What a page opens on. */
export const DEFAULTS = {
  weight: "",
  range: [],
  threads: [],
  view: "flame",
  reversed: false,
  bySize: false,
  mine: false,
  collapse: false,
  wakers: false,
  search: "",
  zoom: [],
  sort: "self",
  picked: "",
  span: "",
};

/** @param {string} name A function's name, to be shortened to a token, since a path of whole names would make a very long URL. */
export function tokenOf(name) {
  let hash = 0x811c9dc5;
  for (let at = 0; at < name.length; at++) hash = Math.imul(hash ^ name.charCodeAt(at), 0x01000193);
  return (hash >>> 0).toString(36);
}

/** @returns {State} */
export function readState() {
  const given = new URLSearchParams(location.hash.slice(1));
  const entries = Object.entries(DEFAULTS).map(([name, fallback]) => {
    const text = given.get(name);
    if (text === null) return [name, fallback];
    if (Array.isArray(fallback)) return [name, text.split("_").filter(Boolean)];
    return [name, typeof fallback === "boolean" ? text === "true" : text];
  });
  return Object.fromEntries(entries);
}

/**
 * @param {State} state
 * @param {boolean} isStep Whether Back should return to the view before.
 */
export function storeState(state, isStep) {
  const names = /** @type {(keyof State)[]} */ (Object.keys(DEFAULTS));
  const changed = names.filter((name) => String(state[name]) !== String(DEFAULTS[name]));
  const fragment = `#${new URLSearchParams(changed.map((name) => [name, [state[name]].flat().join("_")]))}`;
  if (fragment !== (location.hash || "#")) history[isStep ? "pushState" : "replaceState"](null, "", fragment);
}
