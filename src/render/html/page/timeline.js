// Activity over time, in a lane for each thread. Dragging across it picks a range.

/** @import { Scene } from "./sums.js" */
import { byId, element, freshCanvas, inputById, themeValue } from "./dom.js";
import { formatBytes, formatRoundTime, formatShare } from "./format.js";

const MOST_LANES = 200;

/** @typedef {{label: string, note: string, thread: number, values: ArrayLike<number>, height: number, colour: string}} Lane */

/** @type {{key: string, lanes: Lane[]}} */
let drawn = { key: "", lanes: [] };

/**
 * @param {Scene} scene
 * @returns {Lane[]}
 */
function makeLanes({ data, series, choice }) {
  const { times, threads, tags, weight: lengths } = series;
  const { step, steps } = data.time && choice.followsTime ? data.time : { step: Infinity, steps: 1 };
  const [weights, totals] = [series[choice.column], new Float64Array(data.threads.length)];
  weights.forEach((weight, row) => (totals[threads[row]] += weight));
  const busiest = [...totals.keys()].filter((thread) => totals[thread]).sort((a, b) => totals[b] - totals[a]);
  const values = new Map(busiest.slice(0, MOST_LANES).map((thread) => [thread, new Float64Array(steps)]));
  for (let row = 0; row < times.length; row++) {
    const [lane, start] = [values.get(threads[row]), times[row]];
    if (!lane) continue;
    const [first, end] = [Math.floor(start / step), start + lengths[row]];
    if (!(tags[row] & 1)) lane[first] += weights[row];
    else for (let at = first; at * step < end && at < steps; at++) lane[at] += Math.min(end, (at + 1) * step) - Math.max(start, at * step);
  }
  const whole = totals.reduce((sum, total) => sum + total, 0);
  const height = values.size > 3 ? 22 : 40;
  const lanes = [...values].map(([thread, values]) => {
    const label = data.threads[thread].label || choice.label;
    return { label, note: formatShare(totals[thread], whole), thread: data.threads[thread].argument ? thread : -1, values, height, colour: "--activity" };
  });
  if (busiest.length > MOST_LANES) lanes.push({ label: `${busiest.length - MOST_LANES} more threads`, note: "", thread: -1, values: new Float64Array(1), height, colour: "" });
  const live = { label: "Live bytes", note: `peak ${formatBytes(Math.max(...data.liveBytes))}`, thread: -1, values: data.liveBytes, height: 56, colour: "--memory" };
  return data.liveBytes.length ? [live, ...lanes] : lanes;
}

/**
 * A lane's values in `count` columns: the highest of live bytes, and the mean of anything else.
 * @param {Lane} lane
 * @param {number} count
 */
function columnsOf({ values, colour }, count) {
  return Array.from({ length: count }, (_, column) => {
    const from = Math.floor((column * values.length) / count);
    const part = Array.prototype.slice.call(values, from, Math.max(from + 1, Math.floor(((column + 1) * values.length) / count)));
    return colour === "--memory" ? Math.max(...part) : part.reduce((sum, value) => sum + value, 0) / part.length;
  });
}

/** @param {Lane[]} lanes */
function drawLanes(lanes) {
  const { context, width } = freshCanvas("activity", lanes.reduce((sum, lane) => sum + lane.height, 0));
  const count = Math.max(1, Math.floor(width / 5));
  const columns = lanes.map((lane) => columnsOf(lane, count));
  let bottom = 0;
  lanes.forEach((lane, index) => {
    // Threads share a scale, so that their lanes can be compared.
    const most = Math.max(...columns.filter((_, other) => lanes[other].colour === lane.colour).map((values) => Math.max(...values)));
    bottom += lane.height;
    context.fillStyle = themeValue("--line");
    context.fillRect(0, bottom - 1, width, 1);
    context.fillStyle = themeValue(lane.colour);
    columns[index].forEach((value, column) => {
      const [height, left] = [value ? Math.max(1.5, (value / most) * (lane.height - 4)) : 0, Math.round((column * width) / count)];
      context.fillRect(left, bottom - 1 - height, Math.round(((column + 1) * width) / count) - left, height);
    });
  });
}

/** @param {number} length Of the timeline, in nanoseconds. */
function drawAxis(length) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, length / 8)));
  const gap = [1, 2, 5, 10].map((factor) => factor * power).find((gap) => gap >= length / 8) ?? power;
  const ticks = Array.from({ length: Math.ceil((length * 0.95) / gap) }, (_, index) => index * gap);
  byId("axis").style.width = `${byId("plot").clientWidth}px`;
  byId("axis").replaceChildren(...ticks.map((tick) => element("span", { style: `left:${(tick * 100) / length}%` }, formatRoundTime(tick))));
}

/** @param {Lane} lane */
function laneName({ label, note, thread, height }) {
  const box = thread < 0 ? [] : [element("input", { type: "checkbox", value: thread })];
  return element("label", { style: `height:${height}px`, title: label }, ...box, element("span", { class: "label" }, label), element("span", { class: "quiet" }, note));
}

/** @param {Scene} scene */
export function drawTimeline(scene) {
  const { data, state, choice } = scene;
  const time = choice.followsTime ? data.time : null;
  byId("timeline").hidden = Boolean(data.comparison) || (!data.time && data.threads.length < 2);
  const key = [choice.label, byId("plot").clientWidth, document.documentElement.dataset.theme].join();
  if (key !== drawn.key && !byId("timeline").hidden) {
    drawn = { key, lanes: makeLanes(scene) };
    byId("lane-names").replaceChildren(...drawn.lanes.map(laneName));
    drawLanes(drawn.lanes);
    drawAxis(data.time ? data.time.step * data.time.steps : 0);
  }
  for (const box of byId("lane-names").querySelectorAll("input")) box.checked = state.threads.includes(Number(box.value));
  const [from, to] = state.range.length ? state.range : [0, time?.steps ?? 0];
  byId("timeline-hint").textContent = time ? "Drag to pick a range. Tick threads to keep only those." : "This weight is not divided by time.";
  byId("range").hidden = !time;
  byId("selection").hidden = !time || !state.range.length;
  inputById("reset").disabled = !state.range.length && !state.threads.length;
  if (!time) return;
  Object.assign(byId("selection").style, { left: `${(from * 100) / time.steps}%`, width: `${((to - from) * 100) / time.steps}%` });
  [inputById("from").value, inputById("to").value] = [from, to].map((step) => String((step * time.step) / 1e9));
}

/** @param {() => Scene} current */
export function watchTimeline(current) {
  const plot = byId("plot");
  /**
   * @param {number[]} edges In steps, in any order.
   * @param {"step" | "preview"} mode
   */
  const pick = (edges, mode) => {
    const steps = current().data.time?.steps ?? 0;
    const [from, to] = edges.map((edge) => Math.max(0, Math.min(steps, Math.round(edge)))).sort((a, b) => a - b);
    current().update({ range: from < to && to - from < steps ? [from, to] : [] }, mode);
  };
  /** @param {PointerEvent} event */
  const stepAt = ({ clientX }) => ((clientX - plot.getBoundingClientRect().left) / plot.clientWidth) * (current().data.time?.steps ?? 0);
  let anchor = NaN;
  plot.addEventListener("pointerdown", (event) => {
    if (event.button || !current().choice.followsTime) return;
    anchor = stepAt(event);
    plot.setPointerCapture(event.pointerId);
  });
  plot.addEventListener("pointermove", (event) => Number.isNaN(anchor) || pick([anchor, stepAt(event)], "preview"));
  for (const type of /** @type {const} */ (["pointerup", "pointercancel"])) {
    plot.addEventListener(type, (event) => {
      if (!Number.isNaN(anchor)) pick([anchor, stepAt(event)], "step");
      anchor = NaN;
    });
  }
  byId("range").addEventListener("change", () => pick(["from", "to"].map((id) => (Number(inputById(id).value) * 1e9) / (current().data.time?.step ?? 1)), "step"));
  byId("reset").addEventListener("click", () => current().update({ range: [], threads: [] }));
  byId("lane-names").addEventListener("change", () => {
    current().update({ threads: [...byId("lane-names").querySelectorAll("input")].filter((box) => box.checked).map((box) => Number(box.value)) });
  });
}
