// The report's figures in the side panel: the run's, the followed task's, and a list in which to find any task.

import { byId, link, make, refill, table } from "./dom.js";
import { worstOf } from "./findings.js";
import { plural, typeset } from "./format.js";
import { meanRate } from "./rate.js";
import { openFinding, showTask } from "./selection.js";
import { data, runs, state, update } from "./state.js";
import { roleOf } from "./phrases.js";

/** The tasks that the list shows at first, and at most. */
const [FEW_TASKS, MANY_TASKS] = [6, 1000];
/** The most VMs among the run's figures. Each has its own on its heading. */
const FEW_VMS = 8;

const search = /** @type {HTMLInputElement} */ (byId("search"));
let listLength = FEW_TASKS;

/**
 * A table with a column for each run.
 * @param {Map<string, Node | string>[]} columns
 * @param {string[]} head
 */
function sideBySide(columns, head) {
  const names = new Set(columns.flatMap((column) => [...column.keys()]));
  const rows = [...names].map((name) => [name, ...columns.map((column) => column.get(name) ?? "")]);
  return table(runs.length > 1 ? ["", ...head] : [], rows);
}

/**
 * `text`, leading to the worst case of a task.
 * @param {string} text
 * @param {number} run
 * @param {import("./data.js").Worst} what
 * @param {number} task
 */
function linkToWorst(text, run, what, task) {
  const button = link(text, () => openFinding(worstOf(run, what, task)));
  button.title = what === "loop" ? "Show the slowest loop" : "Show the longest wait";
  return button;
}

export function fillFigures() {
  const columns = runs.map(({ data, counted }, run) => {
    /** @type {Map<string, Node | string>} */
    const column = new Map();
    for (const { name, text, worst } of data.figures) {
      column.set(name, worst ? linkToWorst(typeset(text), run, ...worst) : typeset(text));
    }
    const stolen = meanRate(data, "Taken by Linux", counted, data.end);
    if (stolen) column.set("taken by Linux", stolen);
    for (const { name, figures } of data.groups.filter((group) => group.guest).slice(0, FEW_VMS)) {
      column.set(`${name}, CPU`, figures.find(([name]) => name === "CPU")?.[1] ?? "");
    }
    return column;
  });
  byId("figures").replaceChildren(
    sideBySide(
      columns,
      data.runs.map((run) => run.name),
    ),
  );
}

/**
 * A task's row of the report's tables, by the names of its columns.
 * @param {import("./data.js").Task} task
 */
function cellsOf(task) {
  return new Map(
    task.cells.split("\t").flatMap((text, index) => (text ? [[data.columns[index], typeset(text)]] : [])),
  );
}

export function drawFollowed() {
  const tasks = runs.map((run, index) => run.data.tasks[state.followed[index]]);
  byId("followed").hidden = !tasks.some(Boolean);
  refill(byId("followed"), state.followed, () => {
    const columns = tasks.map((task, run) => {
      /** @type {Map<string, Node | string>} */
      const column = new Map();
      for (const [name, text] of task ? cellsOf(task) : []) {
        const what = name === "max" ? "wait" : name === "loop p99" ? "loop" : null;
        const label = ["p99", "max"].includes(name) ? `wait ${name}` : name;
        column.set(label, what && task[what] ? linkToWorst(text, run, what, state.followed[run]) : text);
      }
      return column;
    });
    const known = tasks.filter(Boolean);
    const title = [...new Set(known.map((task) => task.name))].join(" and ");
    const role = make("span", "note", known.length > 0 ? ` ${roleOf(known[0])}` : "");
    return [
      make("h2", "", title, role),
      sideBySide(
        columns,
        data.runs.map((run) => run.name),
      ),
    ];
  });
}

/** The run that the reader is looking at, and its tasks that match the search, by their longest wait. */
function matches() {
  const run = state.picked?.run ?? runs[state.finding.run];
  const words = search.value.toLowerCase().split(/[\s*]+/);
  const longest = (/** @type {number} */ task) => {
    const [from, to] = run.data.tasks[task].wait ?? [0, 0];
    return run.name(task) === search.value ? Number.MAX_VALUE : to - from;
  };
  const tasks = [...run.data.tasks.keys()].filter((task) =>
    words.every((word) => run.name(task).toLowerCase().includes(word)),
  );
  return { run, tasks: tasks.sort((a, b) => longest(b) - longest(a)) };
}

export function drawTaskList() {
  const index = state.picked ? runs.indexOf(state.picked.run) : state.finding.run;
  refill(byId("task-list"), [index, listLength, search.value], () => {
    const { run, tasks } = matches();
    const rows = tasks.slice(0, listLength).map((task) => {
      const cells = cellsOf(run.data.tasks[task]);
      const [share, p99, max] = ["CPU", "p99", "max"].map((name) => cells.get(name) ?? "");
      return [
        link(run.name(task), () => showTask(run, task)),
        share,
        p99,
        max && linkToWorst(max, index, "wait", task),
      ];
    });
    const rest = `${plural(tasks.length - rows.length, "task")} with shorter waits`;
    const lengthen = () => {
      listLength = MANY_TASKS;
      update();
    };
    const more = tasks.length === rows.length ? "" : listLength < MANY_TASKS ? link(rest, lengthen) : rest;
    if (rows.length === 0) return ["No task has such a name."];
    return [table([runs.length > 1 ? run.data.name : "", "CPU", "wait p99", "max"], rows), more];
  });
}

search.oninput = () => update();
search.onkeydown = (/** @type {KeyboardEvent} */ event) => {
  if (event.key !== "Enter") return;
  const { run, tasks } = matches();
  if (tasks.length > 0) showTask(run, tasks[0]);
};
