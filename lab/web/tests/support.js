// Has lagvisor write a page, and opens it in Chromium or Firefox.

import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

import puppeteer from "puppeteer-core";

/** @import { Browser, KeyInput, Page } from "puppeteer-core" */

export const LAGVISOR =
  process.env.LAGVISOR ?? fileURLToPath(new URL("../../../target/debug/lagvisor", import.meta.url));

/** The names that each browser's program may have. The variable of its own name, in capitals, overrides them. */
const PROGRAMS = {
  chromium: ["chromium", "chromium-browser", "google-chrome"],
  firefox: ["firefox-esr", "firefox"],
};

/** @typedef {keyof typeof PROGRAMS} BrowserName */

/** @type {BrowserName[]} */
export const BROWSERS = ["chromium", "firefox"];

/** @param {BrowserName} name */
function launch(name) {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const paths = PROGRAMS[name].flatMap((program) => folders.map((folder) => join(folder, program)));
  const executablePath = process.env[name.toUpperCase()] ?? paths.find((path) => existsSync(path));
  if (!executablePath)
    throw new Error(`${name} is not on the path, and ${name.toUpperCase()} does not name it`);
  const patience = { timeout: 300_000, protocolTimeout: 300_000 };
  if (name === "firefox") return puppeteer.launch({ browser: "firefox", executablePath, ...patience });
  // Chromium refuses to start as root with its sandbox.
  const args = ["--disable-gpu", ...(process.getuid?.() === 0 ? ["--no-sandbox"] : [])];
  return puppeteer.launch({ executablePath, args, ...patience });
}

/** A folder for pages, and each browser once it is needed. */
export function startLab() {
  const folder = mkdtempSync(join(tmpdir(), "lagvisor-page-"));
  /** @type {Map<BrowserName, Promise<Browser>>} */
  const browsers = new Map();
  /** @type {Map<string, { file: string, printed: string }>} */
  const written = new Map();
  return {
    /**
     * The page of `lagvisor LINE`, and what that printed. Each is run once.
     * @param {string} line In which `input` names a file that holds `input`.
     */
    write(line, input = "") {
      let result = written.get(line + input);
      if (!result) {
        const file = join(folder, `${written.size}.html`);
        writeFileSync(join(folder, "input"), input);
        const words = [...line.split(" "), "--html", file];
        result = {
          file,
          printed: execFileSync(LAGVISOR, words, { cwd: folder, encoding: "utf8", stdio: "pipe" }),
        };
        written.set(line + input, result);
      }
      return result;
    },

    /**
     * Opens a page. `problems` gathers its errors, and its requests for anything else.
     * @param {BrowserName} name
     * @param {string} file
     * @param {{ hash?: string, width?: number, height?: number }} options
     */
    async open(name, file, { hash = "", width = 1400, height = 900 } = {}) {
      const browser = browsers.get(name) ?? launch(name);
      browsers.set(name, browser);
      const page = await (await browser).newPage();
      await page.setViewport({ width, height });
      page.setDefaultTimeout(300_000);
      /** @type {string[]} */
      const problems = [];
      page.on("pageerror", (error) =>
        problems.push(error instanceof Error ? String(error.stack) : String(error)),
      );
      page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
      page.on("request", (request) => {
        if (!request.isNavigationRequest() && !request.url().startsWith("data:"))
          problems.push(request.url());
      });
      await page.goto(`${pathToFileURL(file).href}${hash && `#${hash}`}`);
      await settle(page);
      return { page, problems };
    },

    async close() {
      for (const browser of browsers.values()) await (await browser).close();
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
 * The text that an element shows, with ` | ` between the cells of a table. It is empty if that is hidden.
 * @param {Page} page
 * @param {string} selector
 */
export async function text(page, selector) {
  await settle(page);
  const shown = await page.$eval(selector, (it) =>
    it instanceof HTMLElement && it.checkVisibility() ? it.innerText : "",
  );
  return shown.replaceAll("\t", " | ");
}

/**
 * Presses each of some keys, which have spaces between them.
 * @param {Page} page
 * @param {string} keys
 */
export async function press(page, keys) {
  for (const key of keys.split(" ")) {
    await page.keyboard.press(/** @type {KeyInput} */ (key));
    await settle(page);
  }
}

/**
 * Clicks the first button within `selector` whose text matches.
 * @param {Page} page
 * @param {string} selector
 * @param {RegExp} label
 */
export async function click(page, selector, label) {
  await settle(page);
  const labels = await page.$$eval(`${selector} button`, (all) => all.map((it) => it.textContent ?? ""));
  const button = (await page.$$(`${selector} button`))[labels.findIndex((it) => label.test(it))];
  if (!button) throw new Error(`${label} is not among ${labels}`);
  await button.click();
  await settle(page);
}

/**
 * The times in view, in milliseconds, and where each time is.
 * @param {Page} page
 */
export async function view(page) {
  await settle(page);
  const axis = await page.$eval("canvas#axis", (axis) => ({ ...axis.dataset }));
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
 * What the tooltip says at each height of a pane, from the top down, with where it says so.
 * @param {Page} page
 * @param {number} time In milliseconds.
 */
export async function probe(page, time, pane = 0) {
  const x = Math.round((await view(page)).x(time));
  const canvas = (await page.$$(".pane canvas"))[pane];
  return canvas.evaluate((canvas, x) => {
    const { top, bottom } = canvas.getBoundingClientRect();
    /** @type {{ title: string, x: number, y: number, height: number }[]} */
    const found = [];
    for (let y = Math.ceil(top), last = ""; y < bottom; y++) {
      canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: x, clientY: y }));
      const title = document.querySelector("#tooltip:not([hidden]) strong")?.textContent ?? "";
      if (title && title !== last) found.push({ title, x, y, height: 0 });
      if (title) found[found.length - 1].height++;
      last = title;
    }
    canvas.dispatchEvent(new PointerEvent("pointerleave"));
    return found;
  }, x);
}

/**
 * How many pixels of a canvas have one of the style sheet's colours, within a box.
 * @param {Page} page
 * @param {string} selector
 * @param {string} colour As `wait`, or `tasks 1` for the second of that list.
 * @param {{ left?: number, right?: number, top?: number, height?: number }} box
 */
export async function pixels(page, selector, colour, box = {}) {
  await settle(page);
  return page.$eval(
    selector,
    (canvas, colour, box) => {
      if (!(canvas instanceof HTMLCanvasElement)) throw new Error("not a canvas");
      const { left = 0, right = canvas.width, top = 0, height = canvas.height } = box;
      const [name, index = 0] = colour.split(" ");
      const hex = getComputedStyle(canvas).getPropertyValue(`--${name}`).trim().split(" ")[Number(index)];
      const wanted = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
      const data = canvas.getContext("2d")?.getImageData(left, top, right - left, height).data ?? [];
      let count = 0;
      for (let at = 0; at < data.length; at += 4) {
        count += Number(
          data[at + 3] > 200 && wanted.every((it, channel) => Math.abs(data[at + channel] - it) < 8),
        );
      }
      return count;
    },
    colour,
    box,
  );
}

/** A scenario with over a million of the scheduler's events, on 16 CPUs. */
export const MILLION = `
  duration = "2s"
  host.topology = "2x4x2"
  thread = [{ name = "t", count = 40, steps = ["run 10us..100us", "sleep 10us..200us"] }]`;
