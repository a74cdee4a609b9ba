// Says what is at a place on the timeline. Every reason is one that the scheduler recorded, in its words.

import { duration, instant, signed } from "./format.js";
import { TURN, WAKER_UNSURE, WAKEUP } from "./run.js";
import { bisect } from "./track.js";

/** @import { Run } from "./run.js" */
/** @typedef {{ title: string, summary: string, parts: [string, string][] }} Description */

const UNRECORDED = "The trace does not record the scheduler's reasons.";

/** @param {string} clause */
function sentence(clause) {
  return clause && `${clause[0].toUpperCase()}${clause.slice(1)}.`;
}

/**
 * @param {Run} run
 * @param {number} time
 */
function when(run, time) {
  return instant(time, run.data.origin, 1000);
}

/**
 * @param {import("./state.js").Hit} hit
 * @returns {Description}
 */
export function describe({ run, lane, at, mark }) {
  const { title, summary, parts } =
    mark < 0 ? idling(run, lane, at) : run.kind(mark) === TURN ? turn(run, mark) : wait(run, mark);
  return { title, summary, parts: parts.filter(([, text]) => text.trim()) };
}

/**
 * @param {Run} run
 * @param {number} mark
 * @returns {Description}
 */
function turn(run, mark) {
  const [from, to, task, lane] = [run.from[mark], run.to[mark], run.task[mark], run.lane[mark]];
  const { name, group } = run.data.lanes[lane];
  const [phrases, picks] = [run.data.marks.phrases, run.data.groups[group].picks];
  const turns = run.track("byLane", lane, "turns");
  const index = turns.after(from);
  const before = index > 0 && turns.to[index - 1] === from ? turns.mark[index - 1] : -1;
  const next = turns.from[index + 1] === to ? run.name(run.task[turns.mark[index + 1]]) : "idle";
  const prev = before < 0 ? "idle" : run.name(run.task[before]);
  const [why, left] = [phrases[run.why[mark]], before < 0 ? "" : phrases[run.end[before]]];
  const reason = why
    ? sentence(left && left !== why ? `${why}: ${left}` : why)
    : `${left && `${prev} left: ${left}. `}${UNRECORDED}`;
  const donor = run.other[mark];
  const pick = run.wasContested(mark) ? (run.data.tasks[task].pick ?? picks?.[1]) : picks?.[0];
  const choice = donor >= 0 ? `${run.name(donor)} handed it the turn, and pays for it.` : sentence(pick ?? "");
  const earlier = previous(run, mark);
  const waited = earlier >= 0 && run.isWait(earlier) && run.to[earlier] === from ? earlier : -1;
  const ending = phrases[run.end[mark]];
  return {
    title: `${run.name(task)} ran for ${duration(to - from)} on ${name}`,
    summary: why ? `It came in when ${why}.` : `From ${when(run, from)}.`,
    parts: [
      ["The switch", `${prev} → ${run.name(task)}, at ${when(run, from)}.`],
      ["Why then", reason],
      ["Why this task", choice],
      ["The policy's values", donor >= 0 ? "" : valuesAt(run, task, from)],
      ["Passed over", waitersAt(run, lane, from)],
      ["It had waited", waited < 0 ? "" : `${duration(from - run.from[waited])}. ${beginning(run, waited)}`],
      ["Its lag", lagOf(run, mark)],
      ["The next switch", ending && `${run.name(task)} → ${next}, at ${when(run, to)}: ${ending}.`],
    ],
  };
}

/**
 * @param {Run} run
 * @param {number} mark
 * @returns {Description}
 */
function wait(run, mark) {
  const [from, to, lane] = [run.from[mark], run.to[mark], run.data.lanes[run.lane[mark]]];
  return {
    title: `${run.name(run.task[mark])} waited ${duration(to - from)} for ${lane.name}`,
    summary: beginning(run, mark),
    parts: [
      [`It began at ${when(run, from)}`, beginning(run, mark)],
      ["Its lag", lagOf(run, mark)],
      [`It ended at ${when(run, to)}`, sentence(run.data.marks.phrases[run.end[mark]])],
    ],
  };
}

/**
 * @param {Run} run
 * @param {number} lane
 * @param {number} at
 * @returns {Description}
 */
function idling(run, lane, at) {
  const { name, traced } = run.data.lanes[lane];
  const unknown = (/** @type {string} */ summary) => ({ title: name, summary, parts: [] });
  if (!traced) return unknown("The trace has no events of this CPU.");
  if (at > run.data.end) return unknown("This run is over.");
  if (run.data.unknown.some(([other, [from, to]]) => other === lane && from <= at && at < to)) {
    return unknown("Events are missing here, so it is not known whether this CPU was busy.");
  }
  if (run.data.gaps.some(([from, to]) => from < at && at < to)) {
    return unknown("The run has too many switches for one page, and those of this time are left out.");
  }
  const turns = run.track("byLane", lane, "turns");
  const next = turns.after(at);
  const from = next > 0 ? turns.to[next - 1] : run.data.start;
  const to = next < turns.length ? turns.from[next] : run.data.end;
  const last = next > 0 ? turns.mark[next - 1] : -1;
  const left = last < 0 ? "" : run.data.marks.phrases[run.end[last]];
  const reason = left && `${run.name(run.task[last])} left: ${left}.`;
  return {
    title: `${name} was idle for ${duration(to - from)}`,
    summary: reason,
    parts: [
      ["The switch", last < 0 ? "" : `${run.name(run.task[last])} → idle, at ${when(run, from)}.`],
      ["Why then", reason],
    ],
  };
}

/**
 * The same task's mark before this one; -1 for none.
 * @param {Run} run
 * @param {number} mark
 */
function previous(run, mark) {
  const marks = run.byTask[run.task[mark]];
  return marks[bisect(0, marks.length, (index) => marks[index] >= mark) - 1] ?? -1;
}

/**
 * How a wait began.
 * @param {Run} run
 * @param {number} mark
 */
function beginning(run, mark) {
  const why = run.data.marks.phrases[run.why[mark]];
  if (run.kind(mark) !== WAKEUP) return sentence(why);
  const [task, unsure] = [run.other[mark], run.flags[mark] & WAKER_UNSURE];
  if (unsure && task < 0) return "The trace does not say who woke it.";
  const waker = task < 0 ? "A timer or an interrupt" : `${run.name(task)}${unsure ? " or an interrupt" : ""}`;
  const isStart = why !== "" && previous(run, mark) < 0;
  return `${isStart ? "It started" : `${waker} woke it`}.${why && ` It was queued here: ${why}.`}`;
}

/**
 * The policy's own numbers for `task` when it was picked at `time`.
 * @param {Run} run
 * @param {number} task
 * @param {number} time
 */
function valuesAt(run, task, time) {
  if (time >= (run.data.values_end ?? Infinity)) return "They change too often for one page to hold.";
  const values = run.data.values.flatMap(({ task: owner, name, changes }) => {
    const next = owner === task ? bisect(0, changes.length, (index) => changes[index][0] > time) : 0;
    return next > 0 ? [`${name} ${changes[next - 1][1]}`] : [];
  });
  return values.length > 0 ? `${values.join(", ")}.` : "";
}

/**
 * Who waited for `lane` just after `time`.
 * @param {Run} run
 * @param {number} lane
 * @param {number} time
 */
function waitersAt(run, lane, time) {
  const MOST_NAMED = 4;
  const oldest = run.track("byLane", lane, "waits").markAt(time, 0);
  if (oldest < 0) return "";
  const marks = run.between(run.byLane[lane], run.from[oldest], time);
  const waiters = marks.filter((mark) => run.isWait(mark) && run.to[mark] > time);
  const names = Array.from(waiters.subarray(0, MOST_NAMED), (mark) => run.name(run.task[mark])).join(", ");
  return waiters.length > MOST_NAMED
    ? `${names} and ${waiters.length - MOST_NAMED} more.`
    : names && `${names}.`;
}

/**
 * @param {Run} run
 * @param {number} mark
 */
function lagOf(run, mark) {
  const [first, last, lower, upper] = run.lags.subarray(4 * mark, 4 * mark + 4);
  if (Number.isNaN(first)) return "";
  const lag = Number.isNaN(last) ? `${signed(first)} at first` : `From ${signed(first)} to ${signed(last)}`;
  return `${lag}. Its bounds were ${signed(lower)} and ${signed(upper)}.`;
}
