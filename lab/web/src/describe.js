// Says what is at a place on the timeline. Every reason is one that the scheduler recorded, in its words.

import { choiceOf, numbersOf, queueOf } from "./choice.js";
import { decisionOf } from "./decisions.js";
import { duration, plural, typeset } from "./format.js";
import {
  MOST_NAMED,
  counting,
  holders,
  hopsOf,
  lagOver,
  listed,
  named,
  roleOf,
  sentence,
  when,
} from "./phrases.js";
import { MOVE, STOLEN, TURN, WAKER_UNSURE, WAKEUP } from "./run.js";
import { wakerOf, wokenBy } from "./wakers.js";

/** @import { Part, Words } from "./phrases.js" */
/** @import { Run } from "./run.js" */

/**
 * Only a click asks for the `parts`, which cost more.
 * @typedef {{ title: string, summary: string, parts: () => Part[] }} Description
 */

const UNRECORDED = "The scheduler's reasons are not recorded.";

/**
 * @param {import("./state.js").Hit} hit
 * @returns {Description}
 */
export function describe({ run, lane, at, mark, group }) {
  if (group !== undefined) return describeGroup(run, group);
  if (mark < 0) return describeIdle(run, lane, at);
  if (run.kind(mark) === STOLEN) return describeStolen(run, mark);
  return run.kind(mark) === TURN ? describeTurn(run, mark) : describeWait(run, mark);
}

/**
 * How much of a turn its task really ran, and how much was stolen.
 * @param {Run} run
 * @param {number} turn
 */
function timesOf(run, turn, since = -Infinity) {
  const times = { ran: 0, host: 0, linux: 0, first: -1 };
  run.onLane(run.lane[turn]).each(Math.max(since, run.from[turn]), run.to[turn], (from, to, mark) => {
    times[mark === turn ? "ran" : run.kind(mark) === STOLEN ? "linux" : "host"] += to - from;
    if (run.isWait(mark) && times.first < 0) times.first = mark;
  });
  return times;
}

/**
 * @param {Run} run
 * @param {number} mark
 * @returns {Description}
 */
function describeTurn(run, mark) {
  const [from, to, task, lane] = [run.from[mark], run.to[mark], run.task[mark], run.lane[mark]];
  const [{ name, vcpu }, phrases] = [run.data.lanes[lane], run.data.marks.phrases];
  const [{ ran, host, linux, first }, why] = [timesOf(run, mark), phrases[run.why[mark]]];
  const role = roleOf(run.data.tasks[task]);
  const stolen = host + linux > 0 ? `Another ${duration(host + linux)} of its turn was stolen. ` : "";
  /** @returns {Part[]} */
  const parts = () => {
    const turns = run.track("byLane", lane, "turns");
    const [prev, next] = [turns.markAt(from - 0.5, 0), turns.markAt(to + 0.5, 0)];
    const [left, ending] = [prev < 0 ? "" : phrases[run.end[prev]], phrases[run.end[mark]]];
    const gone = left && left !== why ? `${run.name(run.task[prev])} left, as ${left}. ` : "";
    const earlier = run.neighbour(mark, -1);
    const waited = run.isWait(earlier) && run.to[earlier] === from ? run.whole(earlier) : null;
    const woken = wokenBy(run, mark).map((wakeup) => [named(run, wakeup)]);
    const outer = vcpu === null ? -1 : run.track("byTask", vcpu, "turns").markAt(from, Infinity);
    const inner = run.guestLanes.get(task);
    const threads = inner === undefined ? [] : holders(run, [[inner, from, to]]);
    return [
      ["The switch", named(run, prev), ` → ${run.name(task)}, at ${when(run, from)}.`],
      ["Why then", gone, why ? `The CPU picked a task because ${why}.` : UNRECORDED],
      ["Why this task", choiceOf(run, mark)],
      ["The queue", ...queueOf(run, mark)],
      [
        "Stolen",
        ...(host > 0
          ? [{ text: duration(host), mark: first }, " while its vCPU waited for a host CPU. "]
          : []),
        linux > 0 ? `${duration(linux)} that Linux took from the CPU's thread.` : "",
      ],
      ["What counts", counting(run, from, timesOf(run, mark, run.counted).ran)],
      [
        "It had waited",
        ...(waited
          ? [
              { text: duration(from - waited.from), mark: earlier },
              ". ",
              ...beginningOf(run, waited.parts[0]),
            ]
          : []),
      ],
      [
        "Its vCPU",
        ...(outer < 0 ? [] : [named(run, outer), `, on ${run.data.lanes[run.lane[outer]].name}.`]),
      ],
      ["Its guest ran", ...threads],
      ["The wake-ups that led here", ...hopsOf(run, mark)],
      ["It woke", ...(woken.length > 0 ? [...listed(woken), "."] : [])],
      ["Its lag", lagOver(run, [mark])],
      [
        "The next switch",
        ...(ending ? [`${run.name(task)} → `, named(run, next), `, at ${when(run, to)}: ${ending}.`] : []),
      ],
    ];
  };
  return {
    title: `${run.name(task)} ran for ${duration(ran)} on ${name}`,
    summary: `${sentence(role && `a ${role}`)} ${stolen}From ${when(run, from)}.`.trim(),
    parts,
  };
}

/**
 * @param {Run} run
 * @param {number} mark
 * @returns {Description}
 */
function describeWait(run, mark) {
  const [{ parts: marks, from, to }, task] = [run.whole(mark), run.task[mark]];
  const [first, last, phrases] = [marks[0], marks[marks.length - 1], run.data.marks.phrases];
  const length = (/** @type {number} */ it) => run.to[it] - run.from[it];
  const longest = marks.reduce((best, it) => (length(it) > length(best) ? it : best));
  const laneName = (/** @type {number} */ it) => run.data.lanes[run.lane[it]].name;
  const stolen = run.guestLanes.has(task)
    ? "To its guest this is stolen time: no thread can run on this vCPU."
    : "";
  const counted = counting(run, from, to - run.counted);
  /** @returns {Part[]} */
  const parts = () => {
    const { candidates, verdict } = decisionOf(run, first);
    const met = (/** @type {number} */ it) =>
      it === task ? -1 : run.track("byTask", it, "turns").markAt(from, 1);
    const moves = run.between(run.byTask[task], from, to).filter((it) => run.kind(it) === MOVE);
    const steps = [
      ...moves.filter((it) => run.from[it] > from),
      ...marks.slice(1).filter((it) => !moves.some((move) => run.from[move] === run.from[it])),
    ];
    steps.sort((a, b) => a - b);
    const step = (/** @type {number} */ it) =>
      `At ${when(run, run.from[it])}, ${run.kind(it) === MOVE ? "to" : "on"} ${laneName(it)}: ${phrases[run.why[it]]}. `;
    const rest = steps.length > MOST_NAMED ? `And ${plural(steps.length - MOST_NAMED, "further step")}.` : "";
    const next = run.neighbour(last, 1);
    const isServed = run.kind(next) === TURN && run.from[next] === to;
    const why = isServed ? phrases[run.why[next]] : "";
    const held = holders(
      run,
      marks.map((it) => [run.lane[it], run.from[it], run.to[it]]),
    );
    return [
      ["What counts", counted],
      ["Stolen", stolen],
      [`It began at ${when(run, from)}`, ...beginningOf(run, first)],
      ["Whether it preempts", ...(verdict ? [numbersOf(run, candidates, from, met), sentence(verdict)] : [])],
      ["Who held the CPU", ...held],
      ["Where it went meanwhile", ...steps.slice(0, MOST_NAMED).map(step), rest],
      ["The wake-ups that led here", ...hopsOf(run, first)],
      ["Its lag", lagOver(run, marks)],
      [
        `It ended at ${when(run, to)}`,
        ...(isServed
          ? [{ text: `It ran on ${laneName(next)}`, mark: next }, why ? `, when ${why}.` : "."]
          : [to < run.data.end ? sentence(phrases[run.end[last]]) : "It was still waiting at the end."]),
      ],
    ];
  };
  const beginning = beginningOf(run, first).map((it) => (typeof it === "string" ? it : it.text));
  return {
    title: `${run.name(task)} waited ${duration(to - from)} for ${laneName(longest)}`,
    summary: [stolen || beginning.join(""), counted && `What counts: ${counted}`].join(" "),
    parts,
  };
}

/**
 * How a wait began.
 * @param {Run} run
 * @param {number} mark Its first part.
 * @returns {Words[]}
 */
function beginningOf(run, mark) {
  const [phrases, earlier] = [run.data.marks.phrases, run.neighbour(mark, -1)];
  const [why, lane] = [phrases[run.why[mark]], run.data.lanes[run.lane[mark]].name];
  if (run.kind(mark) !== WAKEUP) {
    if (run.kind(earlier) !== TURN || run.to[earlier] !== run.from[mark]) return [sentence(why)];
    const [lost, ending] = [run.data.lanes[run.lane[earlier]].name, phrases[run.end[earlier]]];
    const moved = lost === lane ? "" : ` It went to ${lane}: ${why}.`;
    return [{ text: `It was running on ${lost}`, mark: earlier }, `, until ${ending}.${moved}`];
  }
  const [task, turn, isUnsure] = [run.other[mark], wakerOf(run, mark), run.flags[mark] & WAKER_UNSURE];
  const { passedOver } = decisionOf(run, mark);
  const queued =
    (why && ` It was queued on ${lane}: ${why}.`) +
    (passedOver ? ` ${run.data.lanes[passedOver.lane].name} was passed over: ${passedOver.why}.` : "");
  if (why && earlier < 0 && task < 0) return [`It started.${queued}`];
  if (task >= 0)
    return [
      turn < 0 ? run.name(task) : named(run, turn),
      `${isUnsure ? " or an interrupt" : ""} woke it.${queued}`,
    ];
  if (turn >= 0) return ["An interrupt woke it, for which ", named(run, turn), ` had been woken.${queued}`];
  return [`${isUnsure ? "The trace does not say who" : "A timer or an interrupt"} woke it.${queued}`];
}

/**
 * @param {Run} run
 * @param {number} mark
 * @returns {Description}
 */
function describeStolen(run, mark) {
  const [from, to] = [run.from[mark], run.to[mark]];
  return {
    title: `Linux took ${duration(to - from)} from ${run.data.lanes[run.lane[mark]].name}`,
    summary:
      `This CPU is a thread of Linux, which ran something else. ${run.name(run.task[mark])} was not charged. ` +
      `It happened at some point before ${when(run, to)}, when the scheduler noticed.`,
    parts: () => [],
  };
}

/**
 * @param {Run} run
 * @param {number} lane
 * @param {number} at
 * @returns {Description}
 */
function describeIdle(run, lane, at) {
  const { name, traced, vcpu, busy } = run.data.lanes[lane];
  const unknown = (/** @type {string} */ summary) => ({ title: name, summary, parts: () => [] });
  if (!traced) return unknown("The trace has no events of this CPU.");
  if (at < run.data.start) return unknown("This run has yet to begin.");
  if (at > run.data.end) return unknown("This run is over.");
  const gaps = run.data.unknown.flatMap(([other, times]) => (other === lane ? [times] : []));
  if (gaps.some(([from, to]) => from <= at && at < to)) {
    return unknown("Events are missing here, so it is not known whether this CPU was busy.");
  }
  if (run.data.gaps.some(([from, to]) => from < at && at < to)) {
    return unknown("The run has too many switches for one page, and those of this time are left out.");
  }
  const turns = run.track("byLane", lane, "turns");
  if (turns.markAt(at, 0) >= 0)
    return unknown("The host did not run this vCPU, though its guest had a thread on it.");
  const [next, edges] = [turns.after(at), [...gaps, ...run.data.gaps].flat()];
  const from = edges.reduce(
    (best, it) => (it <= at ? Math.max(best, it) : best),
    turns.to[next - 1] ?? run.data.start,
  );
  const to = edges.reduce(
    (best, it) => (it > at ? Math.min(best, it) : best),
    turns.from[next] ?? run.data.end,
  );
  const last = turns.to[next - 1] === from ? turns.mark[next - 1] : -1;
  const left = last < 0 ? "" : run.data.marks.phrases[run.end[last]];
  const reason = left && `${run.name(run.task[last])} left, as ${left}.`;
  const isHalted = vcpu !== null && run.track("byTask", vcpu, "turns").markAt(at, 0) < 0;
  const halted = isHalted ? "Its vCPU had halted, and slept on the host." : "";
  return {
    title: `${name} was idle for ${duration(to - from)}`,
    summary: `${reason} ${halted}`,
    parts: () => [
      ["The switch", ...(last < 0 ? [] : [named(run, last), ` → idle, at ${when(run, from)}.`])],
      ["Why then", reason],
      ["On the host", halted],
      [
        "The next switch",
        ...(turns.from[next] === to
          ? ["idle → ", named(run, turns.mark[next]), `, at ${when(run, to)}.`]
          : []),
      ],
      ["In the whole run", busy ? `It was ${busy} busy.` : ""],
    ],
  };
}

/**
 * A socket's or a VM's figures.
 * @param {Run} run
 * @param {number} group
 * @returns {Description}
 */
function describeGroup(run, group) {
  const { name, figures } = run.data.groups[group];
  const lanes = run.data.lanes.filter((lane) => lane.group === group);
  return {
    title: name,
    summary:
      figures.map(([name, text]) => `${name} ${typeset(text)}`).join(" · ") || plural(lanes.length, "CPU"),
    parts: () => [
      [
        "With its workers",
        ...(figures.length > 0
          ? [{ head: [], rows: figures.map(([name, text]) => [name, typeset(text)]) }]
          : []),
      ],
      ["Busy", { head: [], rows: lanes.map((lane) => [lane.name, lane.busy ?? ""]) }],
    ],
  };
}
