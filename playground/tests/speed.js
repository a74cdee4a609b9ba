// Prints the samples of `cargo xtask bench site`, as JSON. All are in seconds of real time.

import { execFileSync } from "node:child_process";

import { content, LAGVISOR, start, text, TOP } from "./support.js";

/** @import { Page } from "puppeteer-core" */

const ROUNDS = Number(process.env.ROUNDS ?? 1);
/** A network, VMs, and a script. A sweep of one value draws no timeline, on either side. */
const LINES = [
  "sweep vhost-stall --vary duration=200ms",
  "sweep oltp-vs-hogs --vary duration=1s",
  "sweep three-hogs --policy docs/lessons/coin.rhai --vary duration=1000s",
];

/**
 * The time from a click to the frame that shows its result.
 * @param {Page} page
 * @param {string} selector
 */
function timeClick(page, selector) {
  return page.$eval(selector, async (button) => {
    const [began, result] = [performance.now(), document.querySelector("#result")];
    /** @type {HTMLElement} */ (button).click();
    while (result?.getAttribute("data-state") === "running")
      await new Promise((resume) => setTimeout(resume, 5));
    await new Promise(requestAnimationFrame);
    return (performance.now() - began) / 1000;
  });
}

const site = await start("chromium");
const { page } = await site.visit();

/** @type {Record<string, number[][]>} */
const lines = Object.fromEntries(LINES.map((line) => [line, [[], []]]));
for (let round = 0; round < ROUNDS; round++) {
  for (const [line, [installed, browser]] of Object.entries(lines)) {
    const began = performance.now();
    const printed = execFileSync(LAGVISOR, line.split(" "), { cwd: TOP, encoding: "utf8", stdio: "pipe" });
    installed.push((performance.now() - began) / 1000);
    await page.$eval("input#line", (input, line) => void (input.value = `lagvisor ${line}`), line);
    browser.push(await timeClick(page, "#run"));
    if ((await text(page, "#output")) !== printed)
      throw new Error(`the browser did not print the same for ${line}`);
  }
}

/** @type {[string, number[]][]} The slowest command of each lesson. */
const lessons = [];
for (const [path, { title, commands }] of Object.entries(content.pages)) {
  if (!path.startsWith("docs/lessons/") || commands.length === 0) continue;
  await page.goto(`${site.url}#page=${path}`);
  await page.waitForFunction((title) => document.title.startsWith(title), {}, title);
  const samples = commands.map(() => /** @type {number[]} */ ([]));
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, times] of samples.entries())
      times.push(await timeClick(page, `[data-command='${index}']`));
  }
  const least = samples.map((times) => Math.min(...times));
  const slowest = least.indexOf(Math.max(...least));
  lessons.push([
    `${parseInt(title)}: ${commands[slowest].line.slice("lagvisor ".length, 60)}`,
    samples[slowest],
  ]);
}
await site.close();
console.log(JSON.stringify([lines, lessons.sort(([a], [b]) => parseInt(a) - parseInt(b))]));
