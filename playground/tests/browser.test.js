// The playground as a visitor uses it. With SCREENSHOTS=FOLDER, each state is also saved there as a picture.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { after, before, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { encode } from "../web/link.js";
import {
  content,
  enter,
  finished,
  LAGVISOR,
  ONLY_IN_FULL,
  SITE,
  start,
  text,
  timeline,
  TOP,
} from "./support.js";

/** @import { KeyInput, Page } from "puppeteer-core" */

/** A run that is over at once. */
const SHORT = "#run=lagvisor+run+three-hogs+--platform+sim";

/** The visits that take long on an unoptimised build. */
const SLOW = /^(an assignment|a long run|a phone)/;

/** @type {(line: string, cwd?: string) => string} */
const installed = (line, cwd = TOP) =>
  execFileSync(LAGVISOR, line.split(" "), { cwd, encoding: "utf8", stdio: "pipe" });

/** @param {Page} page */
const lineOf = (page) => page.$eval("input#line", (input) => input.value);

/**
 * @param {Page} page
 * @param {KeyInput} key
 */
async function withControl(page, key) {
  const modifier = process.platform === "darwin" ? "Meta" : "Control";
  await page.keyboard.down(modifier);
  await page.keyboard.press(key);
  await page.keyboard.up(modifier);
}

/**
 * Replaces the editor's text.
 * @param {Page} page
 * @param {string} pasted
 */
async function write(page, pasted) {
  await page.focus(".cm-content");
  await withControl(page, "a");
  await page.$eval(
    ".cm-content",
    (editor, pasted) => {
      const event = new ClipboardEvent("paste", { clipboardData: new DataTransfer(), bubbles: true });
      event.clipboardData?.setData("text/plain", pasted);
      editor.dispatchEvent(event);
    },
    pasted,
  );
}

/**
 * @param {Page} page
 * @param {string} selector
 */
async function press(page, selector) {
  await page.click(selector);
  return finished(page);
}

for (const name of /** @type {const} */ (["chromium", "firefox"])) {
  describe(name, name === "firefox" ? ONLY_IN_FULL : {}, () => {
    /** @type {Awaited<ReturnType<typeof start>>} */
    let site;
    before(async () => (site = await start(name)));
    after(() => site.close());

    /** @type {(page: Page, state: string) => Promise<unknown>} */
    const picture = async (page, state) => {
      if (!process.env.SCREENSHOTS) return;
      await sleep(1000);
      return page.screenshot({ path: `${join(process.env.SCREENSHOTS, `${name}-${state}`)}.png` });
    };

    /**
     * A test with a new visitor, whose page must have no error and ask for nothing outside.
     * @param {string} title
     * @param {string} fragment
     * @param {(page: Page) => Promise<void>} body
     * @param {{ width: number, height: number }} [viewport]
     */
    const visit = (title, fragment, body, viewport) =>
      test(title, SLOW.test(title) ? ONLY_IN_FULL : {}, async () => {
        const { page, problems } = await site.visit(fragment, viewport);
        await body(page);
        assert.deepEqual(problems, []);
        await page.browserContext().close();
      });

    visit("it opens on a failure beside its cure, and the form changes the command", "", async (page) => {
      assert.equal(
        await text(page, "#output"),
        installed("compare nine-on-eight --policy baseline --policy lagvisor"),
      );
      assert.match(await text(await timeline(page), "#headline"), /baseline/);
      const files = ["scenarios", "scenarios/suite"].flatMap((folder) => readdirSync(join(TOP, folder)));
      const builtIn = files.filter((file) => file.endsWith(".toml"));
      assert.equal((await page.$$("#scenario option")).length, builtIn.length);
      await picture(page, "opening");

      await page.select("#scenario", "three-hogs");
      await press(page, "[id='policy policy.rhai']");
      assert.equal(await lineOf(page), "lagvisor compare three-hogs --policy lagvisor --policy policy.rhai");
      assert.match(await text(page, "#output"), /lagvisor +policy\.rhai/);
      await page.click("#form summary");
      await page.select("[id='switch tickless']", "true,false");
      assert.equal(await finished(page), "done");
      assert.match(await text(page, "#output"), /policy\.rhai +false/);
      await picture(page, "switches");
    });

    visit("errors are marked at their place, and edits survive a reload", SHORT, async (page) => {
      await write(page, '[[thread]]\nname = "é😀"\nsteps = ["run 1ms"]\nwieght = 3\n');
      await page.waitForSelector(".cm-lintRange-error");
      assert.equal(await text(page, ".cm-lintRange-error"), "wieght");
      assert.match(await text(page, "#problem"), /^Line 4: [^]*did you mean `weight`/);
      await picture(page, "error");

      await write(page, 'duration = "50ms"\n[[thread]]\nname = "mine"\ncount = 2\nsteps = ["run 1ms"]\n');
      await page.click("[id='tab policy.rhai']");
      await write(page, "fn turn(task) { ms(1) }\nfn order(task) { task.levle }\n");
      await enter(page, "lagvisor run three-hogs --policy policy.rhai");
      assert.equal(await finished(page), "failed");
      assert.match(await text(page, "#errors"), /mine\/0 has no `levle`/);
      assert.equal(await text(page, ".cm-lintRange-error"), "levle");
      await picture(page, "failure");

      await page.goto(site.url);
      await page.select("#scenario", "three-hogs");
      await page.waitForFunction(() => location.hash.includes("three-hogs"));
      // Firefox gives up a reload if the timeline's frame begins to load meanwhile.
      await finished(page);
      await page.reload();
      assert.equal(await finished(page), "done");
      assert.match(await text(page, "#output"), /mine\/1/);
      page.on("dialog", (dialog) => dialog.accept());
      await page.click("#revert");
      await page.focus(".cm-content");
      await withControl(page, "Enter");
      await finished(page);
      assert.match(await text(page, "#output"), /hog\/2/);
    });

    visit("a long run shows its progress, and can be stopped", SHORT, async (page) => {
      await enter(page, "lagvisor run three-hogs --duration 1000000s");
      await page.waitForFunction(() =>
        /\d.* of at most/.test(document.querySelector("#caption")?.textContent ?? ""),
      );
      await picture(page, "running");
      assert.equal(await press(page, "#stop"), "stopped");
      await enter(page, "lagvisor run stream --set 'vm.*.net.queues=64'");
      assert.equal(await finished(page), "failed");
      assert.match(await text(page, "#errors"), /too large for a browser[^]*install lagvisor/);
      await picture(page, "refused");
    });

    visit(
      "a lesson's commands run, and its links open its files",
      "#page=docs/lessons/README.md",
      async (page) => {
        await picture(page, "lessons");
        await page.click("#reader a[href$='1-round-robin.md']");
        await page.waitForSelector("[data-command]");
        await page.click("[data-file$='convoy.toml']");
        assert.match(await text(page, ".cm-content"), /name = "long"/);
        await press(page, "[data-command='0']");
        assert.equal(
          await text(page, "#output"),
          installed("run docs/lessons/convoy.toml --platform sim --policy fifo"),
        );
        await picture(page, "lesson");
      },
    );

    visit("an assignment is written and marked", "#page=assignments/mlfq/README.md", async (page) => {
      await press(page, "#run-edited");
      assert.match(await text(page, "#output"), /policy\.rhai lost/);
      await picture(page, "assignment");
      assert.equal(await press(page, "#output button"), "done");
      assert.match(await lineOf(page), /^lagvisor run .* --policy policy\.rhai/);
      await write(page, readFileSync(join(TOP, "assignments/solutions/mlfq.rhai"), "utf8"));
      await press(page, "[data-command='0']");
      assert.match(await text(page, "#output"), /policy\.rhai +(\d+) of \1 /);
    });

    visit("a dropped trace is read, and goes nowhere", "#page=trace", async (page) => {
      const path = join(TOP, "tests/fixtures/traces/linux-6.12.txt");
      const before = site.requests.length;
      await page.evaluate(
        (trace) => {
          const dataTransfer = new DataTransfer();
          dataTransfer.items.add(new File([trace], "linux-6.12.txt"));
          document.body.dispatchEvent(new DragEvent("dragenter", { dataTransfer, bubbles: true }));
          document.elementFromPoint(700, 400)?.dispatchEvent(new DragEvent("drop", { dataTransfer }));
        },
        readFileSync(path, "utf8"),
      );
      assert.equal(await finished(page), "done");
      assert.equal(await text(page, "#output"), installed("report linux-6.12.txt", dirname(path)));
      await timeline(page);
      await picture(page, "trace");
      assert.deepEqual(
        site.requests.slice(before).filter((it) => it !== "GET /worker.js"),
        [],
      );
      assert.deepEqual(await page.evaluate(() => [location.hash, localStorage.length]), ["#page=trace", 0]);
    });

    visit("a link holds the files and the view", SHORT, async (page) => {
      await page.click("[id='tab policy.rhai']");
      await write(page, "fn order(task) { 0 }\nfn turn(task) { ms(77) }\n");
      await press(page, "#run-edited");
      assert.match(await text(page, "#output"), /policy policy\.rhai/);
      const frame = await timeline(page);
      await frame.click("#zoom-in");
      await page.waitForFunction(() => location.hash.includes("view="));
      /** @param {Page} page */
      const seen = async (page) => [
        await text(page, "#output"),
        await (await timeline(page)).$eval("#axis", (axis) => axis.getAttribute("data-from")),
      ];
      const other = await site.visit(await page.evaluate(() => location.hash));
      const [output, from] = await seen(page);
      assert.equal(await text(other.page, "#output"), output);
      await (await timeline(other.page)).waitForSelector(`#axis[data-from='${from}']`);
      assert.equal(await other.page.evaluate(() => localStorage.length), 0);
      await other.page.browserContext().close();
    });

    const cannotSave = name === "firefox" && "the driver cannot give Firefox a folder for downloads";
    test("the timeline is saved as a picture", { skip: cannotSave || ONLY_IN_FULL.skip }, async (context) => {
      const downloadPath = mkdtempSync(join(tmpdir(), "lagvisor-site-"));
      context.after(() => rmSync(downloadPath, { recursive: true }));
      const { page } = await site.visit(SHORT, undefined, {
        downloadBehavior: { policy: "allow", downloadPath },
      });
      await (await timeline(page)).click("#save");
      const saved = join(downloadPath, "three-hogs.png");
      for (let tries = 0; tries < 1000 && !existsSync(saved); tries++) await sleep(100);
      assert.equal(readFileSync(saved, "latin1").slice(1, 4), "PNG");
      await page.browserContext().close();
    });

    test("what a link holds stays text", async () => {
      const markup = "<img src=x id=made></script><b id=made>";
      const scenario = content.files["scenarios/three-hogs.toml"].replace(
        /^title = .*/m,
        `title = "${markup}"`,
      );
      const path = "<b id=made>.toml";
      const { page, problems } = await site.visit(
        await encode({
          page: markup,
          line: `lagvisor run '${path}'`,
          view: markup,
          files: [[path, scenario]],
        }),
      );
      const frame = await timeline(page);
      assert.ok((await text(page, "#output")).includes(markup));
      assert.ok((await text(frame, "body")).includes(markup));
      assert.deepEqual([await page.$("#made"), await frame.$("#made"), problems], [null, null, []]);
      await page.browserContext().close();
    });

    visit(
      "the keyboard reaches every control, and the modes reach the timeline",
      SHORT,
      async (page) => {
        const reached = new Set();
        while (!reached.has("show-text") && reached.size < 100) {
          await page.keyboard.press("Tab");
          const id = await page.evaluate(
            () => document.activeElement?.id || document.activeElement?.outerHTML.slice(0, 70),
          );
          assert.ok(!reached.has(id), `the focus stays on ${id}`);
          reached.add(id);
          if (id === "dark" || id === "projector") await page.keyboard.press("Enter");
        }
        for (const id of ["share", "scenario", "policy cfs", "tab policy.rhai", "download", "line"])
          assert.ok(reached.has(id), id);
        await (await timeline(page)).waitForSelector("html.dark.projector");
        await picture(page, "projector");
      },
      { width: 1280, height: 720 },
    );

    visit(
      "a phone shows the result or the panel, each within its width",
      SHORT,
      async (page) => {
        const shown = () =>
          page.evaluate(() => {
            const width = (/** @type {string} */ id) => document.getElementById(id)?.offsetWidth;
            return [width("side"), width("result"), document.documentElement.scrollWidth];
          });
        assert.deepEqual(await shown(), [0, 390, 390]);
        await picture(page, "phone-result");
        await page.click("#panel");
        assert.deepEqual(await shown(), [390, 0, 390]);
        await picture(page, "phone-panel");
        await press(page, "#run-edited");
        assert.deepEqual(await shown(), [0, 390, 390]);
      },
      { width: 390, height: 780 },
    );
  });
}

test("the site names no other host to load from", () => {
  assert.doesNotMatch(
    readFileSync(join(SITE, "index.html"), "utf8") + readFileSync(join(SITE, "style.css"), "utf8"),
    /\/\/\w/,
  );
});
