// The current view. It lives in the URL's fragment, and can be spelt as a command.

/** @import { Choice, Data } from "./data.js" */

/**
 * @typedef {object} State
 * @property {string} weight The label of a choice.
 * @property {number[]} range Empty, or the first step of the timeline and the one after the last.
 * @property {number[]} threads Empty for all.
 * @property {string} view
 * @property {boolean} reversed Callees come first.
 * @property {boolean} bySize
 * @property {string} search
 * @property {number[]} zoom The keys from the root to the widest frame.
 * @property {string} sort
 * @property {number[]} picked The function or span, if any, whose details are shown.
 */

/** @type {State} */
const DEFAULTS = { weight: "", range: [], threads: [], view: "flame", reversed: false, bySize: false, search: "", zoom: [], sort: "self", picked: [] };

/** @returns {State} */
export function readState() {
  const given = new URLSearchParams(location.hash.slice(1));
  const entries = Object.entries(DEFAULTS).map(([name, fallback]) => {
    const text = given.get(name);
    if (text === null) return [name, fallback];
    if (Array.isArray(fallback)) return [name, text.split(".").map(Number).filter(Number.isInteger)];
    return [name, typeof fallback === "boolean" ? text === "true" : text];
  });
  return Object.fromEntries(entries);
}

/**
 * @param {State} state
 * @param {boolean} isStep Whether Back should return to the view before.
 */
export function storeState(state, isStep) {
  const keys = /** @type {(keyof State)[]} */ (Object.keys(DEFAULTS)).filter((name) => String(state[name]) !== String(DEFAULTS[name]));
  const fragment = `#${new URLSearchParams(keys.map((name) => [name, [state[name]].flat().join(".")]))}`;
  if (fragment !== (location.hash || "#")) history[isStep ? "pushState" : "replaceState"](null, "", fragment);
}

/** @param {string} word */
function shellWord(word) {
  return /^[\w+=.,/:%@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/**
 * @param {Data} data
 * @param {number} step
 */
function timeArgument({ time, about }, step) {
  const nanoseconds = BigInt(step) * BigInt(time?.step ?? 0) + BigInt(about.startsAtZero ? 0 : (time?.start ?? 0));
  const fraction = `.${String(nanoseconds % 1_000_000_000n).padStart(9, "0")}`.replace(/\.?0*$/, "");
  return `${about.startsAtZero ? "+" : ""}${nanoseconds / 1_000_000_000n}${fraction}s`;
}

/**
 * The command's name, and the flags that belong to the view.
 * @param {Data} data
 * @param {State} state
 * @param {Choice} choice
 */
function viewWords(data, { view, reversed, bySize, sort, picked }, choice) {
  const callersFirst = reversed ? [] : ["--caller-oriented"];
  if (data.comparison) return ["diff", ...({ flame: ["-o", "diff.svg"], tree: ["--tree", ...callersFirst] }[view] ?? [])];
  if (view === "latency") return ["summary", "--timed"];
  if (view === "table") return ["top", ...(sort === "total" ? ["--sort", "total"] : []), ...(picked.length ? ["--callers", data.names[picked[0]]] : [])];
  if (choice.isHeap && bySize) return ["memory", "--group-by", "size,backtrace", ...callersFirst];
  return view === "tree" ? [choice.isHeap ? "memory" : "prof", ...callersFirst] : ["flame", "-o", "flame.svg", ...(reversed ? ["--reverse"] : [])];
}

/**
 * The command that gives the same figures.
 * @param {Data} data
 * @param {State} state
 * @param {Choice} choice
 */
export function commandFor(data, state, choice) {
  const { about, time, threads } = data;
  const [name, ...flags] = viewWords(data, state, choice).map(shellWord);
  const weight = state.view === "latency" ? [] : ["--weight", choice.weight, ...(choice.event ? ["-t", choice.event] : [])];
  const [from = 0, to = 0] = state.range;
  const until = to < (time?.steps ?? 0) || !about.startsAtZero ? ["--until", timeArgument(data, to)] : [];
  const slice = state.range.length && choice.followsTime ? ["--since", timeArgument(data, from), ...until] : about.sliceArguments;
  const picks = state.threads.length ? state.threads.flatMap((thread) => ["--thread", shellWord(threads[thread].argument)]) : about.threadArguments;
  return ["trace", name, ...about.arguments, ...flags, ...weight.map(shellWord), ...slice, ...picks].join(" ");
}
