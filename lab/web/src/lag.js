// The followed task's lag over time, in each run, inside the bounds that promise 1 sets for it.
//
// Lag is exact where a turn or a wait begins and ends, and at the report's least and most. It is drawn straight
// between those.

import { drawGuides, ofRun, strokeCurve, prepareCanvas, withinAxis, write } from "./chart.js";
import { byId, link, refill } from "./dom.js";
import { clamp, signed } from "./format.js";
import { runs, show, state } from "./state.js";
import { theme } from "./theme.js";

/** A bound that is further out than this many times the lag would flatten it, and is left off the chart. */
const FARTHEST_BOUND = 3;

/**
 * For each column of two pixels: the least and the most lag, NaN while the task sleeps, and its bounds.
 * @param {import("./run.js").Run} run
 * @param {number} task
 */
function columnsOf(run, task) {
  const count = Math.ceil((theme.right - theme.left) / 2) + 1;
  const [least, most, lower, upper] = [0, 0, 0, 0].map(() => new Float64Array(count).fill(NaN));
  const scale = (count - 1) / (state.to - state.from);
  run.eachLag(task, state.from, state.to, (mark, start, end, begins, ends) => {
    const [from, to] = [(start - state.from) * scale, (end - state.from) * scale];
    const lagAt = (/** @type {number} */ x) => begins + ((ends - begins) * (x - from)) / (to - from);
    for (let column = Math.max(0, Math.floor(from)); column <= to && column < count; column++) {
      const [a, b] = [column > from ? lagAt(column) : begins, column + 1 < to ? lagAt(column + 1) : ends];
      if (!(least[column] <= Math.min(a, b))) least[column] = Math.min(a, b);
      if (!(most[column] >= Math.max(a, b))) most[column] = Math.max(a, b);
      if (mark < 0) continue;
      if (!(lower[column] <= run.lags[4 * mark + 2])) lower[column] = run.lags[4 * mark + 2];
      if (!(upper[column] >= run.lags[4 * mark + 3])) upper[column] = run.lags[4 * mark + 3];
    }
  });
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

  fillLagReadout();

  const { context, height } = prepareCanvas(byId("lag"));
  const all = runs.map((run, index) => columnsOf(run, state.followed[index]));
  const known = (/** @type {keyof (typeof all)[0]} */ what) =>
    all.flatMap((it) => [...it[what].filter(isFinite)]);
  const [least, most] = [Math.min(0, ...known("least")), Math.max(0, ...known("most"))];
  const bounds = [...known("lower"), ...known("upper")];
  const near = bounds.filter((it) => Math.abs(it) <= FARTHEST_BOUND * (most - least || Infinity));
  const [lowest, highest] = [Math.min(least, -1, ...near), Math.max(most, 1, ...near)];
  const margin = 0.45 * theme.rem;
  const y = (/** @type {number} */ lag) =>
    clamp(margin + ((highest - lag) / (highest - lowest)) * (height - 2 * margin), -9, height + 9);

  withinAxis(context, () => drawCurves(context, all, y));
  drawGuides(context, 0, height);
  writeBounds(context, all, height);
  // The scale names the least and the most lag in view.
  /** @type {number[]} */
  const taken = [];
  for (const lag of most >= -least ? [most, least, 0] : [least, most, 0]) {
    if (taken.some((it) => Math.abs(it - y(lag)) < 0.85 * theme.rem)) continue;
    taken.push(y(lag));
    write(context, signed(lag), theme.left - 0.5 * theme.rem, y(lag), { align: "right" });
  }
  byId("lag").ariaLabel = `Lag in view, from ${signed(least)} to ${signed(most)}`;
}

/** The lag under the pointer, and the report's least and most, which lead to their times. */
function fillLagReadout() {
  const time = state.cursor ?? NaN;
  const now = runs.map((run, index) => {
    let text = "";
    run.eachLag(state.followed[index], time, time, (_, from, to, begins, ends) => {
      if (from <= time && time < to)
        text = `${signed(begins + ((ends - begins) * (time - from)) / (to - from))} here, `;
    });
    return text;
  });
  const extreme = (/** @type {number[]} */ [at, lag]) =>
    link(signed(lag), () => show(at - (state.to - state.from) / 2, at + (state.to - state.from) / 2));
  refill(byId("lag-readout"), [theme.ink, ...state.followed, ...now], () =>
    runs.flatMap((run, index) => {
      const task = run.data.tasks[state.followed[index]];
      if (task?.pick) return ofRun(index, `none in the class ${task.class}`);
      const [least, most] = task?.lag ?? [];
      return most ? ofRun(index, now[index], extreme(least), " to ", extreme(most), " overall") : [];
    }),
  );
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
 * Names the widest bounds at the end of the view, which may lie beyond the chart.
 * @param {CanvasRenderingContext2D} context
 * @param {ReturnType<typeof columnsOf>[]} all
 * @param {number} height
 */
function writeBounds(context, all, height) {
  for (const [side, sign] of /** @type {const} */ ([
    ["upper", 1],
    ["lower", -1],
  ])) {
    const bounds = all.map((columns) => sign * (columns[side].at(-1) || 0));
    const widest = Math.max(...bounds);
    if (widest === 0) continue;
    const colour = widest > Math.min(...bounds) ? theme.lines[bounds.indexOf(widest)].colour : theme.soft;
    const y = height / 2 - sign * Math.max(0.45 * theme.rem, height / 2 - 1.05 * theme.rem);
    write(context, `bound ${signed(sign * widest)}`, theme.right - 4, y, {
      align: "right",
      colour,
      halo: theme.idle,
    });
  }
}
