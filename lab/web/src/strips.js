// Draws tracks so that each colour's area is its share of the time, however many marks lie behind a pixel.
//
// Each column of pixels is a stack of the colours that have time in it. What rounding takes from a colour in
// one column, it gets back in its next.

import { state } from "./state.js";
import { theme, timeOf, xOf } from "./theme.js";

/**
 * @typedef {object} Strip
 * @property {import("./track.js").Track} track
 * @property {number} top
 * @property {number} height
 * @property {(mark: number) => number} paint The number of a stretch's paint.
 * @property {(mark: number) => string[]} labels What to write on a stretch: the first of these that fits.
 * @property {(mark: number) => number} [labelHeight] The height of a label's box, if it is not the strip's.
 */

/** A stretch that would hardly show gets a faint column, if nothing else is within this many before it. */
const LONE = 3;
/** A stretch of this many pixels has straight edges. */
const SHARP = 4;
/** A stretch of this many pixels is set off from one of the same colour before it. */
const DISTINCT = 12;

const sheet = document.createElement("canvas");

/**
 * Fills whole columns, from `left` up to `right`. Only these are hatched.
 * @param {Uint32Array} pixels
 * @param {number} width
 * @param {number} rows
 * @param {number} left
 * @param {number} right
 * @param {import("./theme.js").Paint} paint
 */
function fillColumns(pixels, width, rows, left, right, { pixel, hatch }) {
  const [period, stripe] = [0.5 * theme.rem, 2].map((length) => Math.round(length * theme.scale));
  const isHatched = hatch !== pixel && rows >= 3 * stripe;
  for (let y = 0; y < rows; y++) {
    const row = y * width;
    pixels.fill(pixel, row + left, row + right);
    for (let at = left - ((left + y) % period); isHatched && at < right; at += period) {
      for (let x = Math.max(left, at); x < Math.min(right, at + stripe); x++) pixels[row + x] = hatch;
    }
  }
}

/**
 * Draws `strip` into `pixels`, which has `rows` of `width`.
 * @param {Uint32Array} pixels
 * @param {number} width
 * @param {number} rows
 * @param {Strip} strip
 */
function rasterise(pixels, width, rows, { track, paint }) {
  const { from, to, mark, length } = track;
  const { paints, scale } = theme;
  const [start, step] = [state.from, (state.to - state.from) / width];
  const [times, owed] = [new Float64Array(paints.length), new Float64Array(paints.length)];
  let [index, lastDrawn] = [track.after(start), -Infinity];
  for (let x = 0; x < width && index < length; x++) {
    const [left, right, first] = [start + x * step, start + (x + 1) * step, index];
    if (from[index] >= right) continue;
    const end = Math.min(width, Math.floor((to[index] - start) / step) - 1);
    if (from[index] < left && end > x) {
      fillColumns(pixels, width, rows, x, end, paints[paint(mark[index])]);
      lastDrawn = x = end - 1;
      continue;
    }
    let [present, allWide] = [0, true];
    for (; index < length && from[index] < right; index++) {
      const colour = paint(mark[index]);
      times[colour] += Math.min(to[index], right) - Math.max(from[index], left);
      present |= 1 << colour;
      allWide &&= to[index] - from[index] > SHARP * scale * step;
      if (to[index] > right) break;
    }
    const begins =
      index < length &&
      from[index] >= left &&
      from[index] < right &&
      to[index] - from[index] > DISTINCT * scale * step;
    const isSetOff = begins && to[index - 1] > left - step && paint(mark[index - 1]) === paint(mark[index]);

    if (allWide) {
      // Where wide stretches meet, a straight edge is as true on average, and easier to read.
      const middle = (left + right) / 2;
      const own = to[first] > middle ? first : first + 1;
      times.fill(0);
      present = from[own] <= middle ? 1 << paint(mark[own]) : 0;
      if (present) times[paint(mark[own])] = step;
    }

    let y = rows;
    for (let colour = 0; present >> colour > 0; colour++) {
      if (!((present >> colour) & 1)) continue;
      const wanted = (times[colour] / step) * rows + owed[colour];
      const count = Math.max(0, Math.min(y, Math.round(wanted)));
      const { pixel, faint } = paints[colour];
      owed[colour] = wanted - count;
      times[colour] = 0;
      for (let done = 0; done < count; done++) pixels[--y * width + x] = isSetOff ? faint : pixel;
    }
    if (!allWide && x - lastDrawn > LONE * scale) {
      while (y-- > 0) pixels[y * width + x] = paints[paint(mark[first])].faint;
    }
    lastDrawn = x;
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Strip[]} strips They do not overlap.
 */
export function drawStrips(context, strips) {
  const device = (/** @type {number} */ length) => Math.round(length * theme.scale);
  const drawn = strips.filter((strip) => strip.height > 0);
  if (drawn.length === 0) return;
  const top = device(Math.min(...drawn.map((strip) => strip.top)));
  const bottom = device(Math.max(...drawn.map((strip) => strip.top + strip.height)));
  const image = new ImageData(device(theme.right - theme.left), Math.max(1, bottom - top));
  const [pixels, { width, height }] = [new Uint32Array(image.data.buffer), image];
  for (const strip of drawn) {
    const [first, last] = [device(strip.top) - top, device(strip.top + strip.height) - top];
    rasterise(pixels.subarray(first * width), width, last - first, strip);
  }
  if (sheet.width < width || sheet.height < height) [sheet.width, sheet.height] = [width, height];
  sheet.getContext("2d")?.putImageData(image, 0, 0);
  context.save();
  context.resetTransform();
  context.drawImage(sheet, 0, 0, width, height, device(theme.left), top, width, height);
  context.restore();
  for (const strip of drawn) drawLabels(context, strip);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Strip} strip
 */
function drawLabels(context, { track, top, height, paint, labels, labelHeight }) {
  const narrowest = 2.2 * theme.rem;
  context.textAlign = "center";
  for (let x = theme.left; x < theme.right; x += narrowest) {
    const index = track.after(timeOf(x));
    const [left, right] = [
      Math.max(theme.left, xOf(track.from[index])),
      Math.min(theme.right, xOf(track.to[index])),
    ];
    if (!(right - left >= narrowest)) continue;
    x = Math.max(x, right + 1 - narrowest);
    const mark = track.mark[index];
    const room = labelHeight?.(mark) ?? height;
    if (room < 0.78 * theme.rem) continue;
    context.font = `600 ${Math.min(0.93 * theme.rem, room - 1.5)}px ${theme.family}`;
    const label = labels(mark).find((it) => context.measureText(it).width < right - left - 4);
    context.fillStyle = theme.paints[paint(mark)].text;
    if (label) context.fillText(label, (left + right) / 2, top + room / 2 + 0.5);
  }
}
