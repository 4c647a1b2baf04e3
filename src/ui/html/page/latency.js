// How long calls and waits took: percentiles for each kind, and a histogram and the slowest of the
// one that is picked.

/** @import { Scene } from "./scene.js" */
import { button, byId, element } from "./dom.js";
import { formatRoundTime, formatTime } from "./format.js";

const SLOWEST_SHOWN = 20;
/** @type {[string, number][]} The name of each percentile, and its rank in thousandths. */
const PERCENTILES = [["Min", 0], ["50%", 500], ["90%", 900], ["99%", 990], ["99.9%", 999], ["Max", 1000]];

/** @param {Float64Array} lengths Durations, in rising order. */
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

/**
 * The calls and waits in the range and the threads picked, by name. One that crosses an edge is cut
 * there.
 * @param {Scene} scene
 */
function pickedSpans({ data, store, range, isPicked }) {
  const { times, threads, names, lengths } = store.spans();
  const { from, to } = range ?? { from: 0, to: Infinity };
  const kinds = (data.spans?.names ?? []).map((name) => ({ name, spans: /** @type {{index: number, length: number}[]} */ ([]) }));
  for (let index = 0; index < times.length && times[index] < to; index++) {
    const length = Math.min(times[index] + lengths[index], to) - Math.max(times[index], from);
    if ((length > 0 || times[index] >= from) && (!isPicked || isPicked[threads[index]])) kinds[names[index]].spans.push({ index, length });
  }
  const measured = kinds.filter(({ spans }) => spans.length).map(({ name, spans }) => {
    const sorted = Float64Array.from(spans, (span) => span.length).sort();
    return { name, spans, sorted, total: sorted.reduce((sum, length) => sum + length, 0) };
  });
  return measured.sort((a, b) => b.total - a.total);
}

/**
 * @param {string} id
 * @param {string[]} headings
 * @param {HTMLElement[]} rows
 */
function headedTable(id, headings, rows) {
  const head = element("thead", {}, element("tr", {}, ...headings.map((text) => element("th", {}, text))));
  return element("table", { id }, head, element("tbody", {}, ...rows));
}

/**
 * @param {Scene} scene
 * @param {{index: number, length: number}[]} spans
 * @param {Float64Array} sorted The durations of the spans, in rising order.
 */
function slowest({ data, store, update }, spans, sorted) {
  const { times, threads, lengths } = store.spans();
  const step = data.time?.step ?? 1;
  const least = sorted[Math.max(0, sorted.length - SLOWEST_SHOWN)];
  const shown = spans.filter((span) => span.length >= least).sort((a, b) => b.length - a.length).slice(0, SLOWEST_SHOWN);
  const rows = shown.map(({ index, length }) => {
    const { label, argument } = data.threads[threads[index]];
    const first = Math.floor(times[index] / step);
    const range = [first, Math.max(first + 1, Math.ceil((times[index] + lengths[index]) / step))].map((at) => String((at * step) / 1e9));
    const pick = button(label || "Its time", () => update({ range, threads: argument ? [argument] : [], view: "flame" }), { class: "name", title: "Pick its time and its thread" });
    return element("tr", { "data-length": length }, element("td", {}, formatTime(length)), element("td", {}, `${(times[index] / 1e9).toFixed(6)} s`), element("td", {}, pick));
  });
  return headedTable("slowest", ["Length", "Start", "Thread"], rows);
}

/** @param {Scene} scene */
export function drawLatency(scene) {
  const { data, state, update } = scene;
  const kinds = pickedSpans(scene);
  const picked = kinds.find((kind) => kind.name === state.span) ?? kinds[0];
  if (!picked) return byId("latency").replaceChildren(element("p", { class: "quiet" }, "No call or wait is in this range and these threads."));
  const rows = kinds.map(({ name, sorted, total }, index) => {
    const times = [...PERCENTILES.map(([, place]) => sorted[Math.ceil(((sorted.length - 1) * place) / 1000)]), total];
    const cells = times.map((time) => element("td", { "data-value": time }, formatTime(time)));
    const count = element("td", { "data-value": sorted.length }, sorted.length.toLocaleString("en"));
    const pick = button(name, () => update({ span: name }), { class: "name", "data-focus": `span-${index}` });
    return element("tr", { "aria-current": String(name === picked.name) }, count, ...cells, element("td", {}, pick));
  });
  const scope = `Every call and wait counts here, whatever the weight${data.about.picksStacks ? ", --focus and --ignore" : ""}, and with a stack or without.`;
  byId("latency").replaceChildren(
    element("p", { class: "quiet" }, scope),
    headedTable("percentiles", ["Count", ...PERCENTILES.map(([name]) => name), "Total", "Call or wait"], rows),
    element("h3", {}, `Durations: ${picked.name}`),
    histogram(picked.sorted),
    element("h3", {}, `The slowest: ${picked.name}`),
    slowest(scene, picked.spans, picked.sorted),
  );
}
