// How long calls and waits took: percentiles for each kind, and a histogram for the one that is picked.

/** @import { Scene } from "./sums.js" */
import { button, byId, element } from "./dom.js";
import { formatRoundTime, formatTime } from "./format.js";
import { eachRow } from "./sums.js";

/** @type {[string, number][]} Each with its place, in thousandths. */
const PERCENTILES = [["Min", 0], ["50%", 500], ["90%", 900], ["99%", 990], ["99.9%", 999], ["Max", 1000]];

/** @param {Float64Array} lengths Sorted. */
function histogram(lengths) {
  const edges = Array.from({ length: 48 }, (_, index) => [1, 2, 5][index % 3] * 10 ** Math.floor(index / 3));
  const counts = edges.map(() => 0);
  let bucket = 0;
  for (const length of lengths) {
    while (length >= edges[bucket] && bucket < edges.length - 1) bucket++;
    counts[bucket]++;
  }
  const [first, most] = [counts.findIndex(Boolean), Math.max(...counts)];
  const columns = counts.slice(first, bucket + 1).map((count, index) => {
    const column = element("div", { class: "column", style: `height:${count && Math.max(2, (count / most) * 150)}px` });
    return element("div", {}, count ? count.toLocaleString("en") : "", column, element("div", { class: "quiet" }, `< ${formatRoundTime(edges[first + index])}`));
  });
  return element("div", { class: "histogram" }, ...columns);
}

/** @param {Scene} scene */
export function drawLatency(scene) {
  const { data, series, state, update } = scene;
  const byName = data.spanNames.map(() => /** @type {number[]} */ ([]));
  eachRow(scene, (row, length) => series.tags[row] & 1 && byName[series.tags[row] >> 1].push(length));
  const spans = byName.map((lengths, key) => ({ key, lengths: Float64Array.from(lengths).sort(), total: lengths.reduce((sum, length) => sum + length, 0) }));
  const shown = spans.filter((span) => span.lengths.length).sort((a, b) => b.total - a.total);
  const picked = shown.find((span) => span.key === state.picked[0]) ?? shown[0];
  if (!picked) return byId("latency").replaceChildren();
  const rows = shown.map(({ key, lengths, total }) => {
    const times = [...PERCENTILES.map(([, place]) => lengths[Math.ceil(((lengths.length - 1) * place) / 1000)]), total];
    const cells = times.map((time) => element("td", { "data-value": time }, formatTime(time)));
    const name = button(data.spanNames[key], () => update({ picked: [key] }), { class: "name", "data-focus": `span-${key}` });
    return element("tr", { "aria-current": String(key === picked.key) }, element("td", {}, lengths.length.toLocaleString("en")), ...cells, element("td", {}, name));
  });
  const headings = ["Count", ...PERCENTILES.map(([name]) => name), "Total", "Call or wait"].map((text) => element("th", {}, text));
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...rows));
  byId("latency").replaceChildren(element("h3", {}, `Durations: ${data.spanNames[picked.key]}`), histogram(picked.lengths), element("h3", {}, "Percentiles"), table);
}
