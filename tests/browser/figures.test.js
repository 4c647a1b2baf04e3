// Whatever the weight, the view and the selection, the page has the figures of the command that it
// shows.

import assert from "node:assert/strict";
import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { BROWSERS, isShown, launch, open, readAll, show, textOf, valueOf } from "./browser.js";
import { heaptrackLog, perfScript } from "./generated.js";
import { folder, json, writePage } from "./shell.js";
import { checkChanges, checkLatency, checkStackViews, checkTable } from "./views.js";

/** @import { Browser, Page } from "puppeteer-core" */
/** @import { State } from "./views.js" */

writeFileSync(join(folder, "large.txt"), perfScript(25_000));
writeFileSync(join(folder, "large.heaptrack"), heaptrackLog(300_000, 6000));

const NAMES = "--symfs tests/data/perf/symfs --kallsyms tests/data/perf/kallsyms";

/** What `report` is given, and weights that its page must have. Every view of these is checked. */
const RECORDINGS = {
  "samples/waits.data": ["wait", "wall"],
  "samples/sched.trace": ["samples", "lock", "idle"],
  "samples/tracefile": ["allocated", "leaked", "live", "peak", "wasted"],
  "samples/heaptrack.zst": ["requested", "temporary", "live"],
  "tests/data/record/scan-2.data --symfs tests/data/record": ["requested", "leaked", "reachable", "retained"],
  "tests/data/record/resident-3.data --symfs tests/data/record": ["live", "pinned", "short-lived"],
  "large.txt": ["period", "samples"],
  "large.heaptrack": ["allocations", "leaked", "live"],
};

/** Other formats, and flags that the page has to carry into its commands. Their tables and latencies are checked. */
const VARIANTS = [
  "samples/perf.data --since +1s --until +3.0005s",
  "samples/perf.data --focus parse --hide read_token",
  "samples/perf.data -L",
  "tests/data/spans/same-tid.json",
  "samples/perf.data samples/perf.data",
  "--weight samples -- samples/perf.data",
  "samples/waits.data --weight wait --slower-than 1ms --focus await",
  "samples/waits.data --weight wait --slower-than p90",
  "samples/waits.data --critical",
  "samples/sched.trace --weight lock --wakers",
  "tests/data/record/resident-3.data --symfs tests/data/record --weight live --since +300ms",
  "tests/data/record/resident-3.data --symfs tests/data/record --weight live --born-in-slice",
  "samples/heaptrack.zst --allocator glibc --weight wasted",
  `tests/data/perf/offcpu.data ${NAMES}`,
  `tests/data/perf/raw-syscalls.data ${NAMES} --weight duration`,
  "tests/data/text/switches.txt.gz",
  "tests/data/osv/vfs.trace",
  "tests/data/heap/massif.out",
  "tests/data/heap/dhat.json",
  "tests/data/other/heap.pb.gz",
  "tests/data/java/work.jfr.gz",
  "tests/data/spans/clang.json.gz",
];

/**
 * The values of the inputs or options that `selector` finds.
 * @param {Page} page
 * @param {string} selector
 */
const valuesOf = (page, selector) => readAll(page, selector, (found) => found.map((input) => /** @type {HTMLInputElement} */ (input).value));

/**
 * Each kind of selection that the page offers for a weight.
 * @param {Page} page
 * @param {State} base
 * @returns {Promise<State[]>}
 */
async function selections(page, base) {
  await show(page, base);
  const length = Number((await valuesOf(page, "input#to"))[0]);
  const ids = await valuesOf(page, "#lane-names input");
  const range = (/** @type {number} */ from, /** @type {number} */ to) => `${from * length}_${to * length}`;
  const narrowed = [
    {},
    { range: range(0.21, 0.68) },
    ...(ids.length > 1 ? [{ threads: ids[0] }] : []),
    { range: range(0.1, 1), threads: ids.slice(0, 2).join("_"), mine: true, collapse: true },
    ...((await isShown(page, "#wakers")) ? [{ range: range(0, 0.8), wakers: true }] : []),
  ];
  return narrowed.map((state) => /** @type {State} */ ({ ...base, ...state }));
}

/**
 * @param {Page} page
 * @param {(page: Page, state: State) => Promise<number>} check
 * @returns The page's weights.
 */
async function checkEverySelection(page, check) {
  const weights = await valuesOf(page, "#weight option");
  for (const weight of weights) {
    const totals = [];
    for (const state of await selections(page, { weight })) totals.push(await check(page, state));
    assert.ok(totals[0] > 0 || ["leaked", "live"].includes(weight), weight);
  }
  if (await isShown(page, "[data-view=latency]")) {
    for (const state of await selections(page, { view: "latency" })) await checkLatency(page, state);
  }
  return weights;
}

for (const name of BROWSERS) {
  describe(name, () => {
    /** @type {Browser} */
    let browser;
    before(async () => (browser = await launch(name)));
    after(() => browser.close());

    /**
     * @param {string} line
     * @param {(page: Page) => Promise<unknown>} check
     */
    function testPage(line, check, title = line) {
      test(title, async () => {
        const { page, faults } = await open(browser, writePage(line));
        await check(page).finally(() => page.close());
        assert.deepEqual(faults, []);
      });
    }

    for (const [input, wanted] of Object.entries(RECORDINGS)) {
      testPage(`trace report ${input}`, async (page) => {
        const weights = await checkEverySelection(page, checkStackViews);
        assert.deepEqual(wanted.filter((weight) => !weights.includes(weight)), []);
        assert.ok(statSync(writePage(`trace report ${input}`)).size < 2e6);
      });
    }

    for (const flags of VARIANTS) testPage(`trace report ${flags}`, (page) => checkEverySelection(page, checkTable));

    for (const flags of ["", "--normalize", "--tree"]) {
      testPage(`trace diff ${flags} ${NAMES} tests/data/perf/before.data tests/data/perf/after.data`, checkChanges);
    }

    const checkExactChanges = async (/** @type {Page} */ page) => {
      await checkChanges(page);
      assert.match(await textOf(page, "#functions tbody"), /^[^~]*\+10/);
      await show(page, { view: "tree" });
      assert.match(await textOf(page, "#tree"), /^[^~]*\+10[^~]*$/);
    };
    testPage("trace diff --weight leaked tests/data/record/heap-2.data tests/data/record/heap-12.data", checkExactChanges);

    const checkSearch = async (/** @type {Page} */ page) => {
      for (const search of ["work12", "/^library\\d$/"]) {
        await show(page, { view: "table", range: "1_2", search });
        assert.equal(await valueOf(page, "#matched"), json(`${await textOf(page, "#command")} --focus '${search}'`).total);
      }
    };
    testPage("trace report large.txt", checkSearch, "a search matches what --focus keeps");

    const checkGrowth = async (/** @type {Page} */ page) => {
      await show(page, { weight: "live", range: "2_5" });
      const liveAt = (/** @type {number} */ seconds) => json(`trace top large.heaptrack --weight live --until +${seconds}s`).total;
      assert.equal(await valueOf(page, "#growth"), liveAt(5) - liveAt(2));
    };
    testPage("trace report large.heaptrack", checkGrowth, "growth is the change in live bytes over the range");

    const checkLanes = async (/** @type {Page} */ page) => {
      await show(page, { weight: "live" });
      const names = await readAll(page, "#lane-names .label", (found) => found.map((label) => label.textContent));
      assert.deepEqual(names.slice(0, 2), ["Resident", "Live bytes"]);
      // Nothing that lasts is allocated a third of the way in, but the first thread holds a tenth of its peak.
      const isDrawn = await page.$eval("#activity", (element) => {
        const canvas = /** @type {HTMLCanvasElement} */ (element);
        const row = Math.floor((56 + 56 + 40 - 3) * (canvas.height / canvas.clientHeight));
        return canvas.getContext("2d")?.getImageData(Math.floor(canvas.width / 3), row, 1, 1).data[3];
      });
      assert.ok(isDrawn);
    };
    const resident = "trace report tests/data/record/resident-3.data --symfs tests/data/record";
    testPage(resident, checkLanes, "resident memory has a lane, and a thread's lane shows what it held");
  });
}
