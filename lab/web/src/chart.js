// What every canvas on the time axis shares: its set-up, its grid, and the marks that run through all of them.

import { make } from "./dom.js";
import { roundUp } from "./format.js";
import { runs, state } from "./state.js";
import { theme, xOf } from "./theme.js";

/** The end of the time that the figures leave out, or 0. */
export const warmup = Math.max(...runs.map((run) => (run.data.warmup > 0 ? run.counted : 0)));

/**
 * Clears `canvas`, and readies it for drawing in CSS pixels at the screen's resolution.
 * @param {HTMLElement} canvas
 */
export function prepareCanvas(canvas) {
  if (!(canvas instanceof HTMLCanvasElement)) throw new Error("not a canvas");
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const size = [width, height].map((length) => Math.round(length * theme.scale));
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  const context = canvas.getContext("2d");
  if (!context) throw new Error("this browser draws no canvas");
  context.setTransform(theme.scale, 0, 0, theme.scale, 0, 0);
  context.clearRect(0, 0, width, height);
  context.textBaseline = "middle";
  return { context, height };
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {{ align?: CanvasTextAlign, colour?: string, size?: number, weight?: number, room?: number, halo?: string, ground?: string }} style
 */
export function write(
  context,
  text,
  x,
  y,
  { align = "left", colour = theme.soft, size = 0.86, weight = 400, room, halo, ground } = {},
) {
  context.font = `${weight} ${size * theme.rem}px ${theme.family}`;
  context.textAlign = align;
  context.fillStyle = colour;
  // Names differ most at their ends, so the start is cut.
  while (room && text.length > 2 && context.measureText(text).width > room) {
    text = `…${text.slice(2)}`;
  }
  if (ground) {
    const width = context.measureText(text).width + theme.rem / 2;
    context.fillStyle = ground;
    context.fillRect(
      align === "right" ? x - width : x - theme.rem / 4,
      y - size * theme.rem * 0.6,
      width,
      size * theme.rem * 1.2,
    );
    context.fillStyle = colour;
  }
  if (halo) {
    Object.assign(context, { strokeStyle: halo, lineWidth: 4, lineJoin: "round" });
    context.strokeText(text, x, y);
  }
  context.fillText(text, x, y);
}

/**
 * Has `draw` draw within the time axis only.
 * @param {CanvasRenderingContext2D} context
 * @param {() => void} draw
 */
export function withinAxis(context, draw) {
  context.save();
  context.beginPath();
  context.rect(theme.left, 0, theme.right - theme.left, 1e6);
  context.clip();
  draw();
  context.restore();
}

/**
 * A time's x coordinate, clamped to near the axis, since a canvas draws far coordinates inexactly.
 * @param {number} time
 */
export function nearX(time) {
  return Math.min(Math.max(xOf(time), theme.left - 10), theme.right + 10);
}

/** The round times in view, and the step between them. */
export function ticks() {
  const room = Math.min(0.3, (8.5 * theme.rem) / (theme.right - theme.left));
  const step = roundUp(Math.max(1, (state.to - state.from) * room), [1, 2, 5]);
  const first = Math.max(0, Math.ceil(state.from / step));
  const length = Math.floor(state.to / step) - first + 1;
  return { step, times: Array.from({ length }, (_, index) => (first + index) * step) };
}

/**
 * Fades the warm-up, and draws the ends of the finding and the pointer's time, from `top` to `bottom`.
 * @param {CanvasRenderingContext2D} context
 * @param {number} top
 * @param {number} bottom
 */
export function drawGuides(context, top, bottom) {
  const { from, to } = state.finding;
  withinAxis(context, () => {
    const rule = (/** @type {number} */ time) => {
      context.beginPath();
      context.moveTo(Math.round(nearX(time)) + 0.5, top);
      context.lineTo(Math.round(nearX(time)) + 0.5, bottom);
      context.stroke();
    };
    context.lineWidth = 1;
    context.strokeStyle = theme.soft;
    if (warmup > 0) {
      context.fillStyle = `${theme.paper}70`;
      context.fillRect(0, top, nearX(warmup), bottom - top);
      rule(warmup);
    }
    if (state.cursor !== null) rule(state.cursor);
    context.setLineDash([2, 3]);
    if (to > from) [from, to].forEach(rule);
  });
}

/**
 * Strokes `path` as the curve of a run.
 * @param {CanvasRenderingContext2D} context
 * @param {Path2D} path
 * @param {number} run
 */
export function strokeCurve(context, path, run, width = 0.15) {
  const { colour, isDashed } = theme.lines[run];
  context.save();
  context.strokeStyle = colour;
  context.lineWidth = width * theme.rem;
  context.lineJoin = "bevel";
  context.setLineDash(isDashed ? [0.5 * theme.rem, 0.2 * theme.rem] : []);
  context.stroke(path);
  context.restore();
}

/**
 * A sample of the line with which a run's curves are drawn, unless it is the only run.
 * @param {number} run
 */
export function lineSample(run) {
  const sample = make("i", theme.lines[run].isDashed ? "line dashed" : "line");
  sample.style.color = theme.lines[run].colour;
  return runs.length > 1 ? [sample] : [];
}

/**
 * What a chart's readout says of one run.
 * @param {number} run
 * @param {...(Node | string)} content
 */
export function ofRun(run, ...content) {
  return make("span", "", ...lineSample(run), ...content);
}
