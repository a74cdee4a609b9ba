// One run's part of the timeline. Its canvas stays put while its rows scroll, so only those in sight are drawn.

import { drawArrows } from "./arrows.js";
import { drawGuides, prepareCanvas, withinAxis } from "./chart.js";
import { describe } from "./describe.js";
import { byId, make } from "./dom.js";
import { clamp, typeset } from "./format.js";
import { addGestures } from "./gestures.js";
import { drawRows, hitIn } from "./lanes.js";
import { layOut } from "./layout.js";
import { MOVE } from "./run.js";
import { follow, frame, runs, state, update } from "./state.js";
import { theme } from "./theme.js";
import { bisect } from "./track.js";

/** VMs start unfolded if the run has no more lanes than this in all, shared among the panes. */
const FEW_LANES = 16;

/**
 * A sample of the line with which a run's curves are drawn.
 * @param {number} run
 */
export function lineSample(run) {
  const sample = make("i", theme.lines[run].isDashed ? "line dashed" : "line");
  sample.style.color = theme.lines[run].colour;
  return sample;
}

export class Pane {
  /** @type {import("./layout.js").Row[]} Those in sight, where they are. */
  #rows = [];
  /** A lane to scroll to in the next frame, or -1. */
  #wanted = -1;
  #canvas = make("canvas", "");
  #sheet = make("div", "", this.#canvas);
  #scroller = make("div", "scroller", this.#sheet);
  #heading = make("h2", "");
  #note = make("span", "note");
  #element = make("section", "pane", this.#heading, this.#scroller);

  /** @param {number} index */
  constructor(index) {
    this.index = index;
    this.run = runs[index];
    const { groups, lanes, name } = this.run.data;
    const folded =
      lanes.length * runs.length > FEW_LANES ? groups.flatMap((it, id) => (it.guest ? id : [])) : [];
    /** @type {import("./layout.js").Shape} */
    this.shape = { folded: new Set(folded), enlarged: new Set() };
    this.#canvas.role = "img";
    this.#canvas.ariaLabel = `The timeline of each CPU${name && ` under ${name}`}`;
    byId("panes").append(this.#element);
    new ResizeObserver(() => update()).observe(this.#scroller);

    this.#scroller.onscroll = () => update();
    addGestures(this.#canvas, {
      hover: (event) => this.#hover(event),
      click: (event) => this.#click(event),
      scroll: (pixels) => this.#scroller.scrollBy(0, pixels),
    });
    this.#canvas.ondblclick = (event) => {
      const mark = this.#find(event).hit?.mark ?? -1;
      if (mark >= 0) frame(this.run.from[mark], this.run.to[mark]);
    };
  }

  /** Call this at first, and once the theme has changed. */
  restyle() {
    const { name, score } = this.run.data;
    const sample = runs.length > 1 ? [lineSample(this.index)] : [];
    this.#heading.replaceChildren(
      ...sample,
      name || "CPUs",
      make("span", "", typeset(score ?? "")),
      this.#note,
    );
  }

  /**
   * Enlarges the lane on which the followed task is at `time`, and brings it into sight.
   * @param {number | null} time Null for no lane.
   */
  reveal(time) {
    const { run, shape } = this;
    const marks = (run.byTask[state.followed[this.index]] ?? []).filter((mark) => run.kind(mark) !== MOVE);
    const next = bisect(0, marks.length, (index) => run.to[marks[index]] >= (time ?? 0));
    this.#wanted = time === null ? -1 : (run.lane[marks[Math.min(next, marks.length - 1)]] ?? -1);
    shape.enlarged = new Set([this.#wanted]);
    shape.folded.delete(run.data.lanes[this.#wanted]?.group);
  }

  draw() {
    const [height, task] = [this.#scroller.clientHeight, state.followed[this.index]];
    const bottom = (/** @type {import("./layout.js").Row[]} */ rows) =>
      Math.max(0, ...rows.slice(-1).map((row) => row.top + row.height));
    const rows = layOut(this.run, this.shape, task, height);
    const [tasks, lanes] = [
      rows.filter((row) => row.kind === "task"),
      rows.filter((row) => row.kind !== "task"),
    ];
    // What the pane cannot use goes to the charts.
    const most =
      bottom(layOut(this.run, this.shape, task, Infinity)) + this.#heading.offsetHeight + theme.rem;
    this.#element.style.maxHeight = `${most}px`;
    this.#canvas.style.height = `${height}px`;
    this.#sheet.style.height = `${Math.max(height, bottom(rows))}px`;
    const wanted = lanes.find((row) => row.kind === "lane" && row.id === this.#wanted);
    if (wanted) this.#scroller.scrollTop = bottom([wanted]) <= height ? 0 : wanted.top - height / 2;
    this.#wanted = -1;

    // The tasks' rows stay at the top, over the others.
    const [{ context }, top] = [prepareCanvas(this.#canvas), Math.round(this.#scroller.scrollTop)];
    const scrolled = lanes.map((row) => ({ ...row, top: row.top - top }));
    const inSight = scrolled.filter((row) => row.top + row.height > bottom(tasks) && row.top < height);
    this.#rows = [...tasks, ...inSight];
    drawRows(context, this.run, inSight, this.shape);
    withinAxis(context, () => {
      this.#note.textContent = drawArrows(context, this.run, scrolled, task) ? "Zoom in for every arrow" : "";
    });
    context.clearRect(0, 0, this.#canvas.clientWidth, bottom(tasks) + 2);
    drawRows(context, this.run, tasks, this.shape);
    drawGuides(context, 0, height);
  }

  /** @param {MouseEvent} event */
  #find({ offsetX: x, offsetY: y }) {
    const row = this.#rows.find((row) => row.top <= y && y < row.top + row.height);
    return { row, hit: row && x >= theme.left && x <= theme.right ? hitIn(this.run, row, x, y) : null };
  }

  /** @param {MouseEvent | null} event */
  #hover(event) {
    const [tooltip, { row, hit }] = [byId("tooltip"), event ? this.#find(event) : {}];
    this.#canvas.style.cursor = row ? "pointer" : "";
    tooltip.hidden = !hit;
    if (!event || !hit) return;
    const { title, summary } = describe(hit);
    tooltip.replaceChildren(make("strong", "", title), make("p", "", summary));
    tooltip.style.left = `${clamp(event.clientX + 14, 0, innerWidth - 27 * theme.rem)}px`;
    tooltip.style.top = `${Math.min(event.clientY + 18, innerHeight - tooltip.offsetHeight)}px`;
  }

  /** @param {MouseEvent} event */
  #click(event) {
    const { row, hit } = this.#find(event);
    if (row && !hit && row.kind !== "task") {
      const set = row.kind === "group" ? this.shape.folded : this.shape.enlarged;
      if (!set.delete(row.id)) set.add(row.id);
      update();
      return;
    }
    if (hit && hit.mark >= 0) follow(this.run, this.run.task[hit.mark]);
    update({ picked: hit });
  }
}
