// Throughput and the other rates over time, with a curve for each run.

import { drawGuides, ofRun, strokeCurve, prepareCanvas, withinAxis, write } from "./chart.js";
import { byId, make, refill } from "./dom.js";
import { amount, quantity, roundUp } from "./format.js";
import { runs, state, update } from "./state.js";
import { theme, xOf } from "./theme.js";

/** Each step of a curve is the mean of at least this many pixels. */
const STEP_PIXELS = 6;
/** A count makes a rate only over this many nanoseconds. */
const SHORTEST_COUNT = 500_000;
const FEW_STEPS = 8;

const rateName = /** @type {HTMLSelectElement} */ (byId("rate-name"));
export const rateNames = new Set(runs.flatMap((run) => run.data.rates.map((rate) => rate.name)));
rateName.append(...[...rateNames].map((name) => make("option", "", name)));
rateName.onchange = () => update({ rate: rateName.value });
byId("rate-chart").hidden = rateNames.size === 0;

/**
 * The chosen rate of each run between two times, as steps: where each begins and ends, and its mean.
 * @param {{ from: number, to: number }} view
 */
export function rateSteps({ from, to }) {
  const perPixel = (to - from) / (theme.right - theme.left);
  const x = (/** @type {number} */ time) => theme.left + (time - from) / perPixel;
  return runs.map(({ data }) => {
    const rate = data.rates.find((rate) => rate.name === state.rate);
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
  const highest = Math.max(...curves.flat().map((step) => step.mean), 0) || 1;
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

/**
 * The mean of the rate with this name between two times, if the run has one then.
 * @param {import("./data.js").RunData} run
 * @param {string} name
 * @param {number} from
 * @param {number} to
 */
export function meanRate({ rates, start, end }, name, from, to) {
  const rate = rates.find((rate) => rate.name === name);
  [from, to] = [Math.max(from, start), Math.min(to, end)];
  if (!rate || to <= from) return null;
  let sum = 0;
  for (let bin = Math.max(0, Math.floor((from - rate.start) / rate.width)); bin < rate.values.length; bin++) {
    const begins = rate.start + bin * rate.width;
    const [first, last] = [Math.max(start, begins), Math.min(end, begins + rate.width)];
    if (first >= to) break;
    sum += (rate.values[bin] * rate.width * (Math.min(to, last) - Math.max(from, first))) / (last - first);
  }
  return quantity(sum / (to - from), rate.unit);
}

/** @param {ReturnType<typeof rateSteps>} curves */
function fillRateReadout(curves) {
  const x = state.cursor === null ? NaN : xOf(state.cursor);
  const texts = runs.map(({ data }, index) => {
    const rate = data.rates.find((rate) => rate.name === state.rate);
    const step = curves[index].find(({ left, right }) => left <= x && x <= right);
    const mean = (/** @type {string} */ name) => meanRate(data, name, state.from, state.to);
    // A view that is within a few steps of the curve has no exact mean.
    const near = curves[index].length < FEW_STEPS ? curves[index][curves[index].length >> 1] : undefined;
    const stolen = state.rate === "CPUs busy" && mean("Taken by Linux");
    const shown =
      mean(state.rate) && `${mean(state.rate)} in view${stolen ? `, and ${stolen} taken by Linux` : ""}`;
    const point = step ?? near;
    const here = rate && point ? `${quantity(point.mean, rate.unit)} here` : shown;
    return [here, rate?.overall && `${rate.overall} overall`].filter(Boolean).join(", ");
  });
  refill(byId("rate-readout"), [theme.ink, ...texts], () => texts.map((text, index) => ofRun(index, text)));
}

export function drawRate() {
  const unit = runs.flatMap((run) => run.data.rates).find((rate) => rate.name === state.rate)?.unit;
  if (!unit) return;
  rateName.value = state.rate;
  const curves = rateSteps(state);
  fillRateReadout(curves);
  const { context, height } = prepareCanvas(byId("rate"));
  const [top, bottom] = [0.5 * theme.rem, height - 0.5 * theme.rem];
  context.fillStyle = theme.rule;
  for (const y of [top, bottom]) context.fillRect(theme.left, Math.round(y), theme.right - theme.left, 1);
  const ceiling = drawSteps(context, curves, top, bottom);
  const left = theme.left - 0.5 * theme.rem;
  write(context, `${amount(ceiling)}${unit === "Gb/s" ? " " : ""}${unit}`, left, top + 1, {
    align: "right",
  });
  write(context, "0", left, bottom - 1, { align: "right" });
  drawGuides(context, 0, height);
}
