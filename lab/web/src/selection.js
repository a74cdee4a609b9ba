// Moves the selection and the view: to a finding, to a mark, and from one row, switch or wait to the next.

import { clamp } from "./format.js";
import { layOut } from "./layout.js";
import { TURN } from "./run.js";
import { follow, frame, runs, show, state, update, whole, zoom } from "./state.js";
import { bisect } from "./track.js";
import { hopsTo } from "./wakers.js";

/** @import { Run } from "./run.js" */

/** A mark that is shorter than this part of the view cannot be seen in it. */
const VISIBLE = 1 / 300;

/**
 * Enlarges `lane` alone, and brings it into sight.
 * @param {Run} run
 * @param {number} lane -1 for none.
 */
function reveal(run, lane) {
  const shape = state.shapes[runs.indexOf(run)];
  shape.enlarged = new Set(lane < 0 ? [] : [lane]);
  shape.folded.delete(run.data.lanes[lane]?.group);
  shape.wanted = { kind: "lane", id: lane };
}

/**
 * The lane on which `task` spends most of the time between two instants, or else is next; -1 for none.
 * @param {Run} run
 * @param {number} task
 * @param {number} from
 * @param {number} to
 */
function laneOf(run, task, from, to) {
  const marks = run.byTask[task] ?? new Uint32Array();
  const first = Math.max(0, bisect(0, marks.length, (index) => run.from[marks[index]] > from) - 1);
  const part = (/** @type {number} */ mark) => Math.min(to, run.to[mark]) - Math.max(from, run.from[mark]);
  const near = [...marks.subarray(first, first + 2), ...run.between(marks, from, to)];
  return near.length > 0 ? run.lane[near.reduce((best, it) => (part(it) > part(best) ? it : best))] : -1;
}

/**
 * Follows a task, and shows where each run's followed task is between two times.
 * @param {Run} run
 * @param {number} task
 */
export function showTask(run, task, from = state.from, to = state.to) {
  follow(run, task);
  runs.forEach((it, index) => reveal(it, laneOf(it, state.followed[index], from, to)));
}

/** @param {import("./findings.js").Subject | undefined} finding */
export function openFinding(finding) {
  if (!finding) return;
  const { from, to, mark, parts } = finding;
  const [run, task] = [runs[finding.run], finding.task ?? runs[finding.run].data.pools[0]?.task];
  if (finding.whole) show(whole.from, whole.to);
  else frame(from, to);
  if (task !== undefined) showTask(run, task, from, to);
  if (finding.whole) runs.forEach((it) => reveal(it, -1));
  // The command's own findings have their story, and the others need their mark's.
  const isTold = mark < 0 || (parts.length > 0 && run.isWait(mark));
  update({ finding, picked: isTold ? null : { run, lane: run.lane[mark], at: run.from[mark], mark } });
}

/**
 * Selects `hit`, and follows its task.
 * @param {import("./state.js").Hit | null} hit
 */
export function select(hit) {
  if (hit && hit.mark >= 0) follow(hit.run, hit.run.task[hit.mark]);
  update({ picked: hit });
}

/**
 * Selects `mark`, and moves the view as far as it takes to see it.
 * @param {Run} run
 * @param {number} mark
 */
export function goTo(run, mark) {
  const [{ from, to }, length] = [run.whole(mark), state.to - state.from];
  if (to - from < VISIBLE * length && to > from) show(from - 10 * (to - from), to + 10 * (to - from));
  else if (to < state.from || from > state.to) show(from - length / 2, from + length / 2);
  reveal(run, run.lane[mark]);
  select({ run, lane: run.lane[mark], at: clamp(run.from[mark], state.from, state.to), mark });
}

/** What is selected, or else the place of the finding, or else the middle of the view. */
function here() {
  const { run, mark } = state.finding;
  const [lane = 0] = state.shapes[run].enlarged;
  return state.picked ?? { run: runs[run], lane, at: (state.from + state.to) / 2, mark, group: undefined };
}

/**
 * Selects the turn or the wait before or after what is selected, on the same lane.
 * @param {"turn" | "wait"} what
 * @param {-1 | 1} direction
 */
export function stepAlong(what, direction) {
  const { run, lane, at, mark, group } = here();
  if (group !== undefined) return;
  const isAtMark = state.picked !== null && mark >= 0;
  const marks = run.byLane[isAtMark && run.kind(mark) === TURN ? run.lane[mark] : lane];
  const isPast = (/** @type {number} */ it) =>
    isAtMark ? it > mark || (it === mark && direction < 0) : run.from[it] > at;
  const isWanted = (/** @type {number} */ it) =>
    what === "turn" ? run.kind(it) === TURN : run.isWait(it) && run.to[it] > run.from[it];
  let index = bisect(0, marks.length, (index) => isPast(marks[index])) - Number(direction < 0);
  while (index in marks && !isWanted(marks[index])) index += direction;
  if (index in marks) goTo(run, marks[index]);
  else if (!state.picked && direction > 0) stepAlong(what, -1);
}

/**
 * Selects what is in the row above or below, at the same time.
 * @param {-1 | 1} direction
 */
export function stepAcross(direction) {
  const rows = runs.flatMap((run, index) =>
    layOut(run, state.shapes[index], -1, 0).flatMap(({ kind, id }) =>
      kind === "task" ? [] : { run, kind, id },
    ),
  );
  const start = here();
  const home = start.group ?? start.run.data.lanes[start.lane]?.group;
  const find = (/** @type {string} */ kind, /** @type {number} */ id) =>
    rows.findIndex((row) => row.run === start.run && row.kind === kind && row.id === id);
  const own = start.group === undefined ? find("lane", start.lane) : -1;
  const index = (own < 0 ? find("group", home) : own) + (state.picked ? direction : 0);
  if (!(index in rows)) return;
  const { run, kind, id } = rows[index];
  const at = start.at >= state.from && start.at <= state.to ? start.at : (state.from + state.to) / 2;
  state.shapes[runs.indexOf(run)].wanted = { kind, id };
  if (kind === "group") select({ run, lane: 0, at, mark: -1, group: id });
  else select({ run, lane: id, at, mark: run.onLane(id).markAt(at, 0) });
}

/**
 * Folds or unfolds a group, or enlarges a lane or ceases to.
 * @param {import("./state.js").Hit} hit
 */
export function toggleRow({ run, lane, group } = here()) {
  const shape = state.shapes[runs.indexOf(run)];
  const [set, id] = group === undefined ? [shape.enlarged, lane] : [shape.folded, group];
  if (!set.delete(id)) set.add(id);
  update();
}

/** Selects the turn of the task that woke the selected one. */
export function stepToWaker() {
  const { run, mark } = here();
  const [hop] = mark < 0 ? [] : hopsTo(run, mark);
  if (hop) goTo(run, hop.turn);
}

/** Fits the view to what is selected. */
export function zoomToSelection() {
  const { run, mark } = here();
  if (mark >= 0) frame(run.whole(mark).from, run.whole(mark).to);
}

/**
 * Zooms so that what is selected stays in its place, or comes into view.
 * @param {number} factor
 */
export function zoomAtSelection(factor) {
  if (!state.picked) return zoom(factor);
  const [{ at }, half] = [state.picked, (state.to - state.from) / 2];
  if (at < state.from || at > state.to) show(at - half, at + half);
  zoom(factor, at);
}
