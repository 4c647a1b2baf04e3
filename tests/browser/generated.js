// Large inputs, which are the same on every run.

/** @param {number} seed */
function randomBelow(seed) {
  let state = seed;
  return (/** @type {number} */ limit) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * limit);
  };
}

/**
 * `perf script` text from 260 threads. Nearly every stack is its own, and some recur or pass through a system library.
 * @param {number} samples
 */
export function perfScript(samples) {
  const below = randomBelow(1);
  const FUNCTIONS = 3000;
  const frame = (/** @type {number} */ callee) => {
    const line = 1 + below(2);
    const address = (callee * 64 + line).toString(16);
    if (callee % 11 === 5) return `\t${address} library${callee}+0x${line} (/usr/lib/libc.so.6)\n`;
    return `\t${address} work${callee}+0x${line} (/opt/large)\n  part${callee % 40}.c:${callee * 5 + line}\n`;
  };
  const sample = (/** @type {unknown} */ _, /** @type {number} */ index) => {
    const stack = [0];
    for (let left = 4 + below(10); left > 0; left--) {
      stack.push(below(12) ? (stack[stack.length - 1] * 7 + 1 + below(5)) % FUNCTIONS : stack[below(stack.length)]);
    }
    const thread = below(3) ? below(4) : below(260);
    const time = (100 + index * 0.000137).toFixed(6);
    return `pool${thread} 500/${500 + thread} ${time}: ${100000 + below(5000)} cpu-clock:\n${stack.reverse().map(frame).join("")}\n`;
  };
  return Array.from({ length: samples }, sample).join("");
}

/**
 * A heaptrack log whose blocks live for all lengths of time. Sites come in threes that share a stack.
 * @param {number} allocations
 * @param {number} sites
 */
export function heaptrackLog(allocations, sites) {
  const below = randomBelow(2);
  const hex = (/** @type {number} */ number) => number.toString(16);
  const FUNCTIONS = 200;
  const lines = ["v 10400 3", "s a /opt/large"];
  for (let index = 0; index < FUNCTIONS; index++) {
    lines.push(`s ${hex(`make${index}`.length)} make${index}`, `i ${hex(0x1000 + index)} 1 ${hex(index + 2)}`);
  }
  for (let node = 1; node <= sites / 3 + 1; node++) lines.push(`t ${hex(1 + (node % FUNCTIONS))} ${hex(node >> 2)}`);
  for (let site = 0; site < sites; site++) lines.push(`a ${hex(8 + below(2000))} ${hex(1 + Math.floor(site / 3))}`);
  /** @type {number[]} */
  const held = [];
  for (let index = 0; index < allocations; index++) {
    if (index % Math.ceil(allocations / 700) === 0) lines.push(`c ${hex(Math.floor((index * 7000) / allocations))}`);
    held.push(below(sites));
    lines.push(`+ ${hex(held[held.length - 1])}`);
    if (!below(50)) continue;
    const freed = below(2) ? held.length - 1 : below(held.length);
    lines.push(`- ${hex(held[freed])}`);
    held[freed] = held[held.length - 1];
    held.pop();
  }
  return `${lines.join("\n")}\n# strings: ${FUNCTIONS + 1}\n# ips: ${FUNCTIONS}\n`;
}
