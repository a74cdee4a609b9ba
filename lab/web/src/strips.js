// Draws tracks at a cost that depends on the pixels shown, however many marks lie behind them.
//
// Each track becomes one row of pixels, which is then stretched to its height. A pixel takes the colour of the
// stretch that fills most of it, and is the more opaque the more of it is covered. A lone short one still shows.

import { state } from "./state.js";
import { theme, xOf } from "./theme.js";

/**
 * @typedef {object} Strip
 * @property {import("./track.js").Track} track
 * @property {number} top
 * @property {number} height
 * @property {(mark: number) => import("./theme.js").Paint} paint
 * @property {(mark: number) => string[]} [labels] What to write on a stretch: the first of these that fits.
 * @property {(mark: number) => number} [labelHeight] How much of the height, from the top, a label may take.
 * @property {boolean} [isWaiting] Whether it is hatched, so that it differs from turns in more than colour.
 */

/** The opacity of a pixel that is barely covered, out of 255: by turns, and by waits. */
const [FAINTEST, FAINTEST_WAIT] = [110, 30];
/** At most this many of the stretches in one pixel are compared for its colour. */
const MOST_COMPARED = 6;
/** A stretch of this many pixels is set off from the one before it. */
const DISTINCT = 5;
/** What an opacity of 1 adds to a pixel, in this machine's byte order. */
const ALPHA = new Uint32Array(new Uint8Array([0, 0, 0, 1]).buffer)[0];

const sheet = document.createElement("canvas");

/**
 * Fills `row` from a strip's track. Returns the indices of the stretches that are wider than `wide` pixels.
 * @param {Uint32Array} row
 * @param {Strip} strip
 * @param {number} wide
 */
function rasterise(row, { track, paint, isWaiting }, wide) {
  const faintest = isWaiting ? FAINTEST_WAIT : FAINTEST;
  const [start, step] = [state.from, (state.to - state.from) / row.length];
  const labelled = [];
  let index = track.after(start);
  for (let x = 0; x < row.length && index < track.length;) {
    const from = start + x * step;
    if (track.from[index] >= from + step) {
      x = Math.max(x + 1, Math.floor((track.from[index] - start) / step));
    } else if (track.from[index] <= from && track.to[index] >= from + step) {
      const end = Math.min(row.length, Math.max(x + 1, Math.floor((track.to[index] - start) / step)));
      const isSetOff = end - x >= DISTINCT && x > 0 && track.to[index - 1] > from - step;
      row.fill(paint(track.mark[index]).pixel + 255 * ALPHA, x, end);
      if (isSetOff) row[x - 1] = 0;
      if (end - x > wide) labelled.push(index);
      x = end;
      index = track.after(start + x * step, index);
    } else {
      const next = track.after(from + step, index);
      let [colour, most] = [0, -1];
      for (let it = index; it <= next && it < index + MOST_COMPARED && track.from[it] < from + step; it++) {
        const { pixel, isFaded } = paint(track.mark[it]);
        const part = isFaded ? 0 : Math.min(track.to[it], from + step) - Math.max(track.from[it], from);
        if (part > most) {
          colour = pixel;
          most = part;
        }
      }
      const covered = (track.covered(from + step, next) - track.covered(from, index)) / step;
      const opacity = Math.min(255, Math.round(faintest + (255 - faintest) * covered));
      row[x++] = colour + opacity * ALPHA;
      index = next;
    }
  }
  return labelled;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Strip[]} strips The later are drawn over the earlier.
 */
export function drawStrips(context, strips) {
  const width = theme.right - theme.left;
  const image = new ImageData(Math.ceil(width * devicePixelRatio), Math.max(1, strips.length));
  const pixels = new Uint32Array(image.data.buffer);
  const labelled = strips.map((strip, index) => {
    const row = pixels.subarray(index * image.width, (index + 1) * image.width);
    return rasterise(row, strip, 2.2 * theme.rem * devicePixelRatio);
  });
  if (sheet.width < image.width || sheet.height < image.height) {
    [sheet.width, sheet.height] = [image.width, image.height];
  }
  sheet.getContext("2d")?.putImageData(image, 0, 0);
  context.imageSmoothingEnabled = false;
  strips.forEach((strip, index) => {
    context.drawImage(sheet, 0, index, image.width, 1, theme.left, strip.top, width, strip.height);
    if (strip.isWaiting && strip.height >= 6 && labelled[index].length > 0) hatch(context, strip);
    drawLabels(context, strip, labelled[index]);
  });
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Strip} strip
 * @param {number[]} stretches
 */
function drawLabels(context, { track, top, height, paint, labels, labelHeight }, stretches) {
  context.textAlign = "center";
  for (const index of stretches) {
    const mark = track.mark[index];
    const room = labelHeight?.(mark) ?? height;
    if (!labels || room < 0.78 * theme.rem) continue;
    context.font = `600 ${Math.min(0.93 * theme.rem, room - 1.5)}px ${theme.family}`;
    const left = Math.max(theme.left, xOf(track.from[index]));
    const right = Math.min(theme.right, xOf(track.to[index]));
    const label = labels(mark).find((it) => context.measureText(it).width < right - left - 4);
    context.fillStyle = paint(mark).text;
    if (label) context.fillText(label, (left + right) / 2, top + room / 2 + 0.5);
  }
}

/**
 * Hatches a strip in the colour of the page, which shows only where something is drawn.
 * @param {CanvasRenderingContext2D} context
 * @param {Strip} strip
 */
function hatch(context, { top, height }) {
  context.save();
  context.beginPath();
  for (let x = theme.left; x + height < theme.right; x += 0.5 * theme.rem) {
    context.moveTo(x, top + height);
    context.lineTo(x + height, top);
  }
  context.strokeStyle = theme.paper;
  context.globalAlpha = 0.2;
  context.lineWidth = 0.14 * theme.rem;
  context.stroke();
  context.restore();
}
