// What the scheduler saw when a mark began, as lab/views/src/timeline/decisions.rs wrote it.

import { NumberReader } from "./numbers.js";
import { bisect } from "./track.js";

/** @import { Run } from "./run.js" */

const [TAG_PHRASE, TAG_PASSED_OVER] = [0, 1];
const [IS_ELIGIBLE, HAS_DEADLINE] = [1, 2];

/**
 * One task at a decision. Virtual times are in microseconds, and NaN if they were not recorded.
 * @typedef {{ task: number, lag: number, eligible: boolean, deadline: number, vruntime: number }} Candidate
 */

/**
 * A turn's candidates are its queue, with the winner first. A wait's are the task and the one that it met.
 * @param {Run} run
 * @param {number} mark
 */
export function decisionOf(run, mark) {
  const { phrases } = run.data.groups[run.data.lanes[run.lane[mark]].group];
  /** @type {{ candidates: Candidate[], verdict: string, passedOver: { lane: number, why: string } | null }} */
  const decision = { candidates: [], verdict: "", passedOver: null };
  const reader = new NumberReader(run.bytes, run.decision[mark]);
  const size = run.decision[mark] > 0 ? reader.next() : 0;
  for (const end = reader.position + size; reader.position < end;) {
    const tag = reader.next();
    if (tag === TAG_PHRASE) decision.verdict = phrases[reader.next()];
    else if (tag === TAG_PASSED_OVER)
      decision.passedOver = { lane: reader.next(), why: phrases[reader.next()] };
    else {
      const [task, lag] = [reader.next(), reader.nextSigned()];
      const [deadline, ahead] = tag & HAS_DEADLINE ? [reader.nextSigned(), reader.nextSigned()] : [NaN, NaN];
      decision.candidates.push({
        task,
        lag,
        eligible: Boolean(tag & IS_ELIGIBLE),
        deadline,
        vruntime: deadline - ahead,
      });
    }
  }
  return decision;
}

/**
 * The policy's own numbers for `task` at `time`, by their names.
 * @param {Run} run
 * @param {number} task
 * @param {number} time
 * @returns {Map<string, string>}
 */
export function valuesAt(run, task, time) {
  const own =
    time < (run.data.values_end ?? Infinity) ? run.data.values.filter((it) => it.task === task) : [];
  return new Map(
    own.flatMap(({ name, changes }) => {
      const next = bisect(0, changes.length, (index) => changes[index][0] > time);
      return next > 0 ? [[name, changes[next - 1][1]]] : [];
    }),
  );
}

/**
 * The waits for `lane` that go on just after `time`, the oldest first.
 * @param {Run} run
 * @param {number} lane
 * @param {number} time
 */
export function waitsAt(run, lane, time) {
  const oldest = run.track("byLane", lane, "waits").markAt(time, 0);
  const marks = oldest < 0 ? [] : [...run.between(run.byLane[lane], run.from[oldest], time)];
  return marks.filter((mark) => run.isWait(mark) && run.to[mark] > time);
}
