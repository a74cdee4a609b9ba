// Shares a pane's height among its rows, so that a whole machine fits where it can.

import { clamp } from "./format.js";
import { theme } from "./theme.js";

/**
 * A group's heading, a lane, or the task that is followed. `id` is the number of that.
 * @typedef {{ kind: "group" | "lane" | "task", id: number, top: number, height: number }} Row
 */

/** Heights, in units of the text's size. A lane's is from the theme's least to the first of these. */
const [THICKEST, ENLARGED, HEADING, FOLLOWED] = [5.5, 3.5, 1.2, 1.6];

/** A run with no more tasks and lanes than this gives every task a row, as textbooks do. */
const FEW_ROWS = 10;

/**
 * The rows of a pane that has `height`. Those of tasks come first.
 * @param {import("./run.js").Run} run
 * @param {import("./state.js").Shape} shape
 * @param {number} task The one that is followed, or -1.
 * @param {number} height
 * @returns {Row[]}
 */
export function layOut({ data: { groups, lanes, tasks } }, { folded, enlarged }, task, height) {
  const hasRoom = height / theme.rem > (FOLLOWED + 0.1) * tasks.length + 0.7 * ENLARGED * lanes.length;
  const shown =
    hasRoom && tasks.length + lanes.length <= FEW_ROWS ? [...tasks.keys()] : task < 0 ? [] : [task];
  /** @type {number[][]} */
  const members = groups.map(() => []);
  lanes.forEach((lane, index) => members[lane.group].push(index));
  /** @type {(Row & { gap: number })[]} */
  const rows = shown.map((id) => ({ kind: "task", id, top: 0, height: FOLLOWED, gap: 0.1 }));
  const hasHeadings = groups.filter((group) => !group.guest).length > 1;
  members.forEach((ids, group) => {
    const isHeaded = hasHeadings || groups[group].guest;
    if (isHeaded) rows.push({ kind: "group", id: group, top: 0, height: HEADING, gap: 0.1 });
    if (folded.has(group)) return;
    ids.sort((a, b) => lanes[a].core - lanes[b].core || lanes[a].number - lanes[b].number);
    const hasSiblings = new Set(ids.map((id) => lanes[id].core)).size < ids.length;
    ids.forEach((id, index) => {
      const startsCore = hasSiblings && index > 0 && lanes[id].core !== lanes[ids[index - 1]].core;
      const gap = index === 0 && !isHeaded ? 0.45 : startsCore ? 0.14 : 0;
      rows.push({ kind: "lane", id, top: 0, height: enlarged.has(id) ? ENLARGED : 0, gap });
    });
  });

  // Of the folded VMs at the end, only two need be in sight.
  const below = Math.max(0, rows.length - rows.findLastIndex((row) => row.kind === "lane") - 3);
  const room = height / theme.rem - rows.reduce((sum, row) => sum + row.gap, 0.3) + below * (HEADING + 0.1);
  const share = (/** @type {(row: Row) => boolean} */ isShared) => {
    const fixed = rows.reduce((sum, row) => sum + (isShared(row) ? 0 : row.height), 0);
    return (room - fixed) / rows.filter(isShared).length;
  };
  const even = share((row) => row.kind === "lane");
  const each = clamp(even >= ENLARGED ? even : share((row) => row.height === 0), theme.thinnest, THICKEST);
  let bottom = 0;
  return rows.map(({ kind, id, height, gap }) => {
    const top = bottom + gap * theme.rem;
    bottom = top + (kind === "lane" ? Math.max(height, each || 0) : height) * theme.rem;
    return { kind, id, top: Math.round(top), height: Math.round(bottom) - Math.round(top) };
  });
}

/**
 * The parts of a lane's row: the bar of its turns, the part of that for a guest's, and the strip of its waits.
 * @param {Row} row
 */
export function bandsOf({ top, height }) {
  const used = height - (height > 1.6 * theme.rem ? 3 : 1);
  const waits = Math.max(
    used > 3 ? 2 : 1,
    Math.round(Math.min(used * (used > 2.8 * theme.rem ? 0.32 : 0.24), 1.15 * theme.rem)),
  );
  const bar = used - waits - (used > theme.rem ? 1 : 0);
  const inner = bar >= 8 ? Math.floor(bar / 2) : 0;
  return {
    turns: { top, height: bar },
    inside: { top: top + bar - inner, height: inner },
    waits: { top: top + used - waits, height: waits },
  };
}
