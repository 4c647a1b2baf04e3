// Unpacks the data that `ui/html/mod.rs` wrote into the page: a line of JSON, and then columns of
// variable-length integers.

/**
 * @typedef {[start: number, count: number, factor: number]} ColumnRef
 * @typedef {Record<string, ColumnRef>} ColumnRefs
 *
 * @typedef {object} Series The samples under one weight, which the reader can choose.
 * @property {string} label What the address of the page calls it.
 * @property {string} shownLabel
 * @property {string} weight
 * @property {boolean} hasWakers
 * @property {string} unit
 * @property {number} decimals
 * @property {boolean} isHeap
 * @property {boolean} isLevel Whether it counts what is held at one moment.
 * @property {boolean} countsEarlier Whether rows from before a range count in it, as long as they are not freed.
 * @property {boolean} followsTime
 *   Whether the weight of a range is a sum of rows. A peak, for one, is not.
 * @property {boolean} followsThreads
 * @property {string[]} words The files and flags of its command, quoted for a shell.
 * @property {{text: string, isNote: boolean}[]} warnings
 * @property {string | null} whyEmpty
 * @property {number} tree
 * @property {ColumnRefs} columns
 *
 * @typedef {object} About
 * @property {string} title
 * @property {string[]} summaryWords The files and flags for `trace summary`.
 * @property {string[]} sliceWords
 *   The time flags of the command line. A range picked in the page replaces them.
 * @property {string[]} threadWords The `--thread` flags of the command line.
 * @property {string[]} sourceWords The flags that `trace annotate` needs to find sources.
 * @property {boolean} startsAtZero Whether the timeline starts where `+0s` does.
 * @property {boolean} mayHide Whether the page may offer `--mine`.
 * @property {boolean} mayCollapse Whether the page may offer `--collapse-recursion`.
 * @property {boolean} picksStacks Whether `--focus` or `--ignore` was given.
 * @property {boolean} hasSources
 *
 * @typedef {object} Noise What tells a real change from sampling noise, in a comparison.
 * @property {number} scale What the earlier side's weights are multiplied by.
 * @property {boolean} isNormalized
 * @property {number} bar How many standard deviations a change must exceed to be real.
 * @property {[number, number]} variances
 * @property {Record<number, {rank: number, own: boolean, total: boolean}>} changes
 *   For each function, its rank in `trace diff`, and whether its self and total changes are real.
 *
 * @typedef {object} Data
 * @property {About} about
 * @property {{start: string, length: number, step: number, steps: number} | null} time
 *   In nanoseconds.
 * @property {number[]} liveBytes
 * @property {number[]} residentBytes
 * @property {string[]} names The name of each function. The first is the root's.
 * @property {number[]} kins
 *   A number for each function. A call between functions with the same number counts as recursion.
 * @property {number[]} isMine
 * @property {number[]} isMarker
 *   Whether each function is a marker such as `[woken by THREAD]`, after which the frames are
 *   another thread's.
 * @property {{path: string, text: Record<number, string>}[]} files
 * @property {ColumnRefs} sites
 * @property {ColumnRefs[]} trees
 * @property {Series[]} series
 * @property {{names: string[], columns: ColumnRefs, canBeNarrowed: boolean} | null} spans
 * @property {{label: string, argument: string}[]} threads
 * @property {Noise | null} comparison
 * @property {string[]} notes
 * @property {Uint8Array} bytes
 *
 * @typedef {{functions: Int32Array, files: Int32Array, lines: Int32Array}} Sites
 *   The function, file and line of each site. A site is one line of one function.
 * @typedef {{parents: Int32Array, sites: Int32Array}} Stacks
 *   A tree of sites, each node after its parent.
 *
 * @typedef {object} Rows
 *   The samples of a series as columns, in time order. Each row's stack ends at a node of the
 *   series' `Stacks`.
 * @property {Float64Array} times
 * @property {Int32Array} nodes
 * @property {Int32Array} threads
 * @property {Int32Array} tags The power of two of a block's size, or the side of a comparison.
 * @property {Int32Array} lives How many steps later its bytes were freed, or 0.
 * @property {Int32Array} isSpan
 * @property {Float64Array} weights
 * @property {boolean} countsEarlier As in its series.
 *
 * @typedef {{times: Float64Array, threads: Float64Array, names: Float64Array, lengths: Float64Array}} Spans
 */

/**
 * @param {string} base64
 * @returns {Promise<Data>}
 */
export async function unpack(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const end = bytes.indexOf(10);
  return { ...JSON.parse(new TextDecoder().decode(bytes.subarray(0, end))), bytes: bytes.subarray(end + 1) };
}

/**
 * @param {Data} data
 * @param {ColumnRef} place
 */
function readColumn({ bytes }, [start, count, factor]) {
  const values = new Float64Array(count);
  for (let index = 0, at = start; index < count; index++) {
    let value = 0;
    for (let scale = 1, more = true; more; scale *= 128, at++) {
      value += (bytes[at] & 127) * scale;
      more = bytes[at] > 127;
    }
    values[index] = value * factor;
  }
  return values;
}

/** @param {Float64Array} steps Differences, which are turned in place into running totals. */
export function accumulate(steps) {
  for (let at = 1; at < steps.length; at++) steps[at] += steps[at - 1];
  return steps;
}

/**
 * @param {Data} data
 * @returns {Sites}
 */
export function readSites(data) {
  const column = (/** @type {string} */ name) => new Int32Array(readColumn(data, data.sites[name]));
  return { functions: column("functions"), files: column("files"), lines: column("lines") };
}

/**
 * @param {Data} data
 * @param {number} index
 * @returns {Stacks}
 */
export function readStacks(data, index) {
  const columns = data.trees[index];
  const ascents = readColumn(data, columns.ascents);
  const callees = readColumn(data, columns.callees);
  const newCallees = readColumn(data, columns.newCallees);
  const parents = new Int32Array(ascents.length + 1);
  const sites = new Int32Array(ascents.length + 1);
  /** @type {number[][]} For each site, the sites that it has called so far. */
  const called = Array.from({ length: data.sites.functions[1] }, () => []);
  let newCount = 0;
  for (let node = 1; node < parents.length; node++) {
    let parent = node - 1;
    for (let left = ascents[node - 1]; left > 0; left--) parent = parents[parent];
    const known = called[sites[parent]];
    if (callees[node - 1] === known.length) known.push(newCallees[newCount++]);
    parents[node] = parent;
    sites[node] = known[callees[node - 1]];
  }
  return { parents, sites };
}

/**
 * @param {Data} data
 * @param {Series} series
 * @returns {Rows}
 */
export function readRows(data, { columns, countsEarlier }) {
  const integers = (/** @type {string} */ name) => new Int32Array(readColumn(data, columns[name]));
  const times = readColumn(data, columns.timeSteps);
  const steps = readColumn(data, columns.nodeSteps);
  const threads = integers("threads");
  const nodes = new Int32Array(times.length);
  for (let row = 0; row < times.length; row++) {
    const continuesRun = row > 0 && times[row] === 0 && threads[row] === threads[row - 1];
    nodes[row] = (continuesRun ? nodes[row - 1] : 0) + (steps[row] % 2 ? -(steps[row] + 1) / 2 : steps[row] / 2);
  }
  const weights = readColumn(data, columns.weights);
  return { times: accumulate(times), nodes, threads, tags: integers("tags"), lives: integers("lives"), isSpan: integers("isSpan"), weights, countsEarlier };
}

/**
 * @param {Data} data
 * @param {ColumnRefs} columns
 * @returns {Spans}
 */
export function readSpans(data, columns) {
  const column = (/** @type {string} */ name) => readColumn(data, columns[name]);
  return { times: accumulate(column("timeSteps")), threads: column("threads"), names: column("names"), lengths: column("lengths") };
}
