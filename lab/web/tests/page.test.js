// The page, used as a reader uses it. Times are simulated, so every figure is known.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";

import { MILLION, pixels, probe, settle, startLab, view } from "./support.js";

const lab = await startLab();
after(() => lab.close());

/** Three threads take turns of 30 ms on one CPU. */
const HOGS = `
  duration = "600ms"
  sched.slice = "30ms"
  thread = [{ name = "hog", count = 3, steps = ["run forever"] }]`;

const FTRACE = readFileSync(new URL("../../../tests/fixtures/traces/ftrace.txt", import.meta.url), "utf8");

/**
 * A test of the page of `lagvisor LINE`, which must also raise no error and fetch nothing.
 * @param {string} name
 * @param {string} line
 * @param {string} input
 * @param {(page: import("playwright-core").Page, printed: string) => Promise<void>} body
 */
function testPage(name, line, input, body, options = {}) {
  test(name, async () => {
    const { page, printed, problems } = await lab.open(line, input, options);
    assert.deepEqual(problems, []);
    await body(page, printed);
    await settle(page);
    assert.deepEqual(problems, []);
    await page.close();
  });
}

/**
 * @param {Awaited<ReturnType<typeof probe>>} found
 * @param {RegExp} title
 */
function placeOf(found, title) {
  const place = found.findLast((it) => title.test(it.title));
  assert.ok(place, `${title} is not among ${found.map((it) => it.title)}`);
  return place;
}

testPage(
  "a click on a switch gives its reason, and keys step to the next",
  "run input --platform sim",
  HOGS,
  async (page, printed) => {
    assert.match(await page.innerText("#headline"), /^hog\/\d waited 60.0 ms for CPU 0/);
    await page.keyboard.press("0");
    const { x, y } = placeOf(await probe(page, 45), /^hog\/1 ran for 30.0 ms on CPU 0$/);
    await page.mouse.click(x, y);
    await settle(page);
    const details = await page.innerText("#details");
    for (const fact of [
      /hog\/0 → hog\/1, at 30.0/,
      /slice was over/,
      /earliest deadline/,
      /From \+10.0 ms to −10.0 ms/,
    ]) {
      assert.match(details, fact);
    }
    assert.equal(await page.innerText("#lag-title"), "Lag of hog/1");
    assert.ok((await pixels(page, "#lag", "runs 1")) > 1000);
    await page.keyboard.press("]");
    await settle(page);
    assert.match(await page.innerText("#details"), /hog\/1 → hog\/2, at 60.0/);

    assert.match(await page.innerText("#histograms"), /p50 60.0 ms · p99 60.0 ms · max 60.0 ms/);
    await page.click("#show-tables");
    assert.equal((await page.innerText("#tables")).trim(), printed.trim());
  },
);

testPage(
  "a turn shows the policy's own values as they were at its pick",
  "run input --platform sim --policy decay",
  HOGS,
  async (page) => {
    await page.keyboard.press("0");
    const { x, y } = placeOf(await probe(page, 26), /^hog\/\d ran for 4.00 ms on CPU 0$/);
    await page.mouse.click(x, y);
    await settle(page);
    assert.match(await page.innerText("#details"), /run least of late[^]*usage_us 800\d\./);
  },
);

testPage(
  "the wheel zooms about the pointer, a drag pans, and turns are drawn where they were",
  "run input --platform sim",
  HOGS,
  async (page) => {
    await page.click("#whole");
    const all = await view(page);
    assert.ok(all.from <= 0 && all.to >= 600);
    const [left, right] = [all.x(32), all.x(58)].map(Math.round);
    assert.ok((await pixels(page, ".pane canvas", "tasks 1", left, right)) > 20 * (right - left));
    assert.equal(await pixels(page, ".pane canvas", "tasks 2", left, right), 0);

    const { x, y } = placeOf(await probe(page, 315), /ran for/);
    await page.mouse.move(x, y);
    await page.mouse.wheel(0, -500);
    await page.waitForFunction(() => Number(document.getElementById("axis")?.dataset.from) > 0);
    const near = await view(page);
    assert.ok(near.to - near.from < 200 && Math.abs(near.x(315) - x) < 6);
    await page.mouse.down();
    await page.mouse.move(x - 200, y, { steps: 2 });
    await page.mouse.up();
    assert.ok(Math.abs((await view(page)).x(315) - (near.x(315) - 200)) < 2);
    assert.ok(await page.isHidden("#details"), "a drag is no click");
  },
);

const GUESTS = `
  duration = "20ms"
  host.topology = "2x1x1"
  thread = [{ name = "rival", cpus = "1", start = "10ms", nice = -10, steps = ["run 2ms"], repeat = 1 }]
  until = "duration"
  vm = [{ name = "v", pin = "1", thread = [{ name = "app", steps = ["run forever"] }] }]`;

testPage(
  "a guest's thread shows inside its vCPU, but not while that waits",
  "run input --platform sim",
  GUESTS,
  async (page) => {
    await page.keyboard.press("0");
    const rows = async (/** @type {number} */ time) =>
      (await probe(page, time)).map(({ title }) => title.replace(/ (for )?[\d.]+ [mµ]s/, "")).join("; ");
    assert.match(await rows(5), /CPU 0 was idle; v\/vcpu0 ran on CPU 1; v\/app ran on v\/vcpu0;/);
    assert.match(await rows(11.5), /CPU 0 was idle; rival ran on CPU 1; v\/vcpu0 waited for CPU 1/);
  },
);

testPage(
  "a comparison opens on the worse run's finding, with both on one axis",
  "compare vhost-stall --variant two-cpus --duration 100ms",
  "",
  async (page) => {
    const headline = await page.innerText("#headline");
    const [from, to] = (
      headline.match(/^baseline: helper\/\d waited .* from ([\d.]+) ms to ([\d.]+) ms/) ?? []
    )
      .slice(1)
      .map(Number);
    const shown = await view(page);
    assert.ok(shown.from < from && to < shown.to && shown.to - shown.from < 3 * (to - from), headline);
    assert.match(await page.innerText("#story"), /It had lag .* and deadline/);
    const [before, cured] = [await probe(page, (from + to) / 2, 0), await probe(page, (from + to) / 2, 1)];
    placeOf(before, /^helper\/\d waited [\d.]+ ms/);
    placeOf(cured, /ran for/);
    assert.ok(cured.every(({ title }) => !/^helper\/\d waited [\d.]+ ms/.test(title)));
    assert.equal(await page.inputValue("#rate-name"), "Throughput");
    for (const curve of ["runs 0", "runs 1"]) assert.ok((await pixels(page, "#rate", curve)) > 300);

    await page.selectOption("#findings", { label: "lagvisor: Longest wait" });
    assert.match(await page.innerText("#headline"), /^lagvisor: /);
    assert.notEqual((await view(page)).from, shown.from);
  },
);

const HOSTILE = `</script><img src=x onerror=alert(1)><!--`;

testPage(
  "time that a trace's lost events hide is not drawn as idle",
  "report input",
  `t-1 [000] 1.000: sched_switch: t:1 [120] S ==> swapper/0:0 [120]
   t-0 [000] 1.004: sched_switch: swapper/0:0 [120] R ==> t:1 [120]
   CPU:0 [LOST 9 EVENTS]
   t-1 [000] 1.010: sched_switch: t:1 [120] S ==> swapper/0:0 [120]`,
  async (page) => {
    const { x } = await view(page);
    const idle = (/** @type {number} */ time) =>
      pixels(page, ".pane canvas", "idle", Math.round(x(time)), Math.round(x(time)) + 5);
    assert.ok((await idle(2)) > 0);
    assert.equal(await idle(5), 0);
  },
);

testPage(
  "a trace of Linux has its story and its arrows, and its names stay text",
  "report input",
  FTRACE.replaceAll("kworker/0:1", HOSTILE),
  async (page) => {
    assert.equal(
      await page.innerText("#headline"),
      `${HOSTILE} waited 12.0 ms for CPU 0, from 100.000202 to 100.012202`,
    );
    const { x, y } = placeOf(await probe(page, 6), /waited 12.0 ms for CPU 0$/);
    await page.mouse.click(x, y);
    await page.mouse.move(0, 0);
    await settle(page);
    assert.match(await page.innerText("#details"), /vhost-300 woke it/);
    await page.keyboard.press("Escape");
    assert.equal(await page.locator("img").count(), 0);
    assert.ok(await page.isHidden("#lag-chart"));

    const shown = await view(page);
    const near = (/** @type {string} */ colour, /** @type {number} */ time) =>
      pixels(page, ".pane canvas", colour, Math.round(shown.x(time)) - 5, Math.round(shown.x(time)) + 9);
    assert.ok((await near("ink", 0.202)) > 10 && (await near("move", 12.201)) > 10);
    assert.deepEqual([await near("ink", 2), await near("move", 0.202)], [0, 0]);
    assert.equal(
      await page.evaluate(() => getComputedStyle(document.body).backgroundColor),
      "rgb(18, 21, 27)",
    );
    await page.click("#dark");
    await page.click("#projector");
    assert.equal(
      await page.evaluate(() => getComputedStyle(document.body).backgroundColor),
      "rgb(255, 255, 255)",
    );
    assert.ok((await pixels(page, ".pane canvas", "wait")) > 5000);
  },
  { colorScheme: "dark" },
);

testPage(
  "a run in which nothing waits still has a page",
  "report input",
  FTRACE.split("\n").slice(0, 3).join("\n"),
  async (page) => {
    assert.equal(await page.innerText("#headline"), "No task had to wait for a CPU");
    assert.match(await page.innerText("#warnings"), /no wake-ups/);
    for (const key of ["]", "[", "+", "-", "f", "ArrowLeft"]) await page.keyboard.press(key);
  },
);

testPage(
  "a frame of a million events takes no more drawing than its pixels do",
  "run input --platform sim --json",
  MILLION,
  async (page, printed) => {
    const { switches, migrations, wakeup_ns } = JSON.parse(printed).pools[0];
    assert.ok(switches + migrations + wakeup_ns.count > 1e6);
    await page.evaluate(() => {
      const prototype = /** @type {any} */ (CanvasRenderingContext2D.prototype);
      let calls = 0;
      for (const name of ["fillRect", "rect", "fillText", "drawImage", "stroke", "fill", "lineTo"]) {
        const draw = prototype[name];
        prototype[name] = function (/** @type {unknown[]} */ ...values) {
          calls++;
          return draw.apply(this, values);
        };
      }
      const tick = () => {
        document.body.dataset.most = String(Math.max(calls, Number(document.body.dataset.most ?? 0)));
        calls = 0;
        requestAnimationFrame(tick);
      };
      tick();
    });
    for (const key of "0+++++++++++") {
      await page.keyboard.press(key);
      await settle(page);
    }
    assert.ok((await pixels(page, ".pane canvas", "tasks 0")) > 50_000);
    const most = Number(await page.getAttribute("body", "data-most"));
    assert.ok(most > 100 && most < 5000, `${most} calls in one frame`);
  },
);
