// What the page shows now. Whatever changes it calls `update`, and everything is drawn again in the next frame.

import { byId } from "./dom.js";
import { clamp } from "./format.js";
import { Run } from "./run.js";

/** @type {import("./data.js").Data} */
export const data = JSON.parse(byId("data").textContent ?? "");
export const runs = data.runs.map((run) => new Run(run));

const earliest = Math.min(...data.runs.map((run) => run.start));
const latest = Math.max(earliest + 1000, ...data.runs.map((run) => run.end));

/** The time that all runs span, with a margin in which what happens at either end can be seen. */
export const whole = { from: earliest - (latest - earliest) / 100, to: latest + (latest - earliest) / 100 };

/** No view is shorter than this many nanoseconds. */
const SHORTEST_VIEW = 200;

/** VMs start unfolded if the run has no more lanes than this in all, shared among the panes. */
const FEW_LANES = 16;

/**
 * A place on the timeline: a mark, or idle time if `mark` is -1, or else the heading of `group`.
 * @typedef {{ run: Run, lane: number, at: number, mark: number, group?: number }} Hit
 */

/**
 * How a run's rows are arranged. `wanted` is a row to scroll to in the next frame.
 * @typedef {object} Shape
 * @property {Set<number>} folded
 * @property {Set<number>} enlarged
 * @property {{ kind: "lane" | "group", id: number } | null} wanted
 */

/** @returns {Shape[]} */
export function firstShapes() {
  return data.runs.map(({ groups, lanes }) => {
    const guests = groups.flatMap((group, id) => (group.guest ? id : []));
    const folded = new Set(lanes.length * runs.length > FEW_LANES ? guests : []);
    return { folded, enlarged: new Set(), wanted: null };
  });
}

export const state = {
  from: whole.from,
  to: whole.to,
  /** @type {import("./findings.js").Subject} */
  finding: { ...data.findings[0], key: "0", mark: -1 },
  /** For each run, the task that is followed; -1 for none. */
  followed: runs.map(() => -1),
  shapes: firstShapes(),
  /** @type {Hit | null} */
  picked: null,
  /** @type {number | null} The time under the pointer. */
  cursor: null,
  /** @type {string | null} The entry of the legend beside which all others fade. */
  highlighted: null,
  /** The name of the rate that is plotted. */
  rate: data.runs.flatMap((run) => run.rates)[0]?.name ?? "",
};

/** @type {(() => void)[]} */
const painters = [];
let isDue = false;

/** @param {() => void} painter */
export function onFrame(painter) {
  painters.push(painter);
}

/** @param {Partial<typeof state>} changes */
export function update(changes = {}) {
  Object.assign(state, changes);
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    paintAll();
  });
}

export function paintAll() {
  for (const painter of painters) painter();
}

/**
 * Shows the time between two instants, as far as there is any.
 * @param {number} from
 * @param {number} to
 */
export function show(from, to) {
  const length = clamp(to - from, SHORTEST_VIEW, whole.to - whole.from);
  from = clamp((from + to - length) / 2, whole.from, whole.to - length);
  update({ from, to: from + length });
}

/**
 * Shows a stretch of time with room on either side.
 * @param {number} from
 * @param {number} to
 */
export function frame(from, to) {
  const room = Math.max((to - from) * 0.45, 500);
  show(from - room, to + room);
}

/**
 * Makes the view `factor` times as long, with `around` staying in its place.
 * @param {number} factor
 */
export function zoom(factor, around = (state.from + state.to) / 2) {
  factor = Math.max(factor, SHORTEST_VIEW / (state.to - state.from));
  show(around - (around - state.from) * factor, around + (state.to - around) * factor);
}

/** @param {number} fraction Of the view. */
export function pan(fraction) {
  const step = (state.to - state.from) * fraction;
  show(state.from + step, state.to + step);
}

/**
 * Follows `task` of `run`. Each other run follows its namesake or, if that does nothing in this view, the
 * busiest of its pool.
 * @param {Run} run
 * @param {number} task
 */
export function follow(run, task) {
  const { name, pool } = run.data.tasks[task];
  const followed = runs.map((other) => {
    if (other === run) return task;
    const activity = (/** @type {number} */ it) =>
      other.between(other.byTask[it], state.from, state.to).length;
    const namesake = other.data.tasks.findIndex((it) => it.name === name);
    if (namesake >= 0 && activity(namesake) > 0) return namesake;
    const samePool = other.data.tasks.flatMap((it, index) => (it.pool === pool ? [index] : []));
    return samePool.reduce(
      (best, it) => (activity(it) > (best < 0 ? 0 : activity(best)) ? it : best),
      namesake,
    );
  });
  update({ followed });
}
