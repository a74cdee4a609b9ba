// Colours and sizes, as the style sheet has them now, and which colour each task gets.

import { byId } from "./dom.js";
import { runs, state } from "./state.js";

const PALETTE_SIZE = 9;

/**
 * The entries of the legend: each task if they are few, and otherwise the pools that matter most.
 * @returns {{ by: "name" | "pool", keys: string[], isWhole: boolean }}
 */
function chooseLegend() {
  const names = new Set(runs.flatMap((run) => run.data.tasks.map((task) => task.name)));
  const by = names.size <= PALETTE_SIZE ? "name" : "pool";
  const weights = new Map();
  for (const { data } of runs) {
    data.tasks.forEach((task, index) =>
      weights.set(task[by], (weights.get(task[by]) ?? 0) + data.ran[index]),
    );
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
  const ranked = [...all].sort((a, b) => weights.get(b) - weights.get(a)).slice(0, PALETTE_SIZE);
  // Instances keep their order. Of pools, the finding's gets the first colour, which is the strongest.
  const first = by === "pool" ? ranked.slice(0, 1) : [];
  const keys = [...new Set([...first, ...all.filter((key) => ranked.includes(key))])];
  return { by, keys, isWhole: all.length <= PALETTE_SIZE };
}

export const legend = chooseLegend();

/**
 * A colour as a pixel without its alpha, and the colour of text that stands out on it.
 * @typedef {{ pixel: number, text: string, isFaded: boolean }} Paint
 */

/**
 * @param {string} css As `#rrggbb`.
 * @param {string} [ground] What it fades into, if it does.
 * @returns {Paint}
 */
function mix(css, ground) {
  const channels = (/** @type {string} */ hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
  const under = channels(ground ?? css);
  const [red, green, blue] = channels(css).map((it, index) => Math.round(0.18 * it + 0.82 * under[index]));
  const linear = [red, green, blue].map((it) => ((it / 255 + 0.055) / 1.055) ** 2.4);
  const luminance = 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2];
  const pixel = new Uint32Array(new Uint8Array([red, green, blue, 0]).buffer)[0];
  return { pixel, text: luminance > 0.179 ? "#000" : "#fff", isFaded: ground !== undefined };
}

function readTheme() {
  const style = getComputedStyle(document.documentElement);
  const read = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`).trim();
  const [rem, palette, colours] = [
    parseFloat(style.fontSize),
    read("tasks").split(" "),
    read("runs").split(" "),
  ];
  const faded = (/** @type {string | null} */ key) =>
    state.highlighted === null || state.highlighted === key ? undefined : read("idle");
  const paints = new Map(legend.keys.map((key, index) => [key, mix(palette[index], faded(key))]));
  const other = mix(read("other"), faded(null));
  return {
    rem,
    family: style.fontFamily,
    paper: read("paper"),
    idle: read("idle"),
    rule: read("rule"),
    ink: read("ink"),
    soft: read("soft"),
    move: read("move"),
    wait: mix(read("wait")),
    stolen: mix(read("rule")),
    palette,
    /** For each run, each task's paint. */
    paints: runs.map(({ data }) => data.tasks.map((task) => paints.get(task[legend.by]) ?? other)),
    /** How each run's curves are drawn. They differ in more than colour. */
    lines: runs.map((_, index) => ({
      colour: colours[runs.length === 1 ? 1 : index % colours.length],
      isDashed: runs.length > 1 && index % 2 === 0,
    })),
    /** Where the time axis begins and ends, in pixels. */
    left: 9.6 * rem,
    right: Math.max(9.6 * rem + 1, byId("timeline").clientWidth - 1.2 * rem),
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
