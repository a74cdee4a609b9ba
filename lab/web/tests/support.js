// Has lagvisor write a page, and opens it in Chromium.

import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

/** @import { Page } from "playwright-core" */

export const LAGVISOR =
  process.env.LAGVISOR ?? fileURLToPath(new URL("../../../target/debug/lagvisor", import.meta.url));

/** A browser, and a folder for its pages. */
export async function startLab() {
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const paths = (process.env.PATH ?? "")
    .split(delimiter)
    .flatMap((folder) => names.map((name) => join(folder, name)));
  const executablePath = process.env.CHROMIUM ?? paths.find((path) => existsSync(path));
  if (!executablePath) throw new Error("chromium is not on the path, and CHROMIUM does not name it");
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu"] });
  const folder = mkdtempSync(join(tmpdir(), "lagvisor-page-"));
  let pages = 0;
  return {
    /**
     * Opens the page of `lagvisor LINE`. `problems` gathers its errors, and its requests for anything else.
     * @param {string} line In which `input` names a file that holds `input`.
     * @param {string} input
     * @param {import("playwright-core").BrowserContextOptions} options
     */
    async open(line, input = "", options = {}) {
      const file = join(folder, `${pages++}.html`);
      writeFileSync(join(folder, "input"), input);
      const words = [...line.split(" "), "--html", file];
      const printed = execFileSync(LAGVISOR, words, { cwd: folder, encoding: "utf8", stdio: "pipe" });
      const page = await browser.newPage({
        viewport: { width: 1400, height: 900 },
        offline: true,
        ...options,
      });
      page.setDefaultTimeout(300_000);
      /** @type {string[]} */
      const problems = [];
      page.on("pageerror", (error) => problems.push(String(error.stack)));
      page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
      page.on("request", (request) => request.isNavigationRequest() || problems.push(request.url()));
      await page.goto(pathToFileURL(file).href);
      await settle(page);
      return { page, printed, problems };
    },
    async close() {
      await browser.close();
      rmSync(folder, { recursive: true });
    },
  };
}

/**
 * Waits until the page has drawn what was done to it, and what followed from that.
 * @param {Page} page
 */
export function settle(page) {
  return page.evaluate(async () => {
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
  });
}

/**
 * The times in view, in milliseconds, and where each time is.
 * @param {Page} page
 */
export async function view(page) {
  await settle(page);
  const axis = await page.locator("#axis").evaluate((axis) => ({ ...axis.dataset }));
  const [from, to, left, right] = [
    Number(axis.from) / 1e6,
    Number(axis.to) / 1e6,
    Number(axis.left),
    Number(axis.right),
  ];
  return {
    from,
    to,
    x: (/** @type {number} */ time) => left + ((time - from) / (to - from)) * (right - left),
  };
}

/**
 * What the tooltip says at each height of a pane, from the top down, with the middle of where it says so.
 * @param {Page} page
 * @param {number} time In milliseconds.
 */
export async function probe(page, time, pane = 0) {
  const x = (await view(page)).x(time);
  const canvas = page.locator(".pane canvas").nth(pane);
  return canvas.evaluate((canvas, x) => {
    const { top, bottom } = canvas.getBoundingClientRect();
    /** @type {{ title: string, x: number, y: number }[]} */
    const found = [];
    for (let y = Math.ceil(top), last = ""; y < bottom; y++) {
      canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: x, clientY: y }));
      const title = document.querySelector("#tooltip:not([hidden]) strong")?.textContent ?? "";
      if (title && title !== last) found.push({ title, x, y });
      else if (title) found[found.length - 1].y += 0.5;
      last = title;
    }
    canvas.dispatchEvent(new PointerEvent("pointerleave"));
    return found;
  }, x);
}

/**
 * How many pixels of a canvas have one of the style sheet's colours, between two places across it.
 * @param {Page} page
 * @param {string} selector
 * @param {string} colour As `wait`, or `tasks 1` for the second of that list.
 */
export async function pixels(page, selector, colour, left = 0, right = Infinity) {
  await settle(page);
  return page
    .locator(selector)
    .first()
    .evaluate(
      (/** @type {HTMLCanvasElement} */ canvas, { colour, left, right }) => {
        const [name, index = 0] = colour.split(" ");
        const hex = getComputedStyle(canvas).getPropertyValue(`--${name}`).trim().split(" ")[Number(index)];
        const wanted = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
        const width = Math.min(right, canvas.width) - left;
        const data = canvas.getContext("2d")?.getImageData(left, 0, width, canvas.height).data ?? [];
        let count = 0;
        for (let at = 0; at < data.length; at += 4) {
          count += Number(
            data[at + 3] > 200 && wanted.every((it, channel) => Math.abs(data[at + channel] - it) < 8),
          );
        }
        return count;
      },
      { colour, left, right },
    );
}

/** A scenario with over a million of the scheduler's events, on 16 CPUs. */
export const MILLION = `
  duration = "2s"
  host.topology = "2x4x2"
  thread = [{ name = "t", count = 40, steps = ["run 10us..100us", "sleep 10us..200us"] }]`;
