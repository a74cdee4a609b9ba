// What the headline can be about: the command's findings, and any task's longest wait or slowest loop.

import { describe } from "./describe.js";
import { duration } from "./format.js";
import { data, runs } from "./state.js";
import { when } from "./phrases.js";

/**
 * A finding, with the `key` by which an address names it, and a `mark` that tells more of it, or -1.
 * @typedef {import("./data.js").Finding & { key: string, mark: number }} Subject
 */

/**
 * The longest wait or the slowest loop of a task, if it has any.
 * @param {number} index Of its run.
 * @param {import("./data.js").Worst} what
 * @param {number} task
 * @returns {Subject | undefined}
 */
export function worstOf(index, what, task) {
  const run = runs[index];
  const times = run?.data.tasks[task]?.[what];
  if (!times) return undefined;
  const [name, [from, to]] = [run.name(task), times];
  const subject = { key: `${what}.${index}.${task}`, run: index, task, from, to, whole: false };
  const span = `from ${when(run, from)} to ${when(run, to)}`;
  if (what === "wait") {
    const mark = run.track("byTask", task, "waits").markAt(to - 0.5, 0);
    const began = mark < 0 ? from : run.whole(mark).from;
    const headline =
      mark < 0 || began < from
        ? `${name} waited ${duration(to - from)}${began < from ? " after the warm-up" : ""}`
        : describe({ run, lane: run.lane[mark], at: from, mark }).title;
    return {
      ...subject,
      mark,
      label: `Longest wait of ${name}`,
      headline: `${headline}, ${span}`,
      parts: [],
    };
  }
  const busy = run.spent(task, from, to);
  const spent = Object.entries({ ...busy, asleep: to - from - busy.running - busy.waiting - busy.stolen });
  const text = spent.flatMap(([state, time]) => (time > 0 ? `${duration(time)} ${state}` : [])).join(", ");
  const mark = run.track("byTask", task, "turns").markAt(to - 0.5, 1);
  return {
    ...subject,
    mark,
    label: `Slowest loop of ${name}`,
    headline: `${name} took ${duration(to - from)} for its slowest loop, ${span}`,
    parts: mark < 0 ? [] : [["Where the time went", `${text}.`]],
  };
}

/** The command's findings, and then the slowest loop of each task that a figure is about. */
export const findings = (() => {
  const told = data.findings.map((finding, index) => {
    const { run, task, from, to } = finding;
    const wait = task === null ? -1 : runs[run].track("byTask", task, "waits").markAt(to - 0.5, 0);
    const mark = wait >= 0 && runs[run].whole(wait).from <= from && !finding.whole ? wait : -1;
    return { ...finding, key: String(index), mark };
  });
  const loops = data.runs.flatMap(({ figures }, run) => {
    const tasks = new Set(figures.flatMap(({ worst }) => (worst?.[0] === "loop" ? worst[1] : [])));
    return [...tasks].flatMap((task) => worstOf(run, "loop", task) ?? []);
  });
  return [...told, ...loops];
})();

/** @param {string} key */
export function findingOf(key) {
  const [what, run, task] = key.split(".");
  const worst = what === "wait" || what === "loop" ? worstOf(Number(run), what, Number(task)) : undefined;
  return findings.find((it) => it.key === key) ?? worst;
}
