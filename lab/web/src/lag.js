// The followed task's lag over time, in each run, inside the bounds that promise 1 sets for it.
//
// Lag is exact where a turn or a wait begins and ends, and drawn straight between those.

import { drawGuides, strokeCurve, prepareCanvas, withinAxis, write } from "./chart.js";
import { byId } from "./dom.js";
import { signed } from "./format.js";
import { MOVE } from "./run.js";
import { runs, state } from "./state.js";
import { theme } from "./theme.js";
import { bisect } from "./track.js";

/** Of the marks that begin in one column, only so many are read, and the last, which alone can be long. */
const MARKS_A_COLUMN = 8;

/**
 * For each column of two pixels: the least and the most lag, NaN while the task sleeps, and its bounds.
 * @param {import("./run.js").Run} run
 * @param {number} task
 */
function columnsOf(run, task) {
  const count = Math.ceil((theme.right - theme.left) / 2) + 1;
  const [least, most, lower, upper] = [0, 0, 0, 0].map(() => new Float64Array(count).fill(NaN));
  const marks = run.byTask[task] ?? [];
  const scale = (count - 1) / (state.to - state.from);
  const first = Math.max(0, bisect(0, marks.length, (index) => run.from[marks[index]] > state.from) - 2);
  const last = bisect(first, marks.length, (index) => run.from[marks[index]] > state.to);
  for (let index = first, read = 0; index < last; index++) {
    const mark = marks[index];
    const [from, to] = [(run.from[mark] - state.from) * scale, (run.to[mark] - state.from) * scale];
    const [begins, ends] = [run.lags[4 * mark], run.lags[4 * mark + 1]];
    read = Math.floor(to) === Math.floor(from) ? read + 1 : 0;
    if (read > MARKS_A_COLUMN) {
      const edge = state.from + (Math.floor(from) + 1) / scale;
      index = Math.max(index, bisect(index, last, (it) => run.from[marks[it]] >= edge) - 2);
      read = 0;
    }
    if (run.kind(mark) === MOVE || Number.isNaN(ends)) continue;
    const slope = to > from ? (ends - begins) / (to - from) : 0;
    for (let column = Math.max(0, Math.floor(from)); column <= to && column < count; column++) {
      const a = begins + slope * (Math.max(from, column) - from);
      const b = begins + slope * (Math.min(to, column + 1) - from);
      if (!(least[column] <= Math.min(a, b))) least[column] = Math.min(a, b);
      if (!(most[column] >= Math.max(a, b))) most[column] = Math.max(a, b);
      if (!(lower[column] <= run.lags[4 * mark + 2])) lower[column] = run.lags[4 * mark + 2];
      if (!(upper[column] >= run.lags[4 * mark + 3])) upper[column] = run.lags[4 * mark + 3];
    }
  }
  // A sleeper has no bounds of its own, so those nearest are carried across.
  for (const bound of [lower, upper]) {
    let known = bound.find((it) => !Number.isNaN(it)) ?? NaN;
    bound.forEach((it, column) => (bound[column] = known = Number.isNaN(it) ? known : it));
  }
  return { least, most, lower, upper };
}

export function drawLag() {
  const isShown = runs.some((run) => run.hasLag);
  byId("lag-chart").hidden = !isShown;
  if (!isShown) return;
  const names = new Set(runs.flatMap((run, index) => run.data.tasks[state.followed[index]]?.name ?? []));
  const pool = runs[0].data.tasks[state.followed[0]]?.pool;
  byId("lag-title").textContent = `Lag of ${names.size === 1 ? [...names][0] : (pool ?? "no task")}`;

  const { context, height } = prepareCanvas(byId("lag"));
  const all = runs.map((run, index) => columnsOf(run, state.followed[index]));
  const values = all.flatMap((columns) =>
    Object.values(columns).flatMap((array) => [...array.filter(isFinite)]),
  );
  const [lowest, highest] = [Math.min(-1000, ...values), Math.max(1000, ...values)];
  const margin = 0.45 * theme.rem;
  const y = (/** @type {number} */ lag) =>
    margin + ((highest - lag) / (highest - lowest)) * (height - 2 * margin);

  withinAxis(context, () => drawCurves(context, all, y));
  writeBounds(context, all, y);
  write(context, "0", theme.left - 0.5 * theme.rem, y(0), { align: "right" });
  drawGuides(context, 0, height);
}

/**
 * Each run's bounds as a band, and its lag over them.
 * @param {CanvasRenderingContext2D} context
 * @param {ReturnType<typeof columnsOf>[]} all
 * @param {(lag: number) => number} y
 */
function drawCurves(context, all, y) {
  const x = (/** @type {number} */ column) => theme.left + 2 * column + 1;
  const bands = all.map(({ lower, upper }) => {
    const band = new Path2D();
    const corners = (/** @type {Float64Array} */ bound) =>
      [...bound.entries()].filter(([at, it]) => it !== bound[at - 1] || it !== bound[at + 1]);
    for (const [column, bound] of [...corners(upper), ...corners(lower).reverse()]) {
      band.lineTo(x(column) + (column === 0 ? -3 : column === lower.length - 1 ? 3 : 0), y(bound));
    }
    context.fillStyle = theme.idle;
    context.fill(band);
    return band;
  });
  bands.forEach((band, run) => strokeCurve(context, band, run, 0.07));
  context.fillStyle = theme.rule;
  context.fillRect(theme.left, Math.round(y(0)), theme.right - theme.left, 1);
  all.forEach(({ least, most }, run) => {
    const thickness = 0.15 * theme.rem;
    context.fillStyle = theme.lines[run].colour;
    context.beginPath();
    least.forEach((low, column) => {
      const isGap = theme.lines[run].isDashed && column % 5 === 4 && y(low) - y(most[column]) < thickness;
      if (Number.isNaN(low) || isGap) return;
      context.rect(x(column) - 1, y(most[column]) - thickness / 2, 2, y(low) - y(most[column]) + thickness);
    });
    context.fill();
  });
}

/**
 * Labels the widest bounds, and a lag that is past them.
 * @param {CanvasRenderingContext2D} context
 * @param {ReturnType<typeof columnsOf>[]} all
 * @param {(lag: number) => number} y
 */
function writeBounds(context, all, y) {
  for (const [side, sign] of /** @type {const} */ ([
    ["upper", 1],
    ["lower", -1],
  ])) {
    const bounds = all.map((columns) => sign * (columns[side].at(-1) || 0));
    const [widest, at] = [Math.max(...bounds), y(sign * Math.max(...bounds))];
    if (Math.abs(at - y(0)) < 1.2 * theme.rem) continue;
    const colour = widest > Math.min(...bounds) ? theme.lines[bounds.indexOf(widest)].colour : theme.soft;
    const label = `bound ${signed(sign * widest)}`;
    write(context, label, theme.right - 4, at + sign * 0.6 * theme.rem, {
      align: "right",
      colour,
      halo: theme.idle,
    });
  }
  const peak = Math.max(...all.flatMap(({ most }) => [...most.filter(isFinite)]));
  if (peak > Math.max(...all.flatMap(({ upper }) => [...upper.filter(isFinite)]))) {
    write(context, `up to ${signed(peak)}`, theme.left + 4, y(peak) + 0.3 * theme.rem);
  }
}
