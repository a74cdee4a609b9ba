// Where the site and the program that it is compared with are, and a browser that is on that site.

import { existsSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

import puppeteer from "puppeteer-core";

import { serve } from "../tools/server.js";

/** @import { Page } from "puppeteer-core" */

export const TOP = fileURLToPath(new URL("../..", import.meta.url));
export const SITE = process.env.SITE ?? join(TOP, "target/site-quick");
export const LAGVISOR = process.env.LAGVISOR ?? join(TOP, "target/debug/lagvisor");
/** Whether the site is optimised, and so fast enough for the long tests. */
export const FULL = process.env.FULL !== undefined;
export const ONLY_IN_FULL = { skip: !FULL && "it is in `cargo xtask test site-full`" };

/** @type {import("../web/types.js").Content} */
export const content = JSON.parse(readFileSync(join(SITE, "content.json"), "utf8"));

/** The programs of each browser. Its name in capitals is a variable that may give another. */
const PROGRAMS = {
  chromium: ["chromium", "chromium-browser", "google-chrome"],
  firefox: ["firefox", "firefox-esr"],
};

/**
 * Serves the site, and starts a browser.
 * @param {keyof typeof PROGRAMS} name
 */
export async function start(name) {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const paths = folders.flatMap((folder) => PROGRAMS[name].map((program) => join(folder, program)));
  const executablePath = process.env[name.toUpperCase()] ?? paths.find((path) => existsSync(path));
  if (!executablePath)
    throw new Error(`${name} is not on the path, and ${name.toUpperCase()} does not name it`);
  const isChromium = name === "chromium";
  // Chromium refuses to start as root with its sandbox.
  const args = isChromium ? ["--disable-gpu", ...(process.getuid?.() === 0 ? ["--no-sandbox"] : [])] : [];
  const browser = await puppeteer.launch({
    browser: isChromium ? "chrome" : "firefox",
    executablePath,
    args,
    timeout: 300_000,
    protocolTimeout: 600_000,
  });
  const { server, url } = await serve(SITE, 0);
  /** @type {string[]} */
  const requests = [];
  server.on("request", (request) => requests.push(`${request.method} ${request.url}`));
  return {
    url,
    requests,
    /** A new visitor, who has nothing stored. `problems` gathers errors, and requests for anything outside. */
    async visit(fragment = "", viewport = { width: 1440, height: 900 }, options = {}) {
      const page = await (await browser.createBrowserContext(options)).newPage();
      page.setDefaultTimeout(300_000);
      /** @type {string[]} */
      const problems = [];
      page.on("pageerror", (error) => problems.push(String(error)));
      page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
      page.on("request", (request) => {
        if (/^(http|ws)/.test(request.url()) && !request.url().startsWith(url)) problems.push(request.url());
      });
      await page.setViewport(viewport);
      await page.goto(url + fragment);
      await finished(page);
      return { page, problems };
    },
    async close() {
      await browser.close();
      server.close();
      server.closeAllConnections();
    },
  };
}

/**
 * Waits until no command runs, and says how the last one ended.
 * @param {Page} page
 */
export async function finished(page) {
  const result = await page.waitForSelector("#result[data-state]:not([data-state=running])");
  return result?.evaluate((result) => result.getAttribute("data-state"));
}

/**
 * @param {Page | import("puppeteer-core").Frame} page
 * @param {string} selector
 */
export const text = (page, selector) => page.$eval(selector, (element) => element.textContent ?? "");

/**
 * Types a command and Enter.
 * @param {Page} page
 * @param {string} line
 */
export async function enter(page, line) {
  await page.$eval("input#line", (input, line) => void ((input.value = line), input.focus()), line);
  await page.keyboard.press("Enter");
}

/**
 * The timeline's frame, once it shows its finding.
 * @param {Page} page
 */
export async function timeline(page) {
  const frame = await (await page.waitForSelector("#timeline iframe"))?.contentFrame();
  if (!frame) throw new Error("the timeline has no frame");
  await frame.waitForFunction(
    () => /[a-z] [a-z]/.test(document.querySelector("#headline")?.textContent ?? ""),
    { polling: 20 },
  );
  return frame;
}
