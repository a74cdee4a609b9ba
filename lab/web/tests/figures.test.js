// What the page draws and prints equals the report of the same run, wherever that ran.

import assert from "node:assert/strict";
import { accessSync, constants, readFileSync } from "node:fs";
import { after, describe, test } from "node:test";

import { decisionOf, waitsAt } from "../src/decisions.js";
import { describe as describeHit } from "../src/describe.js";
import { duration, quantity, typeset } from "../src/format.js";
import { MOVE, Run, TURN } from "../src/run.js";
import { BROWSERS, click, pixels, startLab, text, view } from "./support.js";

const lab = startLab();
after(() => lab.close());

/** Threads that migrate, wait for a quota and wake each other, with a warm-up. */
const THREADS = `
  duration = "400ms"
  warmup = "100ms"
  host.topology = 2
  group = [{ name = "capped", quota = "5ms", period = "20ms" }]
  thread = [
    { name = "hog", count = 2, steps = ["run forever"] },
    { name = "capped", group = "capped", steps = ["run forever"] },
    { name = "ask", steps = ["run 200us", "post asked", "wait answered", "sleep 300us"] },
    { name = "answer", steps = ["wait asked", "run 100us..900us", "post answered"] },
  ]`;

/** The same beside a VM, whose vCPUs both wait and halt. */
const MIXED = `${THREADS}
  vm = [{ name = "v", vcpus = 2, thread = [{ name = "app", count = 3, steps = ["run 2ms", "sleep 1ms..6ms"] }] }]`;

const fixture = (/** @type {string} */ name) =>
  readFileSync(new URL(`../../../tests/fixtures/traces/${name}`, import.meta.url), "utf8");

/** `b` waits on CPU 0 and then on CPU 1, where events are lost, so no part of that wait counts. */
const LOST = `
  a-1 [000] 1.000: sched_switch: swapper/0:0 [120] R ==> a:1 [120]
  c-3 [001] 1.000: sched_switch: swapper/1:0 [120] R ==> c:3 [120]
  a-1 [000] 1.001: sched_wakeup: b:2 [120] CPU:000
  a-1 [000] 1.004: sched_migrate_task: comm=b pid=2 prio=120 orig_cpu=0 dest_cpu=1
  CPU:1 [LOST 9 EVENTS]
  c-3 [001] 1.008: sched_switch: c:3 [120] R ==> b:2 [120]
  b-2 [001] 1.010: sched_switch: b:2 [120] S ==> c:3 [120]`;

const ON_LINUX = "run input --platform linux";

/** Any other failure is left for the tests to find. */
function whyNoLinux() {
  try {
    lab.write(`${ON_LINUX} --json`, THREADS);
    return false;
  } catch (error) {
    return String(error).match(/cannot get Debian's Linux.*/)?.[0] ?? false;
  }
}

function whyNoKvm() {
  try {
    accessSync("/dev/kvm", constants.R_OK | constants.W_OK);
    return process.arch !== "x64" && "KVM needs x86_64";
  } catch {
    return "/dev/kvm cannot be opened";
  }
}

/**
 * `explained` says that the scheduler gives the numbers of each pick, and `isLinux` that there is no lag.
 * @type {{ name: string, line: string, input?: string, skip?: string | boolean, explained?: boolean, isLinux?: boolean }[]}
 */
const SOURCES = [
  { name: "the simulator", line: "run input --platform sim", input: MIXED, explained: true },
  {
    name: "the simulator, under cfs",
    line: "run input --platform sim --policy cfs",
    input: MIXED,
    explained: true,
  },
  { name: "the simulator's network", line: "run ping-pong --platform sim --duration 110ms", explained: true },
  {
    name: "QEMU's virtual clock",
    line: "run input --arch x86_64 --clock virtual",
    input: MIXED,
    explained: true,
  },
  { name: "QEMU's real clock", line: "run input --arch s390x", input: MIXED },
  { name: "KVM", line: "run input --platform kvm", input: MIXED, skip: whyNoKvm() },
  { name: "Linux", line: ON_LINUX, input: THREADS, skip: whyNoLinux(), isLinux: true },
  { name: "a trace of Linux", line: "report input", input: fixture("ftrace.txt"), isLinux: true },
  { name: "a trace with lost events", line: "report input", input: LOST, isLinux: true },
];

/**
 * @param {number} drawn
 * @param {number} reported
 * @param {number} slack
 * @param {string} what
 */
function near(drawn, reported, slack, what) {
  assert.ok(
    Math.abs(drawn - reported) <= slack,
    `${what}: the page has ${drawn}, and the report ${reported}`,
  );
}

/**
 * The time that the turns of `track` have after the warm-up.
 * @param {Run} run
 * @param {import("../src/track.js").Track} track
 */
function busyTime(run, track) {
  let sum = 0;
  track.each(run.counted, Infinity, (from, to, mark) => (sum += run.kind(mark) === TURN ? to - from : 0));
  return sum;
}

for (const { name, line, input, skip, explained, isLinux } of SOURCES) {
  describe(name, { skip }, () => {
    const load = () => {
      const { file, printed } = lab.write(`${line} --json`, input);
      const json = readFileSync(file, "utf8").match(/<script id="data"[^>]*>(.*?)<\/script>/s)?.[1];
      const [run, report] = [new Run(JSON.parse(json ?? "").runs[0]), JSON.parse(printed)];
      /** @type {any[]} */
      const tasks = report.tasks;
      return { file, run, report, tasks, measured: report.elapsed_ns - report.warmup_ns };
    };

    test("each row has the report's run time, waits and stolen time", () => {
      const { run, report, tasks } = load();
      // Linux tells only how much it took, so the report and the page may charge different threads of a guest.
      const unplaced = (run.data.rates.find((it) => it.name === "Taken by Linux")?.values ?? []).length > 0;
      tasks.forEach((task, index) => {
        const { running, waiting, stolen } = run.spent(index, run.counted, Infinity);
        if (!(unplaced && task.guest)) near(running, task.run_ns, 0, `${task.name} ran`);
        if (!unplaced && task.guest) near(stolen, task.steal_ns, 0, `stolen from ${task.name}`);
        const { count, mean, max } = task.wait_ns;
        near(waiting, mean * count, count, `${task.name} waited`);
        let longest = 0;
        run
          .track("byTask", index, "waits")
          .each(run.counted, Infinity, (from, to) => (longest = Math.max(longest, to - from)));
        near(longest, max, 0, `the longest wait of ${task.name}`);
      });
      for (const { id, busy_ns } of report.cpus) {
        const lane = run.data.lanes.findIndex((lane) => lane.vcpu === null && lane.number === id);
        for (const track of [run.onLane(lane), run.inside(lane)])
          near(busyTime(run, track), busy_ns, 0, `CPU ${id}`);
      }
      assert.ok(tasks.some((task) => task.wait_ns.max > 0) && tasks.some((task) => task.run_ns > 0));
    });

    test("each curve has the report's mean", () => {
      const { run } = load();
      for (const { name, unit, overall, start, width, values } of run.data.rates.filter(
        (rate) => rate.overall,
      )) {
        // The warm-up ends within one bin.
        const first = Math.max(0, Math.floor((run.counted - start) / width));
        const mean = (/** @type {number} */ from) =>
          (values.slice(from).reduce((sum, it) => sum + it, 0) * width) / (run.data.end - run.counted);
        const number = (/** @type {string} */ text) => parseFloat(text.replaceAll(",", ""));
        const [least, most] = [mean(first + 1), mean(first)].map((it) => number(quantity(it, unit)));
        const reported = number(overall ?? "");
        assert.ok(
          least <= reported && reported <= most,
          `${name} is ${least} to ${most}, and not ${overall}`,
        );
      }
      assert.ok(run.data.rates.find((rate) => rate.name === "CPUs busy")?.overall);
    });

    test(
      isLinux ? "there is no lag" : "each chart of lag reaches the report's least and most, and no further",
      () => {
        const { run, tasks } = load();
        assert.equal(run.hasLag, !isLinux);
        tasks.forEach(({ name, lag_ns }, index) => {
          let [least, most] = [Infinity, -Infinity];
          run.eachLag(index, run.counted, Infinity, (_, from, to, begins, ends) => {
            const lags = [...(from > run.counted ? [begins] : []), ...(to >= run.counted ? [ends] : [])];
            [least, most] = [Math.min(least, ...lags), Math.max(most, ...lags)];
          });
          if (!lag_ns) return;
          near(least, lag_ns.min, 1 + Math.abs(least) / 1e6, `the least lag of ${name}`);
          near(most, lag_ns.max, 1 + Math.abs(most) / 1e6, `the most lag of ${name}`);
        });
      },
    );

    test("every mark and every lane has a story with nothing missing in it", () => {
      const { run } = load();
      const step = Math.ceil(run.flags.length / 500);
      for (let mark = 0; mark < run.flags.length; mark += step) {
        const [lane, at] = [run.lane[mark], run.to[mark]];
        for (const it of run.kind(mark) === MOVE ? [-1] : [mark, -1]) {
          const { title, summary, parts } = describeHit({ run, lane, at, mark: it });
          assert.doesNotMatch(
            JSON.stringify([title, summary, parts()]),
            /undefined|NaN|null|Infinity|[:,] \.| as \.|until \./,
          );
        }
      }
    });

    if (!isLinux) {
      test("each switch has its queue, and under EEVDF the winner is eligible and has the earliest deadline", () => {
        const { run, report } = load();
        let contested = 0;
        run.flags.forEach((_, turn) => {
          if (run.kind(turn) !== TURN || run.other[turn] >= 0) return;
          const [winner, ...losers] = decisionOf(run, turn).candidates;
          assert.equal(winner.task, run.task[turn]);
          const why = run.data.marks.phrases[run.why[turn]];
          if (why.includes("handed")) return;
          assert.equal(Number.isNaN(winner.deadline), !explained);
          for (const wait of waitsAt(run, run.lane[turn], run.from[turn])) {
            const isQueued =
              run.from[wait] < run.from[turn] && !run.data.marks.phrases[run.why[wait]].includes("quota");
            // On the real clock a move takes time, and the wait is drawn on the old CPU until the task arrives.
            const isOnItsWay = () =>
              report.clock === "real" &&
              run.from.some(
                (from, next) =>
                  from === run.to[wait] &&
                  run.task[next] === run.task[wait] &&
                  run.lane[next] !== run.lane[wait],
              );
            const isListed = losers.some(({ task }) => task === run.task[wait]);
            assert.ok(!isQueued || isListed || isOnItsWay(), `turn ${turn}`);
          }
          contested += losers.length;
          if (report.policy !== "lagvisor") return;
          // EEVDF passes over the task that has just run, if that is owed exactly nothing.
          const last = run.task[run.track("byLane", run.lane[turn], "turns").markAt(run.from[turn] - 0.5, 0)];
          const isBetter = (/** @type {typeof winner} */ it) =>
            it.eligible && it.deadline < winner.deadline && !(it.task === last && it.lag === 0);
          assert.ok(winner.eligible, `turn ${turn} went to a lag of ${winner.lag}`);
          assert.ok(!losers.some(isBetter), `turn ${turn}: ${JSON.stringify([winner, losers])}`);
        });
        assert.ok(contested > 10);
      });
    }

    // Browsers differ in how they draw, and not by where a run was.
    for (const browser of name === SOURCES[0].name ? BROWSERS : BROWSERS.slice(0, 1)) {
      test(`in ${browser}, a colour's area is its share of the time, and the figures are the report's`, async () => {
        const { file, run, report, tasks, measured } = load();

        const hash = `view=${run.counted}.${run.data.end}`;
        const { page, problems } = await lab.open(browser, file, { hash, height: 1200 });
        // Labels and arrows would cover a part of the rows.
        await page.evaluate(() => {
          const context = CanvasRenderingContext2D.prototype;
          context.fillText = context.stroke = context.fill = () => {};
        });
        await page.keyboard.press("Escape");
        const { from, to, x } = await view(page);
        const box = { left: Math.round(x(from)), right: Math.round(x(to)) };
        const bars = JSON.parse(await page.$eval(".pane canvas", (it) => it.dataset.bars ?? ""));
        const keys = await page.$$eval("#legend button", (all) => all.map((it) => it.textContent));
        for (const [index, key] of keys.slice(0, 9).entries()) {
          const own = tasks.filter((task) => task.name === key || task.pool === key);
          if (own[0].guest && report.platform === "kvm") continue;
          let share = 0;
          for (const { lane, turns, inside } of bars) {
            if (run.data.lanes[lane].vcpu !== null) continue;
            const upper = { top: turns.top, height: turns.height - inside.height };
            const band = own[0].guest ? inside : run.guestLanes.size > 0 ? upper : turns;
            const count = await pixels(page, ".pane canvas", `tasks ${index}`, { ...box, ...band });
            share += count / band.height / (box.right - box.left);
          }
          const reported = own.reduce((sum, task) => sum + task.run_ns, 0) / measured;
          near(share, reported, 0.015, `the share of ${key}`);
        }

        const busy = report.cpus.reduce(
          (/** @type {number} */ sum, /** @type {any} */ it) => sum + it.busy_ns,
          0,
        );
        const percent = quantity((100 * busy) / measured / report.cpus.length, "%");
        assert.ok((await text(page, "#figures")).includes(`CPUs busy | ${percent}`));
        await page.select("#rate-name", "CPUs busy");
        const readout = await text(page, "#rate-chart p");
        near(
          parseFloat(readout.match(/([\d.]+)% in view/)?.[1] ?? ""),
          parseFloat(percent),
          0.11,
          "CPUs busy",
        );
        assert.ok(readout.endsWith(`${percent} overall`), readout);

        const worst = tasks.reduce((a, b) => (b.wait_ns.max > a.wait_ns.max ? b : a));
        await page.type("#search", worst.name);
        await click(page, "#task-list", /./);
        const figures = await text(page, "#followed");
        const { p50, p99, max } = worst.wait_ns;
        for (const [name, time] of Object.entries({
          ran: worst.run_ns,
          "wait p50": p50,
          "wait p99": p99,
          "wait max": max,
        })) {
          assert.ok(figures.includes(typeset(`${name} | ${duration(time)}`)), `${name} in ${figures}`);
        }
        await click(page, "#task-list td", /./);
        assert.ok((await text(page, "#headline")).startsWith(`${worst.name} waited ${duration(max)}`));
        assert.deepEqual(problems, []);
        await page.close();
      });
    }
  });
}

test("times and rates are rounded as the command rounds them", () => {
  const times = [0, 999, 1000, 1125, 1375, 9996, 999_499, 999_500, 22_504_000_000, 12_345e9];
  assert.equal(
    times.map(duration).join(),
    "0,999 ns,1.00 µs,1.12 µs,1.38 µs,10.0 µs,999 µs,1.00 ms,22.50 s,12,345 s",
  );
  assert.deepEqual(
    [quantity(0.0169, "%"), quantity(800, "%"), quantity(50188.2, "/s")],
    ["0.017%", "800.0%", "50,188/s"],
  );
});
