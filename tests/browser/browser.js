// Opens a page that `trace` wrote in a headless browser.

import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";

/** @import { Browser, Page } from "puppeteer-core" */

/** Those that the tests run in. */
export const BROWSERS = process.env.BROWSERS?.split(",") ?? ["chromium", "firefox"];

/** @param {string} name */
export function launch(name) {
  if (name === "firefox") return puppeteer.launch({ browser: "firefox", executablePath: process.env.FIREFOX ?? "/usr/bin/firefox-esr" });
  // Chromium refuses to use its sandbox as root.
  const args = ["--disable-background-networking", ...(process.getuid?.() === 0 ? ["--no-sandbox"] : [])];
  return puppeteer.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium", args });
}

/**
 * @param {Browser} browser
 * @param {string} path
 * @returns The page, and its errors and network requests so far.
 */
export async function open(browser, path) {
  const page = await browser.newPage();
  const faults = /** @type {string[]} */ ([]);
  page.on("pageerror", (error) => faults.push(String(error)));
  page.on("request", (request) => /^(file|data):/.test(request.url()) || faults.push(request.url()));
  await page.setViewport({ width: 1280, height: 900 });
  await page.goto(pathToFileURL(path).href);
  await page.waitForSelector("#total[data-value]");
  return { page, faults };
}

/**
 * Goes to a view, as a link to it would.
 * @param {Page} page
 * @param {Record<string, string | boolean>} state
 */
export function show(page, state) {
  const fragment = `#${new URLSearchParams(Object.entries(state).map(([name, value]) => [name, String(value)]))}`;
  return page.evaluate((fragment) => {
    history.replaceState(null, "", fragment);
    dispatchEvent(new PopStateEvent("popstate"));
  }, fragment);
}

/**
 * Does what `page.$$eval` does, in one message to the browser. Puppeteer's own version sends several
 * for each element that it finds, which on a tree of hundreds of rows takes most of a test's time.
 * @template T
 * @param {Page} page
 * @param {string} selector
 * @param {(elements: HTMLElement[]) => T} read Runs in the page, so it can use no variable of ours.
 * @returns {Promise<T>}
 */
export function readAll(page, selector, read) {
  const elements = `[...document.querySelectorAll(${JSON.stringify(selector)})]`;
  return /** @type {Promise<T>} */ (page.evaluate(`(${read})(${elements})`));
}

/** @type {(page: Page, selector: string) => Promise<number>} */
export const valueOf = (page, selector) => readAll(page, selector, ([found]) => Number(found.getAttribute("data-value")));
/** @type {(page: Page, selector: string) => Promise<string>} */
export const textOf = (page, selector) => readAll(page, selector, ([found]) => found.textContent ?? "");
/** @type {(page: Page, selector: string) => Promise<boolean>} */
export const isShown = (page, selector) => readAll(page, selector, ([found]) => found.checkVisibility());

/**
 * Drags across the timeline, between two shares of its width.
 * @param {Page} page
 * @param {number} from
 * @param {number} to
 */
export async function drag(page, from, to) {
  const { left, top, width } = await page.$eval("#plot", (plot) => plot.getBoundingClientRect().toJSON());
  await page.mouse.move(left + width * from, top + 10);
  await page.mouse.down();
  await page.mouse.move(left + width * to, top + 10, { steps: 3 });
  await page.mouse.up();
}
