// Follows wake-ups from task to task, and between a guest and its host. Each hop is one that was recorded.

import { TURN, WAKEUP } from "./run.js";

/** @import { Run } from "./run.js" */

/** A task that has had more turns and waits than this since it woke is no longer answering that wake-up. */
const MOST_SINCE_WAKEUP = 64;
const MOST_HOPS = 12;

/**
 * The wake-up since which the task of `mark` has been runnable; -1 if there is none to be found.
 * @param {Run} run
 * @param {number} mark
 */
function lastWakeup(run, mark) {
  for (let steps = 0; mark >= 0 && steps < MOST_SINCE_WAKEUP; steps++) {
    if (run.kind(mark) === WAKEUP) return mark;
    const earlier = run.neighbour(mark, -1);
    mark = run.to[earlier] === run.from[mark] ? earlier : -1;
  }
  return -1;
}

/**
 * The turn from which `wakeup` came; -1 for a timer or an unknown interrupt.
 * @param {Run} run
 * @param {number} wakeup
 */
export function wakerOf(run, wakeup) {
  // A waker's turn often ends with the wake-up.
  const [time, waker, lane] = [run.from[wakeup] - 0.5, run.other[wakeup], run.lane[wakeup]];
  const turnOn = (/** @type {number | undefined} */ it) =>
    it === undefined ? -1 : run.track("byLane", it, "turns").markAt(time, 0);
  if (waker >= 0) {
    const thread = turnOn(run.guestLanes.get(waker));
    return thread >= 0 ? thread : run.track("byTask", waker, "turns").markAt(time, 1);
  }

  // An interrupt in a guest is known to come from a task only if that task woke the vCPU for it.
  const vcpu = run.data.lanes[lane].vcpu;
  const turn = vcpu === null ? -1 : run.track("byTask", vcpu, "turns").markAt(time, 1);
  const woken = turn < 0 ? -1 : lastWakeup(run, turn);
  if (woken < 0 || run.other[woken] < 0) return -1;
  const since = run.between(run.byLane[lane], run.from[woken], time);
  return since.some((mark) => run.kind(mark) === TURN) ? -1 : turn;
}

/**
 * The wake-ups that led to `mark`, the latest first, each with the turn that it came from. They end where they
 * come back to its pool, as a request does.
 * @param {Run} run
 * @param {number} mark
 */
export function hopsTo(run, mark) {
  const hops = [];
  const poolOf = (/** @type {number} */ it) => run.data.tasks[run.task[it]].pool;
  for (let turn = mark; hops.length < MOST_HOPS;) {
    const wakeup = lastWakeup(run, turn);
    turn = wakeup < 0 ? -1 : wakerOf(run, wakeup);
    if (turn < 0) break;
    hops.push({ wakeup, turn });
    if (poolOf(turn) === poolOf(mark)) break;
  }
  return hops;
}

/**
 * The wake-ups that came from `turn`.
 * @param {Run} run
 * @param {number} turn
 */
export function wokenBy(run, turn) {
  const wakers = [run.task[turn], run.data.lanes[run.lane[turn]].vcpu];
  const guestLane = run.guestLanes.get(run.task[turn]);
  const mayBe = (/** @type {number} */ it) => wakers.includes(run.other[it]) || run.lane[it] === guestLane;
  const during = run.between(run.wakeups, run.from[turn], run.to[turn]);
  return [...during.filter((wakeup) => mayBe(wakeup) && wakerOf(run, wakeup) === turn)];
}
