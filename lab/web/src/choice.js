// Says why the scheduler picked a task, and shows the queue as it was then.

import { decisionOf, valuesAt, waitsAt } from "./decisions.js";
import { duration, plural, signed } from "./format.js";
import { named, sentence } from "./phrases.js";

/** @import { Piece } from "./phrases.js" */
/** @import { Run } from "./run.js" */

/** The most rows of a queue. */
const MOST_ROWS = 33;

/**
 * Why the task of a turn won.
 * @param {Run} run
 * @param {number} turn
 */
export function choiceOf(run, turn) {
  const [lane, donor] = [run.lane[turn], run.other[turn]];
  if (donor >= 0) return `${run.name(donor)} handed it the turn, and pays for it.`;
  const { picks } = run.data.groups[run.data.lanes[lane].group];
  if (!picks || run.why[turn] === 0) return "";
  const [winner, ...losers] = decisionOf(run, turn).candidates;
  if (losers.length === 0) return sentence(picks[0]);
  const criterion = run.data.tasks[run.task[turn]].pick ?? picks[1];
  const last = run.task[run.track("byLane", lane, "turns").markAt(run.from[turn] - 0.5, 0)];
  const stepsBack = losers.some((it) => it.task === last && it.lag === 0 && it.deadline <= winner.deadline);
  if (!stepsBack || !criterion.includes("eligible")) return sentence(criterion);
  return `${sentence(criterion)} ${run.name(last)} has just run and is owed exactly nothing, so it does not count yet.`;
}

/**
 * The numbers of each of `candidates`. Each name leads to what `markOf` gives.
 * @param {Run} run
 * @param {import("./decisions.js").Candidate[]} candidates
 * @param {number} time
 * @param {(task: number) => number} markOf
 * @returns {Piece}
 */
export function numbersOf(run, candidates, time, markOf) {
  const isExplained = !Number.isNaN(candidates[0].deadline);
  // Otherwise the policy's values are recorded only for the winner.
  const values = candidates.map(({ task }, index) =>
    isExplained || index === 0 ? valuesAt(run, task, time) : new Map(),
  );
  const names = [...new Set(values.flatMap((it) => [...it.keys()]))];
  const virtual = (/** @type {number} */ micros) => (micros / 1e3).toFixed(3).replace("-", "−");
  // A task with a reason of its own for winning is picked by its class, and has no other numbers.
  const byClass = candidates.map(({ task }) => Boolean(run.data.tasks[task].pick));
  const numbered = byClass.includes(false)
    ? ["lag", "eligible", "deadline", "vruntime"].slice(0, isExplained ? 4 : 2)
    : [];
  const classed = byClass.includes(true) ? ["class"] : [];
  const rows = candidates.map(({ task, lag, eligible, deadline, vruntime }, index) => {
    const numbers = [signed(lag), eligible ? "yes" : "no", virtual(deadline), virtual(vruntime)];
    return [
      markOf(task) < 0 ? run.name(task) : named(run, markOf(task)),
      ...classed.map(() => run.data.tasks[task].class ?? ""),
      ...names.map((name) => values[index].get(name) ?? ""),
      ...numbered.map((_, column) => (byClass[index] ? "" : numbers[column])),
    ];
  });
  return { head: ["task", ...classed, ...names, ...numbered], rows };
}

/**
 * The tasks among which a turn's was picked.
 * @param {Run} run
 * @param {number} turn
 * @returns {Piece[]}
 */
export function queueOf(run, turn) {
  const [time, { candidates }] = [run.from[turn], decisionOf(run, turn)];
  const waits = waitsAt(run, run.lane[turn], time);
  if (candidates.length === 0) {
    const row = (/** @type {number} */ wait) => [named(run, wait), duration(time - run.whole(wait).from)];
    const more = waits.length > MOST_ROWS ? `And ${waits.length - MOST_ROWS} more.` : "";
    return waits.length === 0
      ? []
      : [{ head: ["passed over", "had waited"], rows: waits.slice(0, MOST_ROWS).map(row) }, more];
  }
  const [winner, ...losers] = candidates;
  losers.sort((a, b) => Number(b.eligible) - Number(a.eligible) || a.deadline - b.deadline || b.lag - a.lag);
  const markOf = (/** @type {number} */ task) => waits.find((wait) => run.task[wait] === task) ?? -1;
  const isFair = (/** @type {{ task: number }} */ { task }) => !run.data.tasks[task].pick;
  const checked = winner.task === run.task[turn] && isFair(winner) ? run.lags[4 * turn] : NaN;
  const numbers = (/** @type {typeof winner} */ it) =>
    String([it.eligible, it.deadline, it.vruntime, ...valuesAt(run, it.task, time)]);
  const isTied =
    losers.length > 0 &&
    [winner, losers[0]].every(isFair) &&
    !Number.isNaN(winner.deadline) &&
    numbers(winner) === numbers(losers[0]);
  const units = Number.isNaN(winner.deadline)
    ? "Deadlines were not recorded here: see Help."
    : "Deadline and vruntime are in virtual ms.";
  const notes = [
    losers.length > 0 ? `The winner is first${isTied ? ", and ties with the second" : ""}.` : "",
    candidates.some(isFair) ? units : "",
    Math.abs(checked - winner.lag) > 1000 + Math.abs(checked) / 100
      ? `These lags are the policy's own. By promise 1, which the chart and the report follow, the winner's is ${signed(checked)}.`
      : "",
    candidates.length >= MOST_ROWS ? `Of ${plural(waits.length, "waiter")}, these are recorded.` : "",
    time >= (run.data.values_end ?? Infinity) ? "The policy's values change too often for one page." : "",
  ];
  return [numbersOf(run, [winner, ...losers], time, markOf), notes.join(" ")];
}
