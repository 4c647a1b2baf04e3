// Runs `trace` as a user would, in a scratch folder that has the samples and the test data.

import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("../..", import.meta.url));
export const folder = mkdtempSync(join(tmpdir(), "trace-page-"));
for (const name of ["samples", "tests"]) symlinkSync(join(root, name), join(folder, name));
process.on("exit", () => rmSync(folder, { recursive: true }));

/** @type {Map<string, string>} The output of each command so far, since both browsers ask for it. */
const printed = new Map();

/** @param {string} line A shell command. */
export function run(line) {
  const env = { ...process.env, PATH: `${process.env.TRACE_DIR ?? join(root, "target/debug")}:${process.env.PATH}` };
  const out = printed.get(line) ?? execFileSync("sh", ["-c", line], { cwd: folder, env, encoding: "utf8", maxBuffer: Infinity, stdio: ["ignore", "pipe", "pipe"] });
  printed.set(line, out);
  return out;
}

/** @param {string} line */
export function json(line) {
  return JSON.parse(run(`${line} --format json`));
}

/** @type {string[]} */
const pageCommands = [];

/**
 * @param {string} line A command that can write a page.
 * @returns The page's path.
 */
export function writePage(line) {
  if (!pageCommands.includes(line)) pageCommands.push(line);
  const name = `${pageCommands.indexOf(line)}.html`;
  run(line.replace(/^trace \w+/, `$& -o ${name}`));
  return join(folder, name);
}
