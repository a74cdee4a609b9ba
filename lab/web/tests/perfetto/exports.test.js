// `--perfetto` and `--trace`, as Perfetto's own trace processor understands them.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

import { LAGVISOR } from "../support.js";
import { load } from "./processor.js";

// `to-far` runs on after its wake-up. `to-near` sleeps at once, and its wakee takes over its CPU.
const SCENARIO = `
  host.topology = 2
  thread = [
    { name = "to-far", cpus = "0", steps = ["run 300us", "post far", "run 100us", "sleep 3ms"], repeat = 20 },
    { name = "to-near", cpus = "0", start = "1ms", steps = ["run 300us", "post near", "sleep 4ms"], repeat = 20 },
    { name = "far", cpus = "1", steps = ["wait far", "run 500us"], repeat = 20 },
    { name = "near", cpus = "0", steps = ["wait near", "run 200us"], repeat = 20 },
    { name = "hog", cpus = "1", steps = ["run 60ms"], repeat = 1 },
  ]`;

/**
 * Runs the scenario, and loads what `option` writes. Perfetto must find no fault in it.
 * @param {string} option
 */
async function run(option) {
  const folder = mkdtempSync(join(tmpdir(), "lagvisor-perfetto-"));
  try {
    writeFileSync(join(folder, "s.toml"), SCENARIO);
    const words = ["run", "s.toml", "--platform", "sim", "--json", option, "out"];
    /** @type {any[]} */
    const tasks = JSON.parse(execFileSync(LAGVISOR, words, { cwd: folder, encoding: "utf8" })).tasks;
    const select = await load(readFileSync(join(folder, "out")));
    assert.deepEqual(select("name, value", "FROM stats WHERE severity != 'info' AND value > 0"), []);
    assert.equal(tasks.length, 5);
    return { tasks, select };
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/**
 * Perfetto's total must be the report's, but for rounding: of each interval's two ends, and of the mean wait.
 * @param {any[][]} rows One row, with a sum of durations.
 * @param {any} task The task in the report.
 * @param {"ran" | "waited"} figure
 */
function assertTotal([[total]], task, figure) {
  const expected = figure === "ran" ? task.run_ns : task.wait_ns.mean * task.wait_ns.count;
  const message = `${task.name} ${figure} ${total} ns, and ${expected} in the report`;
  assert.ok(Math.abs(total - expected) <= 3 * task.switches, message);
}

test("--perfetto: each task's turns and waits add up to the report's", async () => {
  const { tasks, select } = await run("--perfetto");
  for (const task of tasks) {
    const turns = `FROM slice WHERE category = 'turn' AND name = '${task.name}'`;
    assertTotal(select("sum(dur)", turns), task, "ran");
    const waits = `FROM slice JOIN thread_track ON track_id = thread_track.id JOIN thread USING (utid)
      WHERE category = 'wait' AND thread.name = '${task.name}'`;
    assertTotal(select("sum(dur)", waits), task, "waited");
  }
});

test("--perfetto: every flow goes from the waker's turn to the wakee's", async () => {
  const { select } = await run("--perfetto");
  const flows = select(
    "waker.name, wakee.name, count(*)",
    `FROM flow JOIN slice waker ON waker.id = slice_out JOIN slice wakee ON wakee.id = slice_in
      GROUP BY waker.name, wakee.name`,
  );
  assert.deepEqual(flows, [
    ["to-far", "far", 20],
    ["to-near", "near", 20],
  ]);
});

test("--trace: each task runs and is runnable for as long as the report says", async () => {
  const { tasks, select } = await run("--trace");
  for (const task of tasks) {
    const states = `FROM thread_state JOIN thread USING (utid) WHERE name = '${task.name}' AND state`;
    assertTotal(select("sum(dur)", `${states} = 'Running'`), task, "ran");
    assertTotal(select("sum(dur)", `${states} IN ('R', 'R+')`), task, "waited");
  }
});
