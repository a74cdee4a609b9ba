// Says what is at a place on the timeline. Every reason is one that the scheduler recorded, in its words.

import { decisionOf, valuesAt, waitsAt } from "./decisions.js";
import { duration, instant, plural, signed, typeset } from "./format.js";
import { MOVE, STOLEN, TURN, WAKER_UNSURE, WAKEUP } from "./run.js";
import { hopsTo, wakerOf, wokenBy } from "./wakers.js";

/** @import { Run } from "./run.js" */

/**
 * Text, text that leads to a mark, or a table of those.
 * @typedef {string | { text: string, mark: number }} Words
 * @typedef {Words | { head: string[], rows: Words[][] }} Piece
 * @typedef {[question: string, ...answer: Piece[]]} Part
 */

/**
 * Only a click asks for the `parts`, which cost more.
 * @typedef {{ title: string, summary: string, parts: () => Part[] }} Description
 */

const UNRECORDED = "The scheduler's reasons are not recorded.";
/** The most tasks that one answer names, and the most rows of a queue. */
const [MOST_NAMED, MOST_ROWS] = [4, 33];

/** @param {string} clause */
function sentence(clause) {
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
function named(run, mark) {
  return mark < 0 ? "idle" : { text: run.name(run.task[mark]), mark };
}

/**
 * `a, b and c`.
 * @param {Words[][]} items
 * @returns {Words[]}
 */
function listed(items) {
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
 * What the figures leave out of something that began at `from`, given the length that they count.
 * @param {Run} run
 * @param {number} from
 * @param {number} counted
 */
function counting(run, from, counted) {
  if (from >= run.counted) return "";
  if (counted <= 0) return "Nothing: it is in the warm-up, which the figures leave out.";
  return `Its last ${duration(counted)}. It began in the warm-up, which the figures leave out.`;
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
 * Why the task of a turn won.
 * @param {Run} run
 * @param {number} turn
 */
function choiceOf(run, turn) {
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
function numbersOf(run, candidates, time, markOf) {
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
function queueOf(run, turn) {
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

/**
 * @param {Run} run
 * @param {number} mark
 * @returns {Piece[]}
 */
function hopsOf(run, mark) {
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
function holders(run, stays) {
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

/**
 * @param {Run} run
 * @param {number[]} marks A turn, or the parts of a wait.
 */
function lagOver(run, marks) {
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
