// Throughput and the other rates over time, with a curve for each run.

import { drawGuides, strokeCurve, prepareCanvas, withinAxis, write } from "./chart.js";
import { byId, make } from "./dom.js";
import { amount, roundUp } from "./format.js";
import { runs, state, update } from "./state.js";
import { theme } from "./theme.js";

/** Each step of a curve is the mean of at least this many pixels. */
const STEP_PIXELS = 6;
/** A count makes a rate only over this many nanoseconds. */
const SHORTEST_COUNT = 500_000;

const rateName = /** @type {HTMLSelectElement} */ (byId("rate-name"));
const rateNames = new Set(runs.flatMap((run) => run.data.rates.map((rate) => rate.name)));
rateName.append(...[...rateNames].map((name) => make("option", "", name)));
rateName.onchange = () => update();
byId("rate-chart").hidden = rateNames.size === 0;

/**
 * The chosen rate of each run between two times, as steps: where each begins and ends, and its mean.
 * @param {{ from: number, to: number }} view
 */
export function rateSteps({ from, to }) {
  const perPixel = (to - from) / (theme.right - theme.left);
  const x = (/** @type {number} */ time) => theme.left + (time - from) / perPixel;
  return runs.map(({ data }) => {
    const rate = data.rates.find((rate) => rate.name === rateName.value);
    /** @type {{ left: number, right: number, mean: number }[]} */
    const steps = [];
    if (!rate) return steps;
    // A power of two, so that the steps stay put while the view moves.
    const least = Math.max(STEP_PIXELS * perPixel, rate.unit === "%" ? 0 : SHORTEST_COUNT);
    const size = 2 ** Math.max(0, Math.ceil(Math.log2(least / rate.width)));
    const width = size * rate.width;
    for (let step = Math.max(0, Math.floor((from - rate.start) / width)); ; step++) {
      const begins = Math.max(data.start, rate.start + step * width);
      const ends = Math.min(data.end, rate.start + (step + 1) * width);
      if (begins > to || ends - begins < (steps.length > 0 ? width / 4 : 1)) return steps;
      const sum = rate.values.slice(step * size, (step + 1) * size).reduce((sum, it) => sum + it, 0);
      const [left, right] = [Math.max(x(begins), 0), Math.min(x(ends), theme.right + 9)];
      steps.push({ left, right, mean: (sum * rate.width) / (ends - begins) });
    }
  });
}

/**
 * Draws such steps between two heights. Returns the rate at the upper one.
 * @param {CanvasRenderingContext2D} context
 * @param {ReturnType<typeof rateSteps>} curves
 * @param {number} top
 * @param {number} bottom
 * @param {number} [width]
 */
export function drawSteps(context, curves, top, bottom, width) {
  const highest = Math.max(...curves.flat().map((step) => step.mean), 1e-3);
  const ceiling = roundUp(highest * 0.999, [1, 1.5, 2, 3, 4, 5, 6, 8]);
  withinAxis(context, () => {
    curves.forEach((steps, run) => {
      const path = new Path2D();
      steps.forEach(({ left, right, mean }, index) => {
        const y = bottom - (mean / ceiling) * (bottom - top);
        if (index === 0) path.moveTo(left, y);
        path.lineTo((left + right) / 2, y);
        if (index === steps.length - 1) path.lineTo(right, y);
      });
      strokeCurve(context, path, run, width);
    });
  });
  return ceiling;
}

export function drawRate() {
  const unit = runs.flatMap((run) => run.data.rates).find((rate) => rate.name === rateName.value)?.unit;
  if (!unit) return;
  const { context, height } = prepareCanvas(byId("rate"));
  const [top, bottom] = [0.5 * theme.rem, height - 0.5 * theme.rem];
  context.fillStyle = theme.rule;
  const middle = Math.round((top + bottom) / 2);
  for (const y of [top, middle, bottom])
    context.fillRect(theme.left, Math.round(y), theme.right - theme.left, 1);
  const ceiling = drawSteps(context, rateSteps(state), top, bottom);
  const left = theme.left - 0.5 * theme.rem;
  write(context, `${amount(ceiling / 2)}${unit === "Gb/s" ? " " : ""}${unit}`, left, middle, {
    align: "right",
  });
  write(context, "0", left, bottom - 1, { align: "right" });
  drawGuides(context, 0, height);
}
