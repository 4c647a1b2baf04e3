// Activity over time, in a lane for each thread. Dragging across it picks a range.

/** @import { Scene } from "./scene.js" */
import { accumulate } from "./data.js";
import { byId, element, freshCanvas, inputById, themeValue } from "./dom.js";
import { formatBytes, formatRoundTime, formatShare } from "./format.js";
import { rangeOf } from "./scene.js";
import { eachRow } from "./sums.js";

/**
 * Threads beyond FEW_LANES share a lane, until the user asks for all. Beyond MAX_LANES, the canvas
 * would be too tall.
 */
const FEW_LANES = 7;
const MAX_LANES = 700;

/** @typedef {{label: string, threads: number[], values: ArrayLike<number>, height: number, colour: string}} Lane */

/** @type {{key: string, lanes: Lane[], threadCount: number}} */
let drawn = { key: "", lanes: [], threadCount: 0 };
let showsAllLanes = false;

/**
 * The weight of each thread in the range.
 * @param {Scene} scene
 * @param {Scene["range"]} range
 */
function threadWeights(scene, range) {
  const weights = new Float64Array(scene.data.threads.length);
  eachRow({ ...scene, range: scene.series.followsTime ? range : null, isPicked: null }, (row, weight) => (weights[scene.rows.threads[row]] += weight));
  return weights;
}

/**
 * The threads of each lane, busiest first. A thread that is ticked always has a lane of its own.
 * @param {Scene} scene
 */
function groupThreads(scene) {
  const { data, state, rows } = scene;
  const totals = threadWeights(scene, null);
  const isTicked = (/** @type {number} */ thread) => state.threads.includes(data.threads[thread].argument);
  const present = new Set(state.view === "latency" ? scene.store.spans().threads : rows.threads);
  const busiest = [...totals.keys()].filter((thread) => present.has(thread) || isTicked(thread)).sort((a, b) => totals[b] - totals[a]);
  const most = showsAllLanes ? MAX_LANES : FEW_LANES + Number(busiest.length === FEW_LANES + 1);
  const others = busiest.slice(most).filter((thread) => !isTicked(thread));
  const alone = busiest.filter((thread, rank) => rank < most || isTicked(thread)).map((thread) => [thread]);
  return others.length ? [...alone, others] : alone;
}

/**
 * @param {Scene} scene
 * @returns {Lane[]}
 */
function makeLanes(scene) {
  const { data, series, rows: { times, threads, lives, isSpan, weights } } = scene;
  const { step, steps } = data.time && series.followsTime ? data.time : { step: Infinity, steps: 1 };
  const groups = groupThreads(scene);
  const values = groups.map(() => new Float64Array(steps));
  /** @type {Float64Array[]} */
  const valuesOf = [];
  groups.forEach((group, index) => group.forEach((thread) => (valuesOf[thread] = values[index])));
  for (let row = 0; row < times.length; row++) {
    const lane = valuesOf[threads[row]];
    if (!lane) continue;
    const start = times[row];
    const first = Math.floor(start / step);
    const end = start + weights[row];
    if (lives[row]) lane[first + lives[row]] -= weights[row];
    if (!isSpan[row]) lane[first] += weights[row];
    else for (let at = first; at * step < end && at < steps; at++) lane[at] += Math.min(end, (at + 1) * step) - Math.max(start, at * step);
  }
  // So far a level has its changes in each step.
  if (series.isLevel) values.forEach(accumulate);
  const lanes = groups.map((threads, index) => {
    const isShared = threads.length > 1;
    const label = isShared ? `${threads.length} other threads` : data.threads[threads[0]].label || series.shownLabel;
    return { label, threads, values: values[index], height: groups.length > 3 ? 22 : 40, colour: isShared ? "--quiet" : "--activity" };
  });
  const sizes = Object.entries({ Resident: data.residentBytes, "Live bytes": data.liveBytes })
    .filter(([, values]) => values.length && series.isHeap)
    .map(([label, values]) => ({ label, threads: [], values, height: 56, colour: "--memory" }));
  return [...sizes, ...lanes];
}

/**
 * A lane's values in `count` columns: the highest of a process's size, and the mean of anything else.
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
    // Threads share a scale, and so do the two sizes, so that their lanes can be compared.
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

/**
 * @param {Scene} scene
 * @param {Lane} lane
 */
function laneName({ data }, { label, threads, height }) {
  const id = threads.length === 1 ? data.threads[threads[0]].argument : "";
  const box = id ? [element("input", { type: "checkbox", value: id, "data-focus": `thread-${id}` })] : [];
  return element("label", { style: `height:${height}px`, title: label }, ...box, element("span", { class: "label" }, label), element("span", { class: "quiet" }));
}

/** @param {Scene} scene */
function drawShares(scene) {
  const weights = threadWeights(scene, scene.range);
  const whole = weights.reduce((sum, weight) => sum + weight, 0);
  byId("lane-names").querySelectorAll(".quiet").forEach((note, index) => {
    const { threads, values } = drawn.lanes[index];
    const weight = threads.reduce((sum, thread) => sum + weights[thread], 0);
    note.textContent = threads.length ? formatShare(weight, whole) : `peak ${formatBytes(Math.max(...Array.from(values)))}`;
  });
}

/**
 * How the bytes held by the threads picked changed over the range, whenever they were allocated.
 * @param {Scene} scene
 */
function drawGrowth(scene) {
  const { data, store, range } = scene;
  const live = data.series.find((series) => series.weight === "live" && series.followsTime);
  const output = byId("growth");
  output.hidden = !live || !range || !scene.series.isHeap;
  if (!live || !range || output.hidden) return;
  const heldAt = (/** @type {number} */ to) => {
    let held = 0;
    eachRow({ ...scene, rows: store.rows(live), range: { from: 0, to } }, (_, bytes) => (held += bytes));
    return held;
  };
  const before = heldAt(range.from);
  const growth = heldAt(range.to) - before;
  output.dataset.value = String(growth);
  output.textContent = `Live: ${formatBytes(before)} to ${formatBytes(before + growth)} (${growth < 0 ? "-" : "+"}${formatBytes(Math.abs(growth))})`;
}

/** @param {Scene} scene */
function hintFor({ followsTime, followsThreads, state }) {
  if (followsTime && followsThreads) return "Drag to pick a range. Tick threads to keep only those.";
  const narrower = `Only the command can narrow ${state.view === "latency" ? "this" : "this weight"}`;
  return followsThreads ? "This weight is of the whole time. Tick threads to keep only those." : `Of the whole time and all threads. ${narrower}.`;
}

/** @param {Scene} scene */
export function drawTimeline(scene) {
  const { data, state, series, range } = scene;
  const time = scene.followsTime ? data.time : null;
  byId("timeline").hidden = Boolean(data.comparison) || (!data.time && data.threads.length < 2);
  if (byId("timeline").hidden) return;
  const { theme } = document.documentElement.dataset;
  const key = [data.series.indexOf(series), state.view === "latency", state.threads, showsAllLanes, byId("plot").clientWidth, theme].join();
  if (key !== drawn.key) {
    const lanes = makeLanes(scene);
    drawn = { key, lanes, threadCount: lanes.reduce((count, lane) => count + lane.threads.length, 0) };
    byId("lane-names").replaceChildren(...lanes.map((lane) => laneName(scene, lane)));
    drawLanes(lanes);
    drawAxis(data.time ? data.time.step * data.time.steps : 0);
  }
  for (const box of byId("lane-names").querySelectorAll("input")) {
    box.checked = scene.followsThreads && state.threads.includes(box.value);
    box.disabled = !scene.followsThreads;
  }
  drawShares(scene);
  drawGrowth(scene);
  byId("all-lanes").hidden = drawn.threadCount <= FEW_LANES + 1;
  byId("all-lanes").textContent = showsAllLanes ? "Only the busiest" : `List all ${drawn.threadCount} threads`;
  byId("timeline-hint").textContent = hintFor(scene);
  byId("range").hidden = !time;
  byId("selection").hidden = !range;
  inputById("reset").disabled = !state.range.length && !state.threads.length;
  if (!time) return;
  const whole = time.step * time.steps;
  const { from, to } = range ?? { from: 0, to: whole };
  Object.assign(byId("selection").style, { left: `${(from * 100) / whole}%`, width: `${((to - from) * 100) / whole}%` });
  showEdges([from / 1e9, to / 1e9].map(String));
}

/** @param {string[]} seconds */
function showEdges(seconds) {
  ["from", "to"].forEach((id, index) => {
    inputById(id).value = seconds[index];
    inputById(id).removeAttribute("aria-invalid");
  });
}

/** @param {() => Scene} current */
function watchDragging(current) {
  const plot = byId("plot");
  let anchor = NaN;
  /** @param {PointerEvent} event */
  const secondsAt = ({ clientX }) => {
    const { step = 0, steps = 0 } = current().data.time ?? {};
    return (((clientX - plot.getBoundingClientRect().left) / plot.clientWidth) * step * steps) / 1e9;
  };
  /** @type {(event: PointerEvent, mode: "step" | "preview") => void} */
  const pick = (event, mode) => {
    if (!Number.isNaN(anchor)) current().update({ range: [anchor, secondsAt(event)].sort((a, b) => a - b).map(String) }, mode);
  };
  plot.addEventListener("pointerdown", (event) => {
    if (event.button || !current().followsTime) return;
    anchor = secondsAt(event);
    plot.setPointerCapture(event.pointerId);
  });
  plot.addEventListener("pointermove", (event) => pick(event, "preview"));
  for (const type of /** @type {const} */ (["pointerup", "pointercancel"])) {
    plot.addEventListener(type, (event) => {
      pick(event, "step");
      anchor = NaN;
    });
  }
}

/** @param {() => Scene} current */
export function watchTimeline(current) {
  watchDragging(current);
  byId("range").addEventListener("change", (event) => {
    const { data, update } = current();
    const range = ["from", "to"].map((id) => inputById(id).value);
    const isAll = Number(range[0]) <= 0 && Number(range[1]) * 1e9 >= (data.time?.length ?? 0);
    // One end is typed before the other, so an empty range is left for the user to finish.
    if (isAll || rangeOf(data, range)) update({ range });
    else /** @type {HTMLElement} */ (event.target).setAttribute("aria-invalid", "true");
  });
  byId("reset").addEventListener("click", () => current().update({ range: [], threads: [] }));
  byId("all-lanes").addEventListener("click", () => {
    showsAllLanes = !showsAllLanes;
    current().update({}, "preview");
  });
  byId("lane-names").addEventListener("change", () => {
    current().update({ threads: [...byId("lane-names").querySelectorAll("input")].filter((box) => box.checked).map((box) => box.value) });
  });
}
