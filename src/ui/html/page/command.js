// Puts together the `trace` command that prints the figures of the current view.

/** @import { Scene } from "./scene.js" */

/** @param {string} word */
function shellWord(word) {
  return /^[\w+=.,/:%@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/**
 * @param {string} flag
 * @param {string} value
 */
function withValue(flag, value) {
  return `${flag}${value.startsWith("-") ? "=" : " "}${shellWord(value)}`;
}

/** @param {Scene} scene */
function sliceWords({ data: { time, about }, range }) {
  if (!range || !time) return about.sliceWords;
  const spelt = (/** @type {number} */ offset) => {
    const nanoseconds = BigInt(offset) + BigInt(about.startsAtZero ? 0 : time.start);
    const fraction = `.${String(nanoseconds % 1_000_000_000n).padStart(9, "0")}`.replace(/\.?0*$/, "");
    return `${about.startsAtZero ? "+" : ""}${nanoseconds / 1_000_000_000n}${fraction}s`;
  };
  // The last step may reach past the end, beyond which the recording may have more.
  const until = range.to < time.length || !about.startsAtZero ? ["--until", spelt(Math.min(range.to, time.length))] : [];
  return ["--since", spelt(range.from), ...until];
}

/**
 * The command's name, and the flags that belong to the view.
 * @param {Scene} scene
 * @returns {[string, ...string[]]}
 */
function viewWords({ data, state: { view, reversed, bySize, sort }, series, picked }) {
  const callersFirst = reversed ? [] : ["--caller-oriented"];
  const name = data.names[picked];
  if (data.comparison) {
    const order = sort === "total" ? ["--sort total"] : [];
    return ["diff", ...({ flame: ["-o diff.svg"], tree: ["--tree", ...callersFirst] }[view] ?? order)];
  }
  if (view === "source") return ["annotate", ...(picked ? [withValue("--function", name)] : []), ...data.about.sourceWords];
  if (view === "table") return ["top", ...(picked ? [withValue("--callers", name)] : sort === "total" ? ["--sort total"] : [])];
  if (series.isHeap && bySize) return ["memory", ...callersFirst, "--group-by=size,backtrace"];
  return view === "tree" ? ["prof", ...callersFirst] : ["flame", "-o flame.svg", ...(reversed ? ["--reverse"] : [])];
}

/** @param {Scene} scene */
export function commandFor(scene) {
  const { data: { about, threads }, state, series, isPicked } = scene;
  const picks = isPicked ? threads.filter((_, thread) => isPicked[thread]).map(({ argument }) => `--thread ${argument}`) : about.threadWords;
  const selection = [...sliceWords(scene), ...picks];
  if (state.view === "latency") return ["trace summary --timed", ...about.summaryWords, ...selection].join(" ");
  const [name, ...flags] = viewWords(scene);
  const rules = [...(state.mine ? ["--mine"] : []), ...(state.collapse ? ["--collapse-recursion"] : [])];
  return ["trace", name, ...series.words, ...flags, ...rules, ...selection].join(" ");
}
