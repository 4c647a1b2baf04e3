// The page under a mouse and a keyboard.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { BROWSERS, drag, isShown, launch, open, show, textOf, valueOf } from "./browser.js";
import { folder, json, writePage } from "./shell.js";

/** @import { Browser, Page } from "puppeteer-core" */

const MARKUP = `</script><img src=x onerror="document.title='taken'">`;
writeFileSync(join(folder, "markup.folded"), `main;${MARKUP} 3\nmain;bell\x07 1\nnot a stack\n`);
writeFileSync(join(folder, "freed.log"), "= Start\n@ app:(f+0)[0x1] + 0x10 0x20\n@ app:(f+0)[0x1] - 0x10\n");

/** @param {Page} page */
const address = (page) => page.evaluate(() => location.hash);

/**
 * @param {Page} page
 * @param {string} selector
 * @param {string} text
 */
async function retype(page, selector, text) {
  await page.$eval(selector, (input) => /** @type {HTMLInputElement} */ (input).select());
  await page.type(selector, text);
  await page.keyboard.press("Tab");
}

for (const name of BROWSERS) {
  describe(name, () => {
    /** @type {Browser} */
    let browser;
    before(async () => (browser = await launch(name)));
    after(() => browser.close());

    /**
     * @param {string} title
     * @param {string} line
     * @param {(page: Page) => Promise<unknown>} check
     */
    function testPage(title, line, check) {
      test(title, async () => {
        const { page, faults } = await open(browser, writePage(line));
        await check(page).finally(() => page.close());
        assert.deepEqual(faults, []);
      });
    }

    testPage("a dragged range has its command's total, survives a reload, and is undone by Back", "trace report samples/perf.data", async (page) => {
      const whole = await valueOf(page, "#total");
      await page.click("[data-view=table]");
      await drag(page, 0.5, 0.75);
      const part = await valueOf(page, "#total");
      assert.ok(part < whole);
      assert.equal(part, json(await textOf(page, "#command")).total);
      await page.reload();
      await page.waitForSelector(`#total[data-value="${part}"]`);
      await page.evaluate(() => history.back());
      await page.waitForSelector(`#total[data-value="${whole}"]`);
    });

    testPage("the keyboard zooms, and the address keeps that by names", "trace report samples/perf.data", async (page) => {
      await page.focus("#flame-canvas");
      for (const key of /** @type {const} */ (["ArrowDown", "ArrowDown", "Enter"])) await page.keyboard.press(key);
      assert.match(await address(page), /zoom=\w+_\w+/);
    });

    testPage("a later range can be typed start first", "trace report samples/perf.data", async (page) => {
      await show(page, { range: "0.5_1" });
      await retype(page, "#from", "2");
      await retype(page, "#to", "3");
      assert.match(await address(page), /range=2_3/);
    });

    testPage("a search opens the way to its match, helps without one, and is one step back", "trace report samples/perf.data", async (page) => {
      await page.click("[data-view=tree]");
      await page.type("#search", "compress_block");
      assert.equal(await textOf(page, "#tree-rows .match"), "compress_block");
      await page.type("#search", "s");
      assert.match(await textOf(page, "#matched"), /No match/);
      await page.evaluate(() => history.back());
      await page.waitForFunction(() => location.hash === "#view=tree");
    });

    testPage("the callers pane is on a narrow screen", "trace report samples/perf.data", async (page) => {
      await page.setViewport({ width: 960, height: 700 });
      await show(page, { view: "table", picked: "parse_record" });
      const { right, top } = await page.$eval("#callers", (pane) => pane.getBoundingClientRect().toJSON());
      assert.ok(right <= 960 && top < 700, `${right} ${top}`);
    });

    for (const flags of ["", "--sources"]) {
      testPage(`source text is there only if asked for ${flags}`, `trace report ${flags} samples/perf.data`, async (page) => {
        await show(page, { view: "source", picked: "parse_record" });
        assert.equal((await textOf(page, "#source")).includes("parse_value(2)"), Boolean(flags));
      });
    }

    testPage("a heap without leaks says so", "trace report freed.log", async (page) => {
      await show(page, { weight: "leaked" });
      assert.match(await textOf(page, "#empty"), /No leaks/);
      assert.equal(await textOf(page, "#weight option[value=leaked]"), "not freed");
    });

    testPage("names stay text, and warnings can be folded", "trace report markup.folded --title '</title><b>'", async (page) => {
      await page.click("[data-view=table]");
      const table = await textOf(page, "#functions");
      assert.ok(table.includes(MARKUP) && table.includes("bell\\x07"));
      assert.deepEqual([await page.title(), await page.$("img")], ["</title><b> - trace", null]);
      assert.match(await textOf(page, "#warnings"), /line 3 cannot be parsed/);
      await page.click("#warning-count");
      assert.equal(await isShown(page, "#warning-list"), false);
    });
  });
}
