// The HTML report in a real browser: whatever is picked, it has the command line's numbers.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { drag, launch, open } from "./browser.js";

/** @import { Page } from "puppeteer-core" */

const root = fileURLToPath(new URL("../..", import.meta.url));
const folder = mkdtempSync(join(tmpdir(), "trace-page-"));
const browser = await launch();
after(() => browser.close().then(() => rmSync(folder, { recursive: true })));

/** @param {string} line A shell command that runs `trace`. */
function run(line) {
  const env = { ...process.env, PATH: `${process.env.TRACE_DIR ?? join(root, "target/debug")}:${process.env.PATH}` };
  return execFileSync("sh", ["-c", line], { cwd: root, env, encoding: "utf8", stdio: ["ignore", "pipe", "pipe"] });
}

/** @param {string} line */
function pageOf(line) {
  run(`${line} -o ${folder}/page.html`);
  return open(browser, join(folder, "page.html"));
}

/** @type {(page: Page, selector: string) => Promise<number>} */
const valueOf = (page, selector) => page.$eval(selector, (found) => Number(found.getAttribute("data-value")));
/** @type {(page: Page, selector: string) => Promise<string>} */
const textOf = (page, selector) => page.$eval(selector, (found) => found.textContent ?? "");

/**
 * Runs the command that the page offers for its table, and compares every row.
 * @param {Page} page
 */
async function assertTableMatches(page) {
  await page.click("[data-view=table]");
  const expected = JSON.parse(run(`${await textOf(page, "#command")} --top 0 --format json`));
  const shown = await page.$$eval("#functions tbody tr", (rows) => {
    return rows.map((row) => ({ name: row.lastChild?.textContent, self: Number(row.dataset.self), total: Number(row.dataset.total) }));
  });
  assert.ok(expected.total > 0);
  assert.equal(await valueOf(page, "#total"), expected.total);
  /** @type {{name: string, total: number}[]} */
  const rows = expected.rows.filter((/** @type {{total: number}} */ row) => row.total);
  assert.equal(shown.length, Math.min(rows.length, 100));
  for (const row of shown) assert.deepEqual(row, rows.find(({ name }) => name === row.name));
}

test("a range, a thread, a search and each weight give the command line's numbers", async () => {
  const { page, faults } = await pageOf("trace report samples/waits.data");
  const whole = await valueOf(page, "#total");
  await drag(page, 0.4, 0.7);
  assert.ok((await valueOf(page, "#total")) < whole);
  const weights = await page.$$eval("#weight option", (options) => options.map((option) => option.value));
  assert.ok(weights.includes("wait") && weights.includes("wall"));
  for (const weight of weights) {
    await page.select("#weight", weight);
    await assertTableMatches(page);
  }
  await page.select("#weight", "wall");
  await page.click("#lane-names input");
  await page.click("#lane-names label:nth-child(2) input");
  await assertTableMatches(page);
  await page.type("#search", "await");
  const focused = JSON.parse(run(`${await textOf(page, "#command")} --focus await --format json`));
  assert.equal(await valueOf(page, "#matched"), focused.total);
  assert.deepEqual(faults, []);
});

test("OSv and heap recordings do too", async () => {
  for (const [file, weights] of Object.entries({ "sched.trace": ["samples", "lock", "idle"], tracefile: ["leaked", "wasted"], "heaptrack.zst": ["requested", "peak"] })) {
    const { page, faults } = await pageOf(`trace report samples/${file}`);
    await drag(page, 0.01, 0.9);
    for (const weight of weights) {
      await page.select("#weight", weight);
      await assertTableMatches(page);
    }
    assert.deepEqual(faults, []);
  }
});

test("latency percentiles are the summary's", async () => {
  const { page } = await pageOf("trace report --weight wait samples/waits.data");
  await drag(page, 0.2, 0.8);
  await page.click("[data-view=latency]");
  const blocked = JSON.parse(run(`${await textOf(page, "#command")} --format json`)).timed.find((/** @type {{name: string}} */ row) => row.name === "blocked");
  const shown = await page.$$eval("#latency [data-value]", (cells) => cells.map((cell) => Number(cell.getAttribute("data-value"))));
  assert.deepEqual(shown, ["min", "p50", "p90", "p99", "p999", "max", "total"].map((name) => blocked[`${name}_ns`]));
});

test("the view survives a reload, Back undoes it, and the keyboard zooms", async () => {
  const { page, faults } = await pageOf("trace report samples/perf.data");
  const whole = await valueOf(page, "#total");
  await drag(page, 0.5, 0.75);
  const part = await valueOf(page, "#total");
  await page.reload();
  await page.waitForSelector(`#total[data-value="${part}"]`);
  await page.evaluate(() => history.back());
  await page.waitForSelector(`#total[data-value="${whole}"]`);
  await page.focus("#flame-canvas");
  for (const key of /** @type {const} */ (["ArrowDown", "ArrowDown", "Enter"])) await page.keyboard.press(key);
  assert.match(await page.evaluate(() => location.hash), /zoom=\d+\.\d+/);
  await page.click("[data-view=tree]");
  await page.click("#reversed");
  assert.match(await textOf(page, "[role=treeitem]:nth-child(2)"), /read_token/);
  assert.deepEqual(faults, []);
});

test("names stay text, and warnings are shown", async () => {
  const name = `</script><img src=x onerror="document.title='taken'">`;
  writeFileSync(join(folder, "in.folded"), `main;${name} 3\nmain;bell\x07 1\nnot a stack\n`);
  const { page, faults } = await pageOf(`trace report ${folder}/in.folded --title '</title><b>'`);
  await page.click("[data-view=table]");
  assert.ok((await textOf(page, "#functions")).includes(name) && (await textOf(page, "#functions")).includes("bell\\x07"));
  assert.deepEqual([await page.title(), await page.$("img"), faults], ["</title><b> - trace", null, []]);
  assert.match(await textOf(page, "#warnings"), /line 3 cannot be parsed/);
});

test("a page that is cut down says so, and keeps totals and self weights", async () => {
  const lines = Array.from({ length: 30_000 }, (_, at) => `main;job${at};${"step;".repeat(20)}leaf${at % 3} 1\n`);
  writeFileSync(join(folder, "in.folded"), lines.join(""));
  const { page } = await pageOf(`trace report ${folder}/in.folded`);
  await page.click("[data-view=table]");
  assert.equal(await valueOf(page, "#total"), 30_000);
  assert.equal(await page.$eval("#functions tbody tr", (row) => row.dataset.self), "10000");
  assert.match(await textOf(page, "#notes"), /To keep this page small/);
});

test("a comparison puts the real change first", async () => {
  const { page, faults } = await pageOf("trace diff --no-inline --symfs tests/data/perf/symfs tests/data/perf/before.data tests/data/perf/after.data");
  await page.click("[data-view=table]");
  assert.match(await textOf(page, "#functions tbody tr"), /parse_record/);
  assert.match(await textOf(page, "#functions tbody tr:nth-child(2)"), /~/);
  assert.deepEqual(faults, []);
});
