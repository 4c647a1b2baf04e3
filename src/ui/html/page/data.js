// Unpacks what the library wrote: a line of JSON, and then columns of variable-length integers.

/**
 * @typedef {[start: number, count: number, factor: number]} Place
 * @typedef {Record<string, Place>} Places
 *
 * @typedef {object} Series One weight.
 * @property {string} label
 * @property {string} weight
 * @property {boolean} hasWakers
 * @property {string} unit
 * @property {number} decimals
 * @property {boolean} isHeap
 * @property {boolean} followsTime Whether the weight of a range is a sum of rows. A peak, for one, is not.
 * @property {boolean} followsThreads
 * @property {string[]} words The files and flags of its command, quoted for a shell.
 * @property {{text: string, isNote: boolean}[]} warnings
 * @property {string | null} whyEmpty
 * @property {number} tree
 * @property {Places} columns
 *
 * @typedef {object} About
 * @property {string} title
 * @property {string[]} summaryWords
 * @property {string[]} sliceWords The user's own choice of time, which one made in the page replaces.
 * @property {string[]} threadWords
 * @property {string[]} sourceWords
 * @property {boolean} startsAtZero
 * @property {boolean} mayHide
 * @property {boolean} mayCollapse
 * @property {boolean} picksStacks
 * @property {boolean} hasSources
 *
 * @typedef {object} Noise
 * @property {number} scale
 * @property {boolean} isNormalized
 * @property {number} bar
 * @property {[number, number]} variances
 * @property {Record<number, {rank: number, own: boolean, total: boolean}>} changes By function, and whether they are real.
 *
 * @typedef {object} Data
 * @property {About} about
 * @property {{start: string, length: number, step: number, steps: number} | null} time In nanoseconds.
 * @property {number[]} liveBytes
 * @property {string[]} names Of functions. The first is the root's.
 * @property {number[]} kins By function. Equal ones count as recursion.
 * @property {number[]} isMine
 * @property {number[]} isMarker It is no code, and the frames after it are another thread's.
 * @property {{path: string, text: Record<number, string>}[]} files
 * @property {Places} sites
 * @property {Places[]} trees
 * @property {Series[]} series
 * @property {{names: string[], columns: Places, canBeNarrowed: boolean} | null} spans
 * @property {{label: string, argument: string}[]} threads
 * @property {Noise | null} comparison
 * @property {string[]} notes
 * @property {Uint8Array} bytes
 *
 * @typedef {{functions: Int32Array, files: Int32Array, lines: Int32Array}} Sites The lines of functions.
 * @typedef {{parents: Int32Array, sites: Int32Array}} Stacks A tree of sites, each node after its parent.
 *
 * @typedef {object} Rows In time order. Each ends at a node of its series' stacks.
 * @property {Float64Array} times
 * @property {Int32Array} nodes
 * @property {Int32Array} threads
 * @property {Int32Array} tags A size class, or a side of a comparison.
 * @property {Int32Array} lives How many steps later its bytes were freed, or 0.
 * @property {Int32Array} isSpan
 * @property {Float64Array} weights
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
 * @param {Place} place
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

/** @param {Float64Array} steps Each becomes the sum of those up to it. */
function accumulate(steps) {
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
  const places = data.trees[index];
  const ascents = readColumn(data, places.ascents);
  const callees = readColumn(data, places.callees);
  const newCallees = readColumn(data, places.newCallees);
  const parents = new Int32Array(ascents.length + 1);
  const sites = new Int32Array(ascents.length + 1);
  /** @type {number[][]} By site, those that it has called so far. */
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
export function readRows(data, { columns }) {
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
  return { times: accumulate(times), nodes, threads, tags: integers("tags"), lives: integers("lives"), isSpan: integers("isSpan"), weights };
}

/**
 * @param {Data} data
 * @param {Places} columns
 * @returns {Spans}
 */
export function readSpans(data, columns) {
  const column = (/** @type {string} */ name) => readColumn(data, columns[name]);
  return { times: accumulate(column("timeSteps")), threads: column("threads"), names: column("names"), lengths: column("lengths") };
}
