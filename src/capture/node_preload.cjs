// `trace record` has node run this file before the program, through NODE_OPTIONS. The V8 flags beside it make node write
// the names of its functions to /tmp/perf-PID.map. This undoes all else that the program could notice of them.
"use strict";

const fs = require("fs");
const path = require("path");

const OPTIONS = `--perf-basic-prof --interpreted-frames-native-stack --require ${__filename}`;
/** Programs that are node, or that are likely to start it. */
const LAUNCHERS = /^(node|nodejs|npm|npx|pnpm|yarn|sh|bash|dash)$/;
/** Under the permission model, node may not read this file. */
const RESTRICTED = /--(experimental-)?permission\b/;

const given = process.env.NODE_OPTIONS || "";
const flags = `${process.execArgv.join(" ")} ${given.replace(OPTIONS, "")}`;
/** The recorder's pid. */
const recorder = process.env.TRACE_NODE;

function restoreEnvironment() {
  const own = given.replace(`${OPTIONS} `, "");
  if (given === OPTIONS) delete process.env.NODE_OPTIONS;
  else if (own !== given) process.env.NODE_OPTIONS = own;
  delete process.env.TRACE_NODE;
  delete require.cache[__filename];
}

/** The flags also make V8 open a log in the working folder for each thread, which only the user's own flags would fill. */
function removeLog() {
  if (/--(prof\b|log|perf[-_])/.test(flags)) return;
  // Workers then log to a temporary file that has no name.
  require("v8").setFlagsFromString("--no-logfile-per-isolate --logfile=+");
  const log = new RegExp(`/isolate-0x[0-9a-f]+-${process.pid}-v8\\.log$`);
  for (const descriptor of fs.readdirSync("/proc/self/fd")) {
    attempt(() => {
      const file = fs.readlinkSync(`/proc/self/fd/${descriptor}`);
      if (log.test(file)) fs.unlinkSync(file);
    });
  }
}

/**
 * Gives the options back to a child that may run node, for as long as the recorder is there.
 * @param {{file: string, args?: string[], envPairs?: string[], uid?: number}} child
 */
function handDown(child) {
  const { file, args = [], envPairs = [] } = child;
  const isLauncher = LAUNCHERS.test(path.basename(file)) || file === process.execPath || file.includes("node_modules/");
  const own = envPairs.find((pair) => pair.startsWith("NODE_OPTIONS="));
  const isRestricted = RESTRICTED.test([own, ...args].join(" ")) || typeof child.uid === "number";
  if (!isLauncher || isRestricted || !fs.existsSync(`/proc/${recorder}`)) return;
  const options = own ? own.replace("=", () => `=${OPTIONS} `) : `NODE_OPTIONS=${OPTIONS}`;
  child.envPairs = [...envPairs.filter((pair) => pair !== own), options, `TRACE_NODE=${recorder}`];
}

/** @param {{spawn: Function}} owner What starts children, given their options. */
function followChildren(owner) {
  const spawn = owner.spawn;
  /** @param {Parameters<typeof handDown>[0]} child */
  owner.spawn = function (child) {
    attempt(() => handDown(child));
    return spawn.call(this, child);
  };
}

/**
 * Nothing that fails here may reach the program.
 * @param {() => void} step
 */
function attempt(step) {
  try {
    step();
  } catch {
    // The recording then lacks some names, or a log is left.
  }
}

attempt(restoreEnvironment);
attempt(removeLog);
if (recorder) {
  attempt(() => followChildren(/** @type {any} */ (require("child_process").ChildProcess.prototype)));
  // The binding is the only way to `execSync` and its like, and asking for it would print this kind of warning.
  if (!flags.includes("--pending-deprecation") && !process.env.NODE_PENDING_DEPRECATION) {
    attempt(() => followChildren(/** @type {any} */ (process).binding("spawn_sync")));
  }
}
