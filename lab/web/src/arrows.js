// Arrows from each waker to its wakee, and along each migration, once they are few enough to be read.

import { bandsOf } from "./layout.js";
import { MOVE, WAKEUP } from "./run.js";
import { state } from "./state.js";
import { theme, xOf } from "./theme.js";

/** Each arrow of one kind needs this many pixels of the axis, on average. */
const ARROW_ROOM = 12;

/**
 * Draws all arrows, or else the followed task's, of each kind. Returns whether any are left out.
 * @param {CanvasRenderingContext2D} context
 * @param {import("./run.js").Run} run
 * @param {import("./layout.js").Row[]} rows
 * @param {number} task
 */
export function drawArrows(context, run, rows, task) {
  const most = (theme.right - theme.left) / ARROW_ROOM;
  const lanes = new Map(rows.filter((row) => row.kind === "lane").map((row) => [row.id, row]));
  const own = task < 0 ? new Uint32Array() : run.between(run.byTask[task], state.from, state.to);
  let isPartial = false;
  for (const kind of [WAKEUP, MOVE]) {
    let marks = run.between(kind === MOVE ? run.moves : run.wakeups, state.from, state.to);
    if (marks.length > most) {
      isPartial = true;
      marks = own.length > 2 * most ? new Uint32Array() : own.filter((mark) => run.kind(mark) === kind);
    }
    /** @type {Map<number, number>} Where each lane's last arrow is. */
    const last = new Map();
    for (const mark of marks) {
      const [x, lane] = [xOf(run.from[mark]), run.lane[mark]];
      const [to, from] = [lanes.get(lane), lanes.get(run.otherLane[mark])];
      const gap = x - (last.get(lane) ?? -Infinity);
      if (marks.length > most / 4 && gap < 1.5 * ARROW_ROOM && gap > 0) isPartial = true;
      else if (to) {
        drawArrow(context, x, from, to, kind === MOVE);
        last.set(lane, x);
      }
    }
  }
  return isPartial;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {number} x
 * @param {import("./layout.js").Row | undefined} from None for a timer or an interrupt.
 * @param {import("./layout.js").Row} to
 * @param {boolean} isMove
 */
function drawArrow(context, x, from, to, isMove) {
  const size = 0.36 * theme.rem;
  // Both ends keep clear of the labels in the middle of the bars.
  const edge = (
    /** @type {{ top: number, height: number }} */ { top, height },
    /** @type {boolean} */ isLower,
  ) => top + height * (isLower ? 0.85 : 0.15);
  const rises = from !== undefined && from.top > to.top;
  const end = edge(isMove ? bandsOf(to).turns : bandsOf(to).waits, rises);
  const lowest = rises ? Infinity : end - (from ? 2.2 : 1) * size;
  const start = Math.min(from ? edge(bandsOf(from).turns, !rises) : Infinity, lowest);
  const down = rises ? -1 : 1;
  // The two kinds bow opposite ways, since a wake-up often is a migration too.
  const bow = from ? Math.min(Math.abs(end - start) / 3, 1.3 * theme.rem) * (isMove ? 1 : -1) : 0;
  const shaft = new Path2D();
  shaft.moveTo(x, start);
  shaft.bezierCurveTo(x + bow, start + (end - start) / 3, x, end - (end - start) / 3, x, end - down * size);
  const tips = new Path2D();
  tips.moveTo(x, end);
  tips.lineTo(x - 0.7 * size, end - 1.4 * down * size);
  tips.lineTo(x + 0.7 * size, end - 1.4 * down * size);
  tips.closePath();
  if (from) {
    tips.moveTo(x, start);
    tips.arc(x, start, 0.42 * size, 0, 2 * Math.PI);
  }

  context.save();
  context.lineJoin = "round";
  context.strokeStyle = theme.paper;
  context.lineWidth = 0.24 * theme.rem;
  context.stroke(shaft);
  context.lineWidth = 0.14 * theme.rem;
  context.stroke(tips);
  context.strokeStyle = context.fillStyle = isMove ? theme.move : theme.ink;
  context.lineWidth = 0.11 * theme.rem;
  context.setLineDash(isMove ? [size, 0.6 * size] : []);
  context.stroke(shaft);
  context.fill(tips);
  context.restore();
}
