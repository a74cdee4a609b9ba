// What a reader does with a page, for the tests that import this. Each such file gets its own browsers.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { BROWSERS, probe, settle, startLab, text } from "./support.js";

/** @import { Page } from "puppeteer-core" */

export const lab = startLab();
after(() => lab.close());

/**
 * A test of the page of `lagvisor LINE`, which must also raise no error and fetch nothing.
 * @param {string} name
 * @param {[line: string, input?: string]} command
 * @param {(page: Page, printed: string) => Promise<void>} body
 * @param {Parameters<typeof lab.open>[2] & { browsers?: typeof BROWSERS }} options
 */
export function testPage(name, command, body, options = {}) {
  for (const browser of options.browsers ?? BROWSERS) {
    test(`${browser}: ${name}`, async () => {
      const { file, printed } = lab.write(...command);
      const { page, problems } = await lab.open(browser, file, options);
      assert.deepEqual(problems, []);
      await body(page, printed);
      await settle(page);
      assert.deepEqual(problems, []);
      await page.close();
    });
  }
}

/**
 * @param {Awaited<ReturnType<typeof probe>>} found
 * @param {RegExp} title
 */
export function placeOf(found, title) {
  const place = found.findLast((it) => it.height > 2 && title.test(it.title));
  assert.ok(place, `${title} is not among ${found.map((it) => it.title)}`);
  return { x: place.x, y: place.y + (place.height >> 1) };
}

/**
 * Clicks what has this title at a time, in milliseconds.
 * @param {Page} page
 * @param {number} time
 * @param {RegExp} title
 */
export async function clickAt(page, time, title) {
  const { x, y } = placeOf(await probe(page, time), title);
  await page.mouse.click(x, y);
  await page.mouse.move(1, 1);
  await settle(page);
}

/**
 * @param {Page} page
 * @param {string} selector
 * @param {...(RegExp | string)} facts
 */
export async function shows(page, selector, ...facts) {
  const shown = await text(page, selector);
  for (const fact of facts) {
    assert.ok(
      typeof fact === "string" ? shown.includes(fact) : fact.test(shown),
      `${fact} is not in:\n${shown}`,
    );
  }
}
