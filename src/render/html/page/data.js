// Unpacks what the library wrote: a line of JSON, and then columns of variable-length integers.

/**
 * @typedef {[start: number, count: number, factor: number]} Place
 * @typedef {{label: string, weight: string, event: string | null, unit: string, decimals: number,
 *   column: "weight" | "hits", isHeap: boolean, followsTime: boolean}} Choice
 * @typedef {{scale: number, bar: number, variances: [number, number], isReal: Record<number, [boolean, boolean]>}} Noise
 * @typedef {object} Data
 * @property {{title: string, arguments: string[], sliceArguments: string[], threadArguments: string[],
 *   startsAtZero: boolean}} about
 * @property {{start: string, step: number, steps: number} | null} time In nanoseconds.
 * @property {number[]} liveBytes
 * @property {string[]} names Of functions. The first is the root's.
 * @property {{label: string, argument: string}[]} threads
 * @property {string[]} spanNames
 * @property {{choices: Choice[], columns: Record<string, Place>}[]} series
 * @property {Noise | null} comparison
 * @property {{text: string, isNote: boolean}[]} warnings
 * @property {string[]} notes
 * @property {Uint8Array} bytes
 */

/**
 * A call tree, each node before its children, and rows in time order that each end at a node.
 * @typedef {object} Series
 * @property {Int32Array} parents
 * @property {Int32Array} functions
 * @property {Int32Array} ends For each node, the node after its last descendant.
 * @property {Uint8Array} isOutermost Whether no node above has the same function.
 * @property {Float64Array} times
 * @property {Int32Array} nodes
 * @property {Int32Array} threads
 * @property {Int32Array} tags Twice a size class or a side, or for a span one more than twice its name.
 * @property {Float64Array} weight
 * @property {Float64Array} hits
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
 * @param {Uint8Array} bytes
 * @param {Place} place
 */
function readColumn(bytes, [start, count, factor]) {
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

/**
 * @param {Float64Array} ascents
 * @param {Int32Array} functions
 * @param {number} nameCount
 */
function linkNodes(ascents, functions, nameCount) {
  const count = ascents.length;
  const [parents, ends, isOutermost] = [new Int32Array(count), new Int32Array(count).fill(count), new Uint8Array(count)];
  const onPath = new Int32Array(nameCount);
  for (let node = 0, parent = -1; node < count; parent = node++) {
    for (let left = ascents[node]; left > 0; left--, parent = parents[parent]) {
      ends[parent] = node;
      onPath[functions[parent]]--;
    }
    parents[node] = parent;
    isOutermost[node] = Number(onPath[functions[node]]++ === 0);
  }
  return { parents, ends, isOutermost };
}

/**
 * @param {Data} data
 * @param {number} index
 * @returns {Series}
 */
export function readSeries(data, index) {
  /** @param {string} name */
  const column = (name) => readColumn(data.bytes, data.series[index].columns[name]);
  const [functions, threads, tags] = ["functions", "threads", "tags"].map((name) => Int32Array.from(column(name)));
  const [times, steps] = [column("timeSteps"), column("nodeSteps")];
  const nodes = new Int32Array(times.length);
  for (let row = 0; row < times.length; row++) {
    const continuesRun = row > 0 && times[row] === 0 && threads[row] === threads[row - 1];
    nodes[row] = (continuesRun ? nodes[row - 1] : 0) + (steps[row] % 2 ? -(steps[row] + 1) / 2 : steps[row] / 2);
    if (row > 0) times[row] += times[row - 1];
  }
  const tree = linkNodes(column("ascents"), functions, data.names.length);
  return { ...tree, functions, times, nodes, threads, tags, weight: column("weight"), hits: column("hits") };
}
