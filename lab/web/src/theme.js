// Colours and sizes, as the style sheet has them now, and which colour each task gets.

import { byId } from "./dom.js";
import { runs, state } from "./state.js";

/** How many colours any reader can tell apart, and how many there are with those that need their labels. */
const [PALETTE_SIZE, LEGEND_SIZE] = [9, 15];

/** The numbers of the paints that follow the legend's. */
export const [OTHER_PAINT, STOLEN_PAINT, WAIT_PAINT] = [LEGEND_SIZE, LEGEND_SIZE + 1, LEGEND_SIZE + 2];

/**
 * The entries of the legend: each task if they are few, and otherwise the pools that matter most.
 * @returns {{ by: "name" | "pool", keys: string[], isWhole: boolean }}
 */
function chooseLegend() {
  const names = new Set(runs.flatMap((run) => run.data.tasks.map((task) => task.name)));
  const by = names.size <= PALETTE_SIZE ? "name" : "pool";
  const weights = new Map();
  for (const { data } of runs) {
    // Workers run briefly, but every request passes through them.
    for (const { kind, ran, [by]: key } of data.tasks) {
      weights.set(key, (weights.get(key) ?? 0) + ran * (kind === "worker" ? 1000 : 1));
    }
  }
  const { run, task, from, to, whole } = state.finding;

  // What runs during the finding comes before all that runs at other times.
  const found = runs[run];
  found.from.forEach((start, mark) => {
    const overlap = whole || found.isWait(mark) ? 0 : Math.min(to, found.to[mark]) - Math.max(from, start);
    if (overlap <= 0) return;
    const key = found.data.tasks[found.task[mark]][by];
    weights.set(key, weights.get(key) + 1e9 * overlap);
  });
  if (task !== null) weights.set(runs[run].data.tasks[task][by], Number.MAX_VALUE);
  const all = [...weights.keys()].filter((key) => weights.get(key) > 0);
  const ranked = [...all].sort((a, b) => weights.get(b) - weights.get(a));
  // Instances keep their order. Of pools, the finding's gets the first colour, which is the strongest.
  const first = by === "pool" ? ranked.slice(0, 1) : [];
  const among = (/** @type {number} */ count) => all.filter((key) => ranked.slice(0, count).includes(key));
  const keys = [...new Set([...first, ...among(PALETTE_SIZE), ...among(LEGEND_SIZE)])];
  return { by, keys, isWhole: all.length <= LEGEND_SIZE };
}

export const legend = chooseLegend();

/** For each run, the number of each task's paint. */
export const paintsOfTasks = runs.map(({ data }) =>
  Uint8Array.from(data.tasks, (task) => (legend.keys.indexOf(task[legend.by]) + 1 || OTHER_PAINT + 1) - 1),
);

/**
 * A colour as a pixel, the same when it is faint, that of its hatching, and that of text on it.
 * @typedef {{ pixel: number, faint: number, hatch: number, text: string }} Paint
 */

/**
 * @param {string} css As `#rrggbb`.
 * @param {{ ground?: string, hatch?: string }} others What it fades into, and what it is hatched with.
 * @returns {Paint}
 */
function mix(css, { ground = css, hatch }) {
  const channels = (/** @type {string} */ hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
  const blend = (/** @type {number[]} */ rgb, /** @type {string} */ other, /** @type {number} */ part) =>
    channels(other).map((it, index) => Math.round(part * it + (1 - part) * rgb[index]));
  const pixel = (/** @type {number[]} */ rgb, alpha = 255) =>
    new Uint32Array(new Uint8Array([...rgb, alpha]).buffer)[0];
  const rgb = blend(channels(css), ground, 0.82);
  const linear = rgb.map((it) => ((it / 255 + 0.055) / 1.055) ** 2.4);
  const luminance = 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2];
  return {
    pixel: pixel(rgb),
    faint: pixel(rgb, 120),
    hatch: pixel(hatch ? blend(rgb, hatch, 0.2) : rgb),
    text: luminance > 0.179 ? "#000" : "#fff",
  };
}

function readTheme() {
  const style = getComputedStyle(document.documentElement);
  const read = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`).trim();
  const [rem, colours] = [parseFloat(style.fontSize), read("runs").split(" ")];
  const palette = `${read("tasks")} ${read("more")} ${read("other")}`.split(" ");
  const isFaded = (/** @type {number} */ index) => ![null, legend.keys[index]].includes(state.highlighted);
  const left = Number(read("names")) * rem;
  return {
    rem,
    /** The pixels of a canvas for each of the page. */
    scale: devicePixelRatio,
    /** The least height of a lane, in rem. */
    thinnest: Number(read("thinnest")),
    family: style.fontFamily,
    paper: read("paper"),
    idle: read("idle"),
    rule: read("rule"),
    ink: read("ink"),
    soft: read("soft"),
    move: read("move"),
    palette,
    paints: [
      ...palette.map((css, index) => mix(css, { ground: isFaded(index) ? read("idle") : css })),
      mix(read("rule"), { hatch: read("ink") }),
      mix(read("wait"), { hatch: read("paper") }),
    ],
    /** How each run's curves are drawn. They differ in more than colour. */
    lines: runs.map((_, index) => ({
      colour: colours[runs.length === 1 ? 1 : index % colours.length],
      isDashed: runs.length > 1 && index % 2 === 0,
    })),
    /** Where the time axis begins and ends, in pixels. */
    left: Math.round(left),
    right: Math.round(Math.max(left + 9, byId("timeline").clientWidth - rem)),
  };
}

export const theme = readTheme();

/** Call this once the style, the window's size or the highlighted has changed. */
export function refreshTheme() {
  Object.assign(theme, readTheme());
}

/** @param {number} time */
export function xOf(time) {
  return theme.left + ((time - state.from) / (state.to - state.from)) * (theme.right - theme.left);
}

/** @param {number} x */
export function timeOf(x) {
  return state.from + ((x - theme.left) / (theme.right - theme.left)) * (state.to - state.from);
}
