// The time axis, and above it the whole run with the part that is in view.

import { prepareCanvas, ticks, warmup, write } from "./chart.js";
import { byId } from "./dom.js";
import { duration, instant } from "./format.js";
import { drawSteps, rateSteps } from "./rate.js";
import { data, show, state, whole } from "./state.js";
import { theme, xOf } from "./theme.js";

export function drawAxis() {
  const axis = byId("axis");
  const { context, height } = prepareCanvas(axis);
  const [{ step, times }, origin] = [ticks(), data.runs[0].origin];
  for (const time of times) {
    const x = Math.round(xOf(time));
    context.fillStyle = theme.soft;
    context.fillRect(x, height * 0.25, 1, height);
    const label = instant(time, origin, step);
    if (x + 0.55 * label.length * theme.rem < theme.right) write(context, label, x + 4, height / 2);
  }
  const length = duration(state.to - state.from);
  write(context, theme.left > 8 * theme.rem ? `${length} shown` : length, theme.rem, height / 2);
  const [from, to] = [state.from, state.to].map((time) => instant(time, origin, step / 100));
  axis.ariaLabel = `The time axis, from ${from} to ${to}`;
  Object.assign(axis.dataset, { from: state.from, to: state.to, left: theme.left, right: theme.right });
}

export function drawOverview() {
  const { context, height } = prepareCanvas(byId("overview"));
  const [top, bottom, width] = [0.4 * theme.rem, height - 0.1 * theme.rem, theme.right - theme.left];
  const x = (/** @type {number} */ time) =>
    theme.left + ((time - whole.from) / (whole.to - whole.from)) * width;
  context.fillStyle = theme.idle;
  context.fillRect(theme.left, top, width, bottom - top);
  drawSteps(context, rateSteps(whole), top + 3, bottom - 2, 0.1);
  if (warmup > 0 && x(warmup) > theme.left + 4.5 * theme.rem) {
    write(context, "warm-up", theme.left + 4, (top + bottom) / 2, { halo: theme.idle });
    context.fillRect(Math.round(x(warmup)), top, 1, bottom - top);
  }
  const box = /** @type {const} */ ([
    x(state.from),
    top,
    Math.max(2, x(state.to) - x(state.from)),
    bottom - top,
  ]);
  context.fillStyle = context.strokeStyle = theme.ink;
  context.lineWidth = 1.5;
  context.globalAlpha = 0.08;
  context.fillRect(...box);
  context.globalAlpha = 1;
  context.strokeRect(...box);
}

/** Has the view follow the pointer while that is down on the overview. */
export function addOverviewGestures() {
  const overview = byId("overview");
  overview.onpointerdown = overview.onpointermove = (event) => {
    if (event.buttons !== 1) return;
    overview.setPointerCapture(event.pointerId);
    const fraction = (event.offsetX - theme.left) / (theme.right - theme.left);
    const [middle, half] = [whole.from + fraction * (whole.to - whole.from), (state.to - state.from) / 2];
    show(middle - half, middle + half);
  };
}
