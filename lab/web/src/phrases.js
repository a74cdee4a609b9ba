// The phrases that the descriptions of turns, waits and idle times share.

import { duration, instant, plural, signed } from "./format.js";
import { TURN } from "./run.js";
import { hopsTo } from "./wakers.js";

/** @import { Run } from "./run.js" */

/**
 * Text, text that leads to a mark, or a table of those.
 * @typedef {string | { text: string, mark: number }} Words
 * @typedef {Words | { head: string[], rows: Words[][] }} Piece
 * @typedef {[question: string, ...answer: Piece[]]} Part
 */

/** The most tasks that one answer names. */
export const MOST_NAMED = 4;

/** @param {string} clause */
export function sentence(clause) {
  return clause && `${clause[0].toUpperCase()}${clause.slice(1)}.`;
}

/**
 * @param {Run} run
 * @param {number} time
 */
export function when(run, time) {
  return instant(time - (time % 1000), run.data.origin, 1000);
}

/**
 * The name of a mark's task, leading to the mark.
 * @param {Run} run
 * @param {number} mark
 * @returns {Words}
 */
export function named(run, mark) {
  return mark < 0 ? "idle" : { text: run.name(run.task[mark]), mark };
}

/**
 * `a, b and c`.
 * @param {Words[][]} items
 * @returns {Words[]}
 */
export function listed(items) {
  const rest = items.length - MOST_NAMED;
  if (rest > 1) items = [...items.slice(0, MOST_NAMED), [plural(rest, "other")]];
  return items.flatMap((item, index) => [
    index === 0 ? "" : index < items.length - 1 ? ", " : " and ",
    ...item,
  ]);
}

/**
 * What sort of task it is, unless it is a plain thread of the host.
 * @param {import("./data.js").Task} task
 */
export function roleOf({ kind, in_guest }) {
  if (kind === "vcpu") return "vCPU";
  if (kind === "worker") return in_guest ? "guest's driver" : "worker";
  return in_guest ? "guest's thread" : "";
}

/**
 * What the figures leave out of something that began at `from`, given the length that they count.
 * @param {Run} run
 * @param {number} from
 * @param {number} counted
 */
export function counting(run, from, counted) {
  if (from >= run.counted) return "";
  if (counted <= 0) return "Nothing: it is in the warm-up, which the figures leave out.";
  return `Its last ${duration(counted)}. It began in the warm-up, which the figures leave out.`;
}

/**
 * @param {Run} run
 * @param {number} mark
 * @returns {Piece[]}
 */
export function hopsOf(run, mark) {
  const hops = hopsTo(run, mark);
  const rows = hops.map(({ wakeup, turn }) => [
    named(run, turn),
    roleOf(run.data.tasks[run.task[turn]]),
    duration(Math.max(0, run.from[mark] - run.from[wakeup])),
  ]);
  return hops.length > 1 ? [{ head: ["waker", "", "earlier by"], rows }] : [];
}

/**
 * Who had some lanes during some times, the longest first.
 * @param {Run} run
 * @param {[lane: number, from: number, to: number][]} stays
 * @returns {Words[]}
 */
export function holders(run, stays) {
  /** @type {Map<number, { time: number, mark: number }>} By task, and -1 for stolen time. */
  const all = new Map();
  for (const [lane, from, to] of stays) {
    run.onLane(lane).each(from, to, (from, to, mark) => {
      const key = run.kind(mark) === TURN ? run.task[mark] : -1;
      all.set(key, { mark: all.get(key)?.mark ?? mark, time: (all.get(key)?.time ?? 0) + to - from });
    });
  }
  const items = [...all]
    .sort(([, a], [, b]) => b.time - a.time)
    .map(([key, { time, mark }]) =>
      key < 0
        ? [{ text: "stolen time", mark }, ` for ${duration(time)}`]
        : [named(run, mark), ` for ${duration(time)}`],
    );
  return items.length > 0 ? [...listed(items), "."] : [];
}

/**
 * @param {Run} run
 * @param {number[]} marks A turn, or the parts of a wait.
 */
export function lagOver(run, marks) {
  const [first, last] = [run.lags[4 * marks[0]], run.lags[4 * marks[marks.length - 1] + 1]];
  if (Number.isNaN(first) || run.data.tasks[run.task[marks[0]]].pick) return "";
  const all = (/** @type {number} */ index) =>
    marks.map((mark) => run.lags[4 * mark + index]).filter(isFinite);
  const highest = (/** @type {number[]} */ lags) => lags.reduce((a, b) => Math.max(a, b), -Infinity);
  const [peak, lower, upper] = [highest(all(1)), -highest(all(2).map((it) => -it)), highest(all(3))];
  const via = peak > Math.max(first, last) ? `, and ${signed(peak)} before it moved` : "";
  const lag = Number.isNaN(last)
    ? `${signed(first)} at first`
    : `From ${signed(first)} to ${signed(last)}${via}`;
  return `${lag}. Its bounds were ${signed(lower)} and ${signed(upper)}.`;
}
