// The pages of comparisons, of traces, and of runs that are very large or very dull.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { clickAt, placeOf, shows, testPage } from "./reader.js";
import { MILLION, click, pixels, press, probe, text, view } from "./support.js";

/** @type {[string]} */
const STALL = ["compare vhost-stall --variant two-cpus --duration 100ms"];

testPage("a comparison opens on the worse run's finding, with both on one axis", STALL, async (page) => {
  const headline = await text(page, "#headline");
  const length = Number(headline.match(/^baseline: helper\S+ waited (?:for up to )?([\d.]+) ms/)?.[1]);
  const shown = await view(page);
  assert.ok(shown.to - shown.from > length && shown.to - shown.from < 3 * length, headline);
  const middle = (shown.from + shown.to) / 2;
  const [before, cured] = [await probe(page, middle, 0), await probe(page, middle, 1)];
  placeOf(before, /^helper\/\d waited [\d.]+ ms/);
  placeOf(cured, /ran for/);
  assert.ok(cured.every(({ title }) => !/^helper\/\d waited [\d.]+ ms/.test(title)));
  await shows(page, "#rate-readout span", /Gb\/s in view, [\d.]+ Gb\/s overall/);
  for (const curve of ["runs 0", "runs 1"]) assert.ok((await pixels(page, "#rate", curve)) > 300);

  await page.select("#findings", "lagvisor: Longest wait");
  await shows(page, "#headline", /^lagvisor: /);
  assert.notEqual((await view(page)).from, shown.from);
  await click(page, "#histograms .pool:last-child", /baseline/);
  const pool = (await text(page, "#histograms .pool:last-child strong")).replace("*", "");
  for (const part of ["#headline", "#details h2"]) await shows(page, part, pool);
  assert.equal(await text(page, "#story"), "", "the other task's story is closed");
});

for (const [screen, options] of Object.entries({
  projector: { hash: "projector=1", width: 1280, height: 720 },
  phone: { width: 390, height: 844 },
})) {
  testPage(
    `on a ${screen}, a comparison fits the width and every row has room for its name`,
    STALL,
    async (page) => {
      const sizes = await page.evaluate(() => ({
        rem: parseFloat(getComputedStyle(document.documentElement).fontSize),
        overflow: document.documentElement.scrollWidth - innerWidth,
        bottom: document.querySelector("footer")?.getBoundingClientRect().bottom ?? NaN,
        panes: [...document.querySelectorAll("canvas")].flatMap(({ dataset }) =>
          dataset.bars ? [JSON.parse(dataset.bars)] : [],
        ),
      }));
      assert.ok(
        sizes.overflow <= 0 && (screen === "phone" || sizes.bottom <= options.height),
        JSON.stringify(sizes),
      );
      assert.equal(sizes.panes.length, 2);
      for (const bars of sizes.panes)
        assert.ok(bars.length >= 2 && bars[1].turns.top - bars[0].turns.top >= 0.8 * sizes.rem);
      const { from, to, x } = await view(page);
      assert.ok(x(to) - x(from) > 0.7 * options.width);
      await clickAt(page, (from + to) / 2, /^helper\/\d waited/);
      assert.ok(await (await page.$("#details h2"))?.isIntersectingViewport());
    },
    options,
  );
}

testPage(
  "a wait behind halted vCPUs says so, and names the queue that it was on",
  ["compare halted-vcpus --duration 30ms"],
  async (page) => {
    const [, lane] =
      (await text(page, "#headline")).match(/^baseline: \S+ waited .* for (npb\/vcpu\d+),/) ?? [];
    await shows(
      page,
      "#story",
      `queued on ${lane}:`,
      "a halted vCPU is taken for a preempted one",
      new RegExp(`moved to (?!${lane} )`),
    );
    await click(page, "#story", /Select/);
    await shows(
      page,
      "#details",
      `for ${lane}`,
      "a halted vCPU is taken for a preempted one",
      /From 0 to \+\d/,
    );
  },
);

const HUNDRED = `
  duration = "300ms"
  host.topology = 4
  thread = [{ name = "t", count = 100, steps = ["run 1ms", "sleep 20ms"] }]`;

testPage(
  "one task among a hundred can be found, and `--all-tasks` reaches the tables",
  ["run input --platform sim --all-tasks", HUNDRED],
  async (page, printed) => {
    const [, ran, share, p99] = printed.match(/^t\/42 +(\S+ ms) +(\S+%).* (\S+ ms) +\S+ ms +\S+ \S+$/m) ?? [];
    await page.type("#search", "/42");
    await shows(page, "#task-list", new RegExp(`max\\nt/42 \\| ${share} \\| ${p99} \\| .*\\s*$`));
    await click(page, "#task-list", /t\/42/);
    await shows(page, "#followed", /^t\/42/, `ran | ${ran}`, `wait p99 | ${p99}`);
    await page.click("#show-tables");
    assert.equal((await text(page, "#tables-text")).trim(), printed.trim());
  },
);

const LOST = `t-1 [000] 1.000: sched_switch: t:1 [120] S ==> swapper/0:0 [120]
  t-0 [000] 1.004: sched_switch: swapper/0:0 [120] R ==> t:1 [120]
  CPU:0 [LOST 9 EVENTS]
  t-1 [000] 1.010: sched_switch: t:1 [120] S ==> swapper/0:0 [120]`;

testPage(
  "time that a trace's lost events hide is not drawn as idle",
  ["report input", LOST],
  async (page) => {
    const { x } = await view(page);
    const idle = (/** @type {number} */ time) =>
      pixels(page, ".pane canvas", "idle", { left: Math.round(x(time)), right: Math.round(x(time)) + 5 });
    assert.ok((await idle(2)) > 0);
    assert.equal(await idle(5), 0);
    await clickAt(page, 7, /^CPU 0$/);
    await shows(page, "#details", "Events are missing");
    await shows(page, "#figures", "unknown | 60.0%");
  },
);

const FTRACE = readFileSync(new URL("../../../tests/fixtures/traces/ftrace.txt", import.meta.url), "utf8");
const HOSTILE = `</script><img src=x onerror=alert(1)><!--`;

testPage(
  "a trace of Linux has its story and its arrows, and its names stay text",
  ["report input", FTRACE.replaceAll("kworker/0:1", HOSTILE)],
  async (page) => {
    assert.equal(
      await text(page, "#headline"),
      `${HOSTILE} waited 12.0 ms for CPU 0, from 100.000202 to 100.012202`,
    );
    await clickAt(page, 6, /waited 12.0 ms for CPU 0$/);
    await shows(page, "#details", "vhost-300 woke it");
    await press(page, "Escape");
    assert.equal(await page.$("img"), null);
    assert.equal(await text(page, "#lag-chart"), "");

    const shown = await view(page);
    const near = (/** @type {string} */ colour, /** @type {number} */ time) =>
      pixels(page, ".pane canvas", colour, {
        left: Math.round(shown.x(time)) - 5,
        right: Math.round(shown.x(time)) + 9,
      });
    assert.ok((await near("ink", 0.202)) > 10 && (await near("move", 12.201)) > 10);
    assert.deepEqual([await near("ink", 2), await near("move", 0.202)], [0, 0]);
    const ground = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    assert.equal(await ground(), "rgb(18, 21, 27)");
    await page.click("#dark");
    await page.click("#projector");
    assert.equal(await ground(), "rgb(255, 255, 255)");
    assert.ok((await pixels(page, ".pane canvas", "wait")) > 5000);
  },
  { hash: "dark=1" },
);

testPage(
  "a run in which nothing waits still has a page",
  ["report input", FTRACE.split("\n").slice(0, 3).join("\n")],
  async (page) => {
    assert.equal(await text(page, "#headline"), "No task had to wait for a CPU");
    await shows(page, "#warnings", "no wake-ups");
    await press(page, "] [ } { + - f l b z ArrowLeft ArrowDown ArrowDown Enter ] z b l");
  },
);

testPage(
  "a frame of a million events takes no more drawing than its pixels do",
  ["run input --platform sim --json", MILLION],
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
    await press(page, "0 + + + + + + + + + + +");
    assert.ok((await pixels(page, ".pane canvas", "tasks 0")) > 50_000);
    const most = Number(await page.evaluate(() => document.body.dataset.most));
    assert.ok(most > 100 && most < 5000, `${most} calls in one frame`);
  },
  { browsers: ["chromium"] },
);
