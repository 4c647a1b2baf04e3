// Numbers as text, rounded as the command line rounds them.

/** @import { Series } from "./data.js" */
/** @import { Scene } from "./scene.js" */

/**
 * @param {number} value
 * @param {[number, string][]} steps
 */
function scaled(value, steps) {
  const step = steps.find(([size]) => value >= size);
  return step && `${(value / step[0]).toFixed(2)} ${step[1]}`;
}

/** @param {number} nanoseconds */
export function formatTime(nanoseconds) {
  const [seconds, minutes] = [Math.round(nanoseconds / 1e9), Math.round(nanoseconds / 60e9)];
  if (seconds >= 3600) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  if (nanoseconds >= 60e9) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return scaled(nanoseconds, [[1e9, "s"], [1e6, "ms"], [1e3, "us"], [1, "ns"]]) ?? "0";
}

/** @param {number} nanoseconds A round number, which needs no decimals. */
export function formatRoundTime(nanoseconds) {
  const [size, name] = /** @type {const} */ ([[1e9, "s"], [1e6, "ms"], [1e3, "us"]]).find(([size]) => nanoseconds >= size) ?? [1, "ns"];
  return nanoseconds ? `${Number((nanoseconds / size).toPrecision(6))} ${name}` : "0";
}

/** @param {number} count */
export function formatBytes(count) {
  return scaled(count, [[2 ** 40, "TiB"], [2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"]]) ?? `${Math.round(count)} B`;
}

/**
 * @param {number} weight
 * @param {Series} series
 */
export function formatWeight(weight, { unit, decimals }) {
  if (unit === "nanoseconds" && !decimals) return formatTime(weight);
  if (unit === "bytes" && !decimals) return formatBytes(weight);
  return (weight / 10 ** decimals).toLocaleString("en", { maximumFractionDigits: decimals });
}

/**
 * Like `formatWeight`, but never a bare number.
 * @param {number} weight
 * @param {Series} series
 */
export function formatAmount(weight, series) {
  const text = formatWeight(weight, series);
  return text.includes(" ") ? text : `${text} ${series.unit}`;
}

/**
 * A weight or, where both sides were scaled to one total, a share: a scaled weight was never
 * measured.
 * @param {number} weight
 * @param {Scene} scene
 */
export function formatFigure(weight, { data, series, sums }) {
  return data.comparison?.isNormalized ? formatShare(weight, sums.total[0]) : formatWeight(weight, series);
}

/**
 * @param {number} change
 * @param {boolean} isReal Whether it is more than sampling noise.
 * @param {Scene} scene
 */
export function formatChange(change, isReal, scene) {
  const text = `${["-", "", "+"][Math.sign(change) + 1]}${formatFigure(Math.abs(change), scene).replace("%", " points")}`;
  if (!isReal || !change) return { text: change ? `~${text}` : text, tint: "quiet" };
  return { text, tint: change > 0 ? "grew" : "shrank" };
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function formatShare(part, whole) {
  return `${(whole ? (part * 100) / whole : 0).toFixed(2)}%`;
}

/**
 * A name in at most `room` letters. Template arguments and parameters go first, and then the outer
 * namespaces.
 * @param {string} name
 * @param {number} room
 */
export function fitName(name, room) {
  if (name.length <= room) return name;
  let [short, depth] = ["", 0];
  for (let at = 0; at < name.length; at++) {
    const opens = "<(".includes(name[at]) && (depth > 0 || (/\w/.test(name[at - 1] ?? "") && !short.endsWith("operator")));
    if (opens) depth++;
    else if (depth === 0) short += name[at];
    else if (">)".includes(name[at]) && name[at - 1] !== "-") depth--;
  }
  if (short.length <= room) return short;
  const last = short.slice(short.lastIndexOf("::") + 1).replace(/^:/, "");
  return last.length >= room ? `${last.slice(0, room - 1)}…` : `…${short.slice(1 - room)}`;
}
