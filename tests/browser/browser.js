// Opens a page that `trace` wrote in headless Chromium.

import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";

/** @import { Browser, Page } from "puppeteer-core" */

export function launch() {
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
