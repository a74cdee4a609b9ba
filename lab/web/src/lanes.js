// Draws the rows of one run, and finds what is under the pointer.

import { nearX, withinAxis, write } from "./chart.js";
import { clamp, duration } from "./format.js";
import { bandsOf } from "./layout.js";
import { STOLEN, TURN } from "./run.js";
import { runs, state } from "./state.js";
import { drawStrips } from "./strips.js";
import { STOLEN_PAINT, WAIT_PAINT, paintsOfTasks, theme, timeOf } from "./theme.js";

/** @import { Row } from "./layout.js" */
/** @import { Run } from "./run.js" */
/** @import { Shape } from "./state.js" */

/**
 * The strips of a row. The first has its turns.
 * @param {Run} run
 * @param {Row} row
 * @returns {import("./strips.js").Strip[]}
 */
function stripsOf(run, row) {
  if (row.kind === "group") return [];
  const paints = paintsOfTasks[runs.indexOf(run)];
  const paint = (/** @type {number} */ mark) =>
    run.kind(mark) === TURN ? paints[run.task[mark]] : STOLEN_PAINT;
  /** @type {(mark: number, ofTurn?: string) => string[]} */
  const names = (mark, name = run.name(run.task[mark])) => {
    if (run.kind(mark) === TURN) return [name, name.replace(/^[^/]*\/(?=\D)/, "")];
    return [
      run.kind(mark) === STOLEN ? "stolen by Linux" : "stolen: its vCPU waits for a host CPU",
      "stolen",
    ];
  };
  const waits = (/** @type {number} */ mark) => {
    const { from, to } = run.whole(mark);
    const counted =
      from < run.counted && to > run.counted ? `, ${duration(to - run.counted)} after the warm-up` : "";
    return [`waits ${duration(to - from)}${counted}`, `waits ${duration(to - from)}`];
  };
  if (row.kind === "task") {
    const isOwnWait = (/** @type {number} */ mark) => run.isWait(mark) && run.task[mark] === row.id;
    const labels = (/** @type {number} */ mark) =>
      isOwnWait(mark) ? [...waits(mark), "waits"] : names(mark, run.data.lanes[run.lane[mark]].name);
    return [
      {
        ...row,
        track: run.ofTask(row.id),
        paint: (mark) => (isOwnWait(mark) ? WAIT_PAINT : paint(mark)),
        labels,
      },
    ];
  }
  const { turns, inside, waits: band } = bandsOf(row);
  const who = (/** @type {number} */ mark) => run.name(run.task[mark]);
  const labels = (/** @type {number} */ mark) => [
    ...waits(mark).map((it) => `${who(mark)} ${it}`),
    who(mark),
  ];
  const waiting = { track: run.track("byLane", row.id, "waits"), ...band, paint: () => WAIT_PAINT, labels };
  const running = { track: run.onLane(row.id), ...turns, paint, labels: names };
  if (run.data.lanes[row.id].vcpu !== null || run.guestLanes.size === 0 || inside.height === 0)
    return [running, waiting];

  // Each half has all of the CPU's time: the upper by the host's tasks, and the lower by the guests' too.
  const height = turns.height - inside.height;
  const isVcpu = (/** @type {number} */ mark) =>
    run.kind(mark) === TURN && run.guestLanes.has(run.task[mark]);
  const threads = (/** @type {number} */ mark) =>
    run.data.tasks[run.task[mark]].in_guest ? names(mark) : [];
  return [
    { ...running, height, labelHeight: (mark) => (isVcpu(mark) ? height : turns.height) },
    { track: run.inside(row.id), ...inside, paint, labels: threads },
    waiting,
  ];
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
 * Names each row, and ties together the threads of each core. Thin rows take turns in two columns.
 * @param {CanvasRenderingContext2D} context
 * @param {Run} run
 * @param {Row[]} rows
 * @param {Shape} shape
 */
function drawNames(context, run, rows, { folded, enlarged }) {
  const { lanes, groups } = run.data;
  const [right, room] = [theme.left - 0.7 * theme.rem, theme.left - 1.2 * theme.rem];
  const strong = { colour: theme.ink, weight: 600, size: 0.93 };
  const picked = state.picked?.run === run ? state.picked : null;
  rows.forEach((row, index) => {
    const band = row.kind === "lane" ? bandsOf(row).turns : row;
    const middle = band.top + band.height / 2;
    const isPicked =
      row.kind === "group"
        ? picked?.group === row.id
        : picked?.group === undefined && picked?.lane === row.id;
    if (isPicked && row.kind !== "task") {
      context.fillStyle = theme.ink;
      context.fillRect(0, row.top - 1, 0.3 * theme.rem, row.height);
    }
    if (row.kind === "group") {
      const { name, figures } = groups[row.id];
      const share = figures.find(([name]) => name === "CPU")?.[1];
      context.fillStyle = theme.rule;
      context.fillRect(theme.left, Math.round(middle), theme.right - theme.left, 1);
      const heading = `${folded.has(row.id) ? "▸" : "▾"} ${name}`;
      write(context, heading, theme.rem, middle, { ...strong, halo: theme.paper });
      if (share)
        write(context, `${share} of a CPU`, theme.right, middle, { align: "right", ground: theme.paper });
    } else if (row.kind === "task") {
      const isFollowed = state.followed[runs.indexOf(run)] === row.id;
      write(context, run.name(row.id), right, middle, { ...(isFollowed && strong), align: "right", room });
    } else {
      const [lane, above] = [lanes[row.id], rows[index - 1]];
      context.fillStyle = theme.soft;
      if (above?.kind === "lane" && lanes[above.id].core === lane.core) {
        context.fillRect(theme.left - 5, above.top, 2, band.top + band.height - above.top);
      }
      if (!lane.traced) write(context, "not in the trace", theme.left + 2 * theme.rem, middle);
      const isThin = row.height < 0.8 * theme.rem;
      const short = lane.name.replace(/.*\//, "");
      if (!isThin) {
        write(context, room < 6 * theme.rem ? short : lane.name, right, middle, {
          ...(enlarged.has(row.id) && strong),
          align: "right",
          room,
        });
        return;
      }
      const column = room / 2;
      const indent = row.id % 2 ? 0 : column;
      const name = column < 3.6 * theme.rem ? String(lane.number) : short;
      context.fillStyle = theme.rule;
      context.fillRect(right - indent + 2, Math.floor(middle), indent, 1);
      write(context, name, right - indent, middle, {
        align: "right",
        size: 0.76,
        room: column,
        halo: theme.paper,
      });
    }
  });
}

/**
 * Replaces the idle colour with a dashed box, in the times of which the events say nothing.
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
    context.strokeStyle = theme.soft;
    context.setLineDash([3, 3]);
    if (right - left > 6) context.strokeRect(left + 0.5, band.top + 0.5, right - left - 1, band.height - 1);
    context.setLineDash([]);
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
 * Outlines the turn that is selected, or each part of the wait.
 * @param {CanvasRenderingContext2D} context
 * @param {Run} run
 * @param {Row[]} rows
 */
function drawPicked(context, run, rows) {
  if (state.picked?.run !== run || state.picked.mark < 0) return;
  const { mark, lane } = state.picked;
  const outline = (
    /** @type {number} */ part,
    /** @type {{ top: number, height: number }} */ { top, height },
  ) => {
    const [left, right] = [run.from[part], run.to[part]].map(nearX);
    context.strokeStyle = theme.ink;
    context.lineWidth = 2;
    context.strokeRect(left, top - 1, right - left, height + 2);
  };
  const { parts } = run.whole(mark);
  for (const row of rows.filter((row) => row.kind === "lane")) {
    const { turns, inside, waits } = bandsOf(row);
    for (const part of parts) {
      if (run.lane[part] === row.id) outline(part, run.isWait(part) ? waits : turns);
      // It was clicked in a row of the other kernel.
      else if (row.id === lane && !parts.some((it) => run.lane[it] === lane))
        outline(part, run.kind(part) === TURN ? inside : turns);
    }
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
  if (row.kind === "group") return { run, lane: 0, at, mark: -1, group: row.id };
  const strips = stripsOf(run, row);
  const under = strips.filter(({ top, height }) => top <= y && y <= top + height + 1).reverse();
  for (const [candidates, slack] of /** @type {const} */ ([
    [under, 0],
    [under, reach],
    [strips.slice(0, 1), reach],
  ])) {
    const mark = candidates.map(({ track }) => track.markAt(at, slack)).find((mark) => mark >= 0);
    if (mark === undefined) continue;
    const { from, to } = run.whole(mark);
    return { run, lane: row.kind === "lane" ? row.id : run.lane[mark], at: clamp(at, from, to), mark };
  }
  return row.kind === "lane" ? { run, lane: row.id, at, mark: -1 } : null;
}
