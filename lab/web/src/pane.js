// One run's part of the timeline. Its canvas stays put while its rows scroll, so only those in sight are drawn.

import { drawArrows } from "./arrows.js";
import { drawGuides, lineSample, prepareCanvas, warmup, withinAxis } from "./chart.js";
import { describe } from "./describe.js";
import { byId, make } from "./dom.js";
import { clamp, typeset } from "./format.js";
import { addGestures } from "./gestures.js";
import { drawRows, hitIn } from "./lanes.js";
import { bandsOf, layOut } from "./layout.js";
import { select, toggleRow, zoomToSelection } from "./selection.js";
import { follow, runs, state, update } from "./state.js";
import { theme } from "./theme.js";

export class Pane {
  /** @type {import("./layout.js").Row[]} Those in sight, where they are. */
  #rows = [];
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
    const { name } = this.run.data;
    this.#scroller.role = "application";
    this.#scroller.tabIndex = 0;
    this.#scroller.ariaLabel = `The timeline of each CPU${name && ` under ${name}`}. The arrow keys choose a row`;
    byId("panes").append(this.#element);
    new ResizeObserver(() => update()).observe(this.#scroller);

    this.#scroller.onscroll = () => update();
    addGestures(this.#canvas, {
      hover: (event) => this.#hover(event),
      click: (event) => this.#click(event),
      scroll: (pixels) => this.#scroller.scrollBy(0, pixels),
    });
    this.#canvas.ondblclick = ({ offsetX }) => offsetX >= theme.left && state.picked && zoomToSelection();
  }

  /** Call this at first, and once the theme has changed. */
  restyle() {
    const { name, score } = this.run.data;
    this.#heading.replaceChildren(
      ...lineSample(this.index),
      name || "CPUs",
      make("span", "", typeset(score ?? "")),
      this.#note,
    );
  }

  draw() {
    const [height, task] = [this.#scroller.clientHeight, state.followed[this.index]];
    const shape = state.shapes[this.index];
    const bottom = (/** @type {import("./layout.js").Row[]} */ rows) =>
      Math.max(0, ...rows.slice(-1).map((row) => row.top + row.height));
    const rows = layOut(this.run, shape, task, height);
    const [tasks, lanes] = [
      rows.filter((row) => row.kind === "task"),
      rows.filter((row) => row.kind !== "task"),
    ];
    // What the pane cannot use goes to the charts.
    const most = bottom(layOut(this.run, shape, task, Infinity)) + this.#heading.offsetHeight + theme.rem;
    this.#element.style.maxHeight = `${most}px`;
    this.#canvas.style.height = `${height}px`;
    this.#sheet.style.height = `${Math.max(height, bottom(rows))}px`;
    const wanted = lanes.find(({ kind, id }) => kind === shape.wanted?.kind && id === shape.wanted.id);
    const scrollTop = this.#scroller.scrollTop;
    if (wanted && (wanted.top < scrollTop + bottom(tasks) || bottom([wanted]) > scrollTop + height)) {
      const centred = wanted.top - (height + bottom(tasks) - wanted.height) / 2;
      this.#scroller.scrollTop = bottom([wanted]) <= height ? 0 : centred;
    }
    shape.wanted = null;

    // The tasks' rows stay at the top, over the others.
    const [{ context }, top] = [prepareCanvas(this.#canvas), Math.round(this.#scroller.scrollTop)];
    const scrolled = lanes.map((row) => ({ ...row, top: row.top - top }));
    const inSight = scrolled.filter((row) => row.top + row.height > bottom(tasks) && row.top < height);
    this.#rows = [...tasks, ...inSight];
    drawRows(context, this.run, inSight, shape);
    withinAxis(context, () => {
      const isPartial = drawArrows(context, this.run, scrolled, task);
      const notes = [
        warmup > Math.max(0, state.from) && "The faded warm-up is not counted",
        isPartial && "Zoom in for every arrow",
      ];
      this.#note.textContent = notes.filter(Boolean).join(" · ");
    });
    context.clearRect(0, 0, this.#canvas.clientWidth, bottom(tasks) + 2);
    drawRows(context, this.run, tasks, shape);
    drawGuides(context, 0, height);
    const bars = inSight.flatMap((row) => (row.kind === "lane" ? { lane: row.id, ...bandsOf(row) } : []));
    this.#canvas.dataset.bars = JSON.stringify(bars);
  }

  /** @param {MouseEvent} event */
  #find({ offsetX: x, offsetY: y }) {
    const row = this.#rows.find((row) => row.top <= y && y < row.top + row.height);
    return {
      row,
      hit:
        row && (row.kind === "group" || (x >= theme.left && x <= theme.right))
          ? hitIn(this.run, row, x, y)
          : null,
    };
  }

  /** @param {MouseEvent | null} event */
  #hover(event) {
    const [tooltip, { row, hit }] = [byId("tooltip"), event ? this.#find(event) : {}];
    this.#canvas.style.cursor = row ? "pointer" : "";
    tooltip.hidden = !hit;
    if (!event || !hit) return;
    const { title, summary } = describe(hit);
    tooltip.replaceChildren(make("strong", "", title), make("p", "", summary));
    tooltip.style.left = `${clamp(innerWidth - 27 * theme.rem, 0, event.clientX + 14)}px`;
    tooltip.style.top = `${Math.min(event.clientY + 18, innerHeight - tooltip.offsetHeight)}px`;
  }

  /** @param {MouseEvent} event */
  #click(event) {
    const { row, hit } = this.#find(event);
    if (row?.kind === "task" && !hit && event.offsetX < theme.left) follow(this.run, row.id);
    else if (row?.kind === "lane" && !hit) toggleRow({ run: this.run, lane: row.id, at: 0, mark: -1 });
    else select(hit);
    if (hit?.group !== undefined) toggleRow(hit);
  }
}
