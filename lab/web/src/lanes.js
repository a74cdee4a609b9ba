// Draws the rows of one run, and finds what is under the pointer.

import { nearX, withinAxis, write } from "./chart.js";
import { clamp, duration } from "./format.js";
import { bandsOf } from "./layout.js";
import { TURN } from "./run.js";
import { runs, state } from "./state.js";
import { drawStrips } from "./strips.js";
import { theme, timeOf } from "./theme.js";

/** @import { Row, Shape } from "./layout.js" */
/** @import { Run } from "./run.js" */

/**
 * The strips of a row, the lowest first.
 * @param {Run} run
 * @param {Row} row
 * @returns {import("./strips.js").Strip[]}
 */
function stripsOf(run, row) {
  const paints = theme.paints[runs.indexOf(run)];
  const paint = (/** @type {number} */ mark) => paints[run.task[mark]];
  const length = (/** @type {number} */ mark) => duration(run.to[mark] - run.from[mark]);
  const names = (/** @type {number} */ mark) => {
    const name = run.name(run.task[mark]);
    return [name, name.replace(/^[^/]*\/(?=\D)/, "")];
  };
  const waiting = {
    paint: () => theme.wait,
    isWaiting: true,
    labels: (/** @type {number} */ mark) => [`${names(mark)[0]} waits ${length(mark)}`, names(mark)[0]],
  };
  if (row.kind === "task") {
    const band = { top: row.top, height: row.height };
    const slim = { top: row.top + Math.round(0.16 * row.height), height: Math.round(0.68 * row.height) };
    const where = (/** @type {number} */ mark) => [run.data.lanes[run.lane[mark]].name];
    const labels = (/** @type {number} */ mark) => [`waits ${length(mark)}`, "waits"];
    return [
      { track: run.track("byTask", row.id, "waits"), ...slim, ...waiting, labels },
      { track: run.track("byTask", row.id, "turns"), ...band, paint, labels: where },
    ];
  }
  if (row.kind === "group") return [];
  const [bands, vcpu] = [bandsOf(row), run.data.lanes[row.id].vcpu];
  const isHalved = vcpu === null && run.guestLanes.size > 0 && bands.inside.height > 0;
  const labelHeight = (/** @type {number} */ mark) =>
    isHalved && run.guestLanes.has(run.task[mark]) ? bands.inside.top - row.top : bands.turns.height;
  /** @type {import("./strips.js").Strip[]} */
  const strips = [
    { track: run.track("byLane", row.id, "waits"), ...bands.waits, ...waiting },
    { track: run.track("byLane", row.id, "turns"), ...bands.turns, paint, labels: names, labelHeight },
  ];
  if (isHalved) strips.push({ track: run.inside(row.id), ...bands.inside, paint, labels: names });
  if (vcpu !== null) {
    const stolen = { paint: () => theme.stolen, labels: () => ["stolen: waits for a host CPU", "stolen"] };
    strips.push({ track: run.track("byTask", vcpu, "waits"), ...bands.turns, ...stolen });
  }
  return strips;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Run} run
 * @param {Row[]} rows Those in sight.
 * @param {Shape} shape
 */
export function drawRows(context, run, rows, shape) {
  const [start, end] = [run.data.start, run.data.end].map((time) =>
    clamp(nearX(time), theme.left, theme.right),
  );
  context.fillStyle = theme.idle;
  for (const row of rows) {
    if (row.kind !== "lane" || !run.data.lanes[row.id].traced) continue;
    context.fillRect(start, row.top, end - start, bandsOf(row).turns.height);
  }
  withinAxis(context, () => drawUnknown(context, run, rows));
  drawStrips(
    context,
    rows.flatMap((row) => stripsOf(run, row)),
  );
  drawNames(context, run, rows, shape);
  withinAxis(context, () => {
    if (rows.some((row) => row.kind === "lane"))
      drawGaps(context, run, rows[0].top, rows[rows.length - 1].top + rows[rows.length - 1].height);
    drawPicked(context, run, rows);
  });
}

/**
 * Names each row whose name has room, and ties together the threads of each core.
 * @param {CanvasRenderingContext2D} context
 * @param {Run} run
 * @param {Row[]} rows
 * @param {Shape} shape
 */
function drawNames(context, run, rows, { folded, enlarged }) {
  const { lanes, groups } = run.data;
  const [right, room, line] = [theme.left - 0.7 * theme.rem, theme.left - 1.5 * theme.rem, 0.9 * theme.rem];
  const strong = { colour: theme.ink, weight: 600, size: 0.93 };
  let free = -Infinity;
  rows.forEach((row, index) => {
    const band = row.kind === "lane" ? bandsOf(row).turns : row;
    const middle = band.top + band.height / 2;
    if (row.kind === "group") {
      write(context, `${folded.has(row.id) ? "▸" : "▾"} ${groups[row.id].name}`, theme.rem, middle, strong);
      context.fillStyle = theme.rule;
      context.fillRect(theme.left, Math.round(middle), theme.right - theme.left, 1);
    } else if (row.kind === "task") {
      const isFollowed = state.followed[runs.indexOf(run)] === row.id;
      write(context, run.name(row.id), right, middle, { ...(isFollowed && strong), align: "right", room });
    } else {
      const [lane, above] = [lanes[row.id], rows[index - 1]];
      if (above?.kind === "lane" && lanes[above.id].core === lane.core) {
        context.fillStyle = theme.soft;
        context.fillRect(theme.left - 5, above.top, 2, band.top + band.height - above.top);
      }
      if (!lane.traced) write(context, "not in the trace", theme.left + 2 * theme.rem, middle);
      if (middle < free && !enlarged.has(row.id)) return;
      write(context, lane.name, right, middle, { ...(enlarged.has(row.id) && strong), align: "right", room });
    }
    free = middle + line;
  });
}

/**
 * Clears the idle colour from the times of which the events say nothing, and labels them.
 * @param {CanvasRenderingContext2D} context
 * @param {Run} run
 * @param {Row[]} rows
 */
function drawUnknown(context, run, rows) {
  const bands = new Map(rows.filter((row) => row.kind === "lane").map((row) => [row.id, bandsOf(row).turns]));
  for (const [lane, times] of run.data.unknown) {
    const band = bands.get(lane);
    const [left, right] = times.map(nearX);
    if (!band || right === left) continue;
    context.clearRect(left, band.top, right - left, band.height);
    if (right - left > 5 * theme.rem && band.height > 0.8 * theme.rem) {
      write(context, "unknown", (left + right) / 2, band.top + band.height / 2, { align: "center" });
    }
  }
}

/**
 * Fades out the times whose switches are left out.
 * @param {CanvasRenderingContext2D} context
 * @param {Run} run
 * @param {number} top
 * @param {number} bottom
 */
function drawGaps(context, run, top, bottom) {
  for (const [left, right] of run.data.gaps.map((gap) => gap.map(nearX))) {
    context.fillStyle = theme.paper;
    context.globalAlpha = 0.85;
    context.fillRect(left, top, right - left, bottom - top);
    context.globalAlpha = 1;
    const text = right - left > 22 * theme.rem ? "Left out: too many switches for one page" : "Left out";
    if (right - left > 5 * theme.rem) {
      write(context, text, (left + right) / 2, (top + bottom) / 2, { align: "center", size: 1 });
    }
  }
}

/**
 * Outlines the mark that was clicked.
 * @param {CanvasRenderingContext2D} context
 * @param {Run} run
 * @param {Row[]} rows
 */
function drawPicked(context, run, rows) {
  if (state.picked?.run !== run || state.picked.mark < 0) return;
  const { mark, lane } = state.picked;
  const [left, right] = [run.from[mark], run.to[mark]].map(nearX);
  for (const row of rows.filter((row) => row.kind === "lane" && row.id === lane)) {
    const { turns, inside, waits } = bandsOf(row);
    const { top, height } = lane !== run.lane[mark] ? inside : run.kind(mark) === TURN ? turns : waits;
    context.strokeStyle = theme.ink;
    context.lineWidth = 2;
    context.strokeRect(left, top - 1, right - left, height + 2);
  }
}

/**
 * What is at a point of `row`, or so near that the pointer must mean it.
 * @param {Run} run
 * @param {Row} row
 * @param {number} x
 * @param {number} y
 * @returns {import("./state.js").Hit | null}
 */
export function hitIn(run, row, x, y) {
  const [at, reach] = [timeOf(x), timeOf(x + 3) - timeOf(x)];
  const strips = stripsOf(run, row).reverse();
  const under = strips.filter(({ top, height }) => top <= y && y <= top + height + 1);
  for (const [candidates, slack] of /** @type {const} */ ([
    [under, 0],
    [under, reach],
    [strips.slice(-2, -1), reach],
  ])) {
    const mark = candidates.map(({ track }) => track.markAt(at, slack)).find((mark) => mark >= 0);
    if (mark !== undefined) return { run, lane: row.kind === "lane" ? row.id : run.lane[mark], at, mark };
  }
  return row.kind === "lane" ? { run, lane: row.id, at, mark: -1 } : null;
}
