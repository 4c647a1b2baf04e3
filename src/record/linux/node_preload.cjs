// `trace record` has node run this file before the program. The V8 flags beside it make node write
// the names of its functions to /tmp/perf-PID.map. This file hides every other effect of those
// flags from the program, and passes them on to the node processes that it starts.
//
// Where node is started directly, the flags are on its command line. Where it is started through a
// script's `#!` line, only NODE_OPTIONS can carry them. That variable cannot keep V8 from opening a
// log in the working folder, and V8 logs to standard output if it may not. runtimes.rs makes the
// same choice for the first process.
"use strict";

// Taken now, since programs replace these functions. Their versions would see our calls, and may
// behave otherwise.
const { accessSync, closeSync, constants, existsSync, openSync, readSync, readdirSync, readlinkSync, statSync, unlinkSync } = require("fs");
const path = require("path");

const FLAGS = ["--perf-basic-prof", "--interpreted-frames-native-stack", `--require=${__filename}`];
const OPTIONS = FLAGS.join(" ");
const ARGUMENTS = [...FLAGS, "--no-logfile-per-isolate", "--logfile=+"];
/** Flags of the user's that ours would disturb. A child with any of these gets none of ours. */
const CONFLICTING_FLAGS = /(^|\s)--(prof\b|perf[-_]|log|env-file|(experimental-)?(permission|sea-config)|build-snapshot|snapshot-blob)/;

/** The recorder's pid. */
const recorder = process.env.TRACE_NODE;

/** Removes our flags, variables and module from all that the program can see. */
function hideFlags() {
  const [first] = ARGUMENTS;
  const isOurs = (/** @type {number} */ at) => ARGUMENTS.every((word, index) => process.execArgv[at + index] === word);
  for (let at; (at = process.execArgv.indexOf(first)) >= 0 && isOurs(at); ) process.execArgv.splice(at, ARGUMENTS.length);

  const given = process.env.NODE_OPTIONS || "";
  if (given.includes(OPTIONS)) attempt(removeLog);
  if (given === OPTIONS) delete process.env.NODE_OPTIONS;
  else if (given.includes(OPTIONS)) process.env.NODE_OPTIONS = given.replace(`${OPTIONS} `, "");
  delete process.env.TRACE_NODE;
  delete require.cache[__filename];
}

/** Deletes the log that V8 has opened in the working folder because of our flags. */
function removeLog() {
  // Workers then log to a temporary file that has no name.
  require("v8").setFlagsFromString("--no-logfile-per-isolate --logfile=+");
  const log = new RegExp(`/isolate-0x[0-9a-f]+-${process.pid}-v8\\.log$`);
  for (const descriptor of readdirSync("/proc/self/fd")) {
    attempt(() => {
      const file = readlinkSync(`/proc/self/fd/${descriptor}`);
      if (log.test(file)) unlinkSync(file);
    });
  }
}

/** @typedef {{file: string, args: string[], envPairs: string[], cwd?: string, uid?: number}} Child */

/**
 * The value of an environment variable that `child` will get.
 * @param {Child} child
 * @param {string} name
 */
function variable(child, name) {
  const pair = child.envPairs.find((pair) => pair.startsWith(`${name}=`));
  return pair && pair.slice(name.length + 1);
}

/** @param {string} program */
function isNode(program) {
  return program === process.execPath || /^node(js)?$/.test(path.basename(program));
}

/**
 * Whether `program` is a script whose `#!` line runs node with no flags.
 * @param {Child} child
 * @param {string} program
 */
function isNodeScript(child, program) {
  const folders = program.includes("/") ? [""] : (variable(child, "PATH") || "").split(":");
  const file = folders.map((folder) => path.resolve(child.cwd || "", folder, program)).find(existsSync);
  if (!file || !statSync(file).isFile()) return false;
  const start = Buffer.alloc(128);
  const descriptor = openSync(file, "r");
  attempt(() => readSync(descriptor, start));
  closeSync(descriptor);
  return /^#!.*[/ ]node(js)?\s*\n/.test(start.toString());
}

/**
 * Whether `child` is a node script, or a shell that runs nothing but node and such scripts.
 * Any other program would see the variable, and might start node where this file is out of reach.
 * @param {Child} child
 */
function runsOnlyNode(child) {
  const [, option, line] = child.args;
  if (!/^(ba|da)?sh$/.test(path.basename(child.file))) return isNodeScript(child, child.file);
  if (option !== "-c" || /[$`]/.test(line)) return false;
  const programs = line.split(/&&|\|\||[;|\n]/).map((command) => command.trim().split(/\s/)[0].replace(/["']/g, ""));
  return programs.every((program) => isNode(program) || isNodeScript(child, program));
}

/**
 * Gives the flags to a child that runs node, for as long as the recorder is there.
 * @param {Child} child
 */
function passFlagsTo(child) {
  const own = variable(child, "NODE_OPTIONS");
  if (CONFLICTING_FLAGS.test([own, ...child.args].join(" ")) || typeof child.uid === "number") return;
  if (!existsSync(`/proc/${recorder}`)) return;
  if (isNode(child.file)) {
    child.args = [child.args[0], ...ARGUMENTS, ...child.args.slice(1)];
  } else if (runsOnlyNode(child)) {
    // This fails where V8 could not open its log. Root is told that it may write in /proc and /sys,
    // but it cannot.
    accessSync(child.cwd || ".", constants.W_OK);
    if (/^\/(proc|sys)(\/|$)/.test(path.resolve(child.cwd || "."))) return;
    const others = child.envPairs.filter((pair) => !pair.startsWith("NODE_OPTIONS="));
    child.envPairs = [...others, `NODE_OPTIONS=${own === undefined ? OPTIONS : `${OPTIONS} ${own}`}`];
  } else {
    return;
  }
  child.envPairs = [...child.envPairs, `TRACE_NODE=${recorder}`];
}

/**
 * Wraps the `spawn` method of `owner`, so that the children that it starts get our flags.
 * @param {{spawn: Function, spawnargs?: string[]}} owner
 */
function followChildren(owner) {
  const spawn = owner.spawn;
  /** @param {Child} asked */
  owner.spawn = function (asked) {
    const child = { ...asked };
    attempt(() => passFlagsTo(child));
    const result = spawn.call(this, child);
    if (this.spawnargs) this.spawnargs = asked.args;
    return result;
  };
}

/**
 * Runs `step` and ignores any exception, since no failure of ours may reach the program.
 * @param {() => unknown} step
 */
function attempt(step) {
  try {
    step();
  } catch {
    // The recording then lacks some names.
  }
}

attempt(hideFlags);
if (recorder) {
  attempt(() => followChildren(/** @type {any} */ (require("child_process").ChildProcess.prototype)));
  // The binding is the only way to `execSync` and its like, and asking for it would print this kind
  // of warning.
  const flags = `${process.execArgv.join(" ")} ${process.env.NODE_OPTIONS}`;
  if (!flags.includes("--pending-deprecation") && !process.env.NODE_PENDING_DEPRECATION) {
    attempt(() => followChildren(/** @type {any} */ (process).binding("spawn_sync")));
  }
}
