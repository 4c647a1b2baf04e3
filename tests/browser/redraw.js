// A benchmark: how long a page takes to sum and draw a new range. Usage: node redraw.js PAGE
// [chromium|firefox]

import { drag, launch, open } from "./browser.js";

const browser = await launch(process.argv[3] ?? "chromium");
const { page } = await open(browser, process.argv[2]);
for (const view of ["flame", "reversed", "tree", "table"]) {
  await page.evaluate((fragment) => (location.hash = fragment), view === "reversed" ? "reversed=true" : `view=${view}`);
  await drag(page, 0.3, 0.6);
  await page.evaluate(() => performance.clearMeasures());
  for (let turn = 1; turn <= 5; turn++) await drag(page, turn / 50, 1 - turn / 50);
  const times = (await page.evaluate(() => performance.getEntriesByName("draw").map((entry) => entry.duration))).sort((a, b) => a - b);
  console.log(`${view}: median ${times[times.length >> 1].toFixed(0)} ms, longest ${times[times.length - 1].toFixed(0)} ms`);
}
await browser.close();
