// Each pool's waits in powers of two, with every pool and run on one scale of time.

import { byId, make } from "./dom.js";
import { worstOf } from "./findings.js";
import { duration } from "./format.js";
import { openFinding } from "./selection.js";
import { runs } from "./state.js";
import { theme } from "./theme.js";

/** @import { Waits } from "./data.js" */

/** Waits shorter than 2 to this power of nanoseconds share the first bar. */
const LOWEST_POWER = 8;

export function fillHistograms() {
  const all = runs.flatMap(({ data }, run) => data.pools.map((waits) => ({ run, waits })));
  all.sort((a, b) => b.waits.to - b.waits.from - (a.waits.to - a.waits.from));
  const highest = Math.max(21, ...all.map(({ waits }) => waits.bins[waits.bins.length - 1][0] + 1));
  const pools = [...new Set(all.map(({ waits }) => waits.name))].map((name) => {
    const ofPool = all.filter(({ waits }) => waits.name === name);
    const members = ofPool[0].waits.members > 1 ? ` (${ofPool[0].waits.members})` : "";
    const charts = ofPool
      .sort((a, b) => a.run - b.run)
      .map(({ run, waits }) => histogram(run, waits, highest));
    return make("div", "pool", make("strong", "", name), members, ...charts, scaleOf(highest));
  });
  const note =
    pools.length > 0 ? "Both axes are logarithmic. Each leads to its longest wait." : "There were none.";
  byId("histograms").replaceChildren(make("p", "note", note), ...pools);
}

/**
 * @param {number} run
 * @param {Waits} waits
 * @param {number} highest
 */
function histogram(run, waits, highest) {
  const counts = new Array(highest - LOWEST_POWER + 1).fill(0);
  for (const [power, count] of waits.bins) counts[Math.max(0, power - LOWEST_POWER)] += count;
  const tallest = Math.log1p(Math.max(...counts));
  const bars = counts.map((count, index) => {
    const [bar, power] = [make("i", ""), index + LOWEST_POWER];
    bar.style.height = `${count && Math.max(10, (100 * Math.log1p(count)) / tallest)}%`;
    bar.title = `${count.toLocaleString("en")} from ${duration(index && 2 ** power)} to ${duration(2 ** (power + 1))}`;
    return bar;
  });
  const [p50, p99, max] = [waits.p50, waits.p99, waits.to - waits.from].map(duration);
  const name = make(
    "b",
    "",
    runs.length > 1 ? runs[run].data.name : `n = ${waits.count.toLocaleString("en")}`,
  );
  const bins = make("span", "bins", ...bars);
  bins.style.color = name.style.color = theme.lines[run].colour;
  const button = make(
    "button",
    "",
    make("span", "figures", name, make("span", "", `p50 ${p50} · p99 ${p99} · max ${max}`)),
    bins,
  );
  button.onclick = () => openFinding(worstOf(run, "wait", waits.task));
  return button;
}

/** @param {number} highest */
function scaleOf(highest) {
  const every = highest > 28 ? 2 : 1;
  const labels = [];
  for (let time = 1000; Math.log2(time) < highest - 1.5; time *= 10 ** every) {
    const label = make("span", "", duration(time).replace(/\.0+/, ""));
    label.style.left = `${(100 * (Math.log2(time) - LOWEST_POWER)) / (highest - LOWEST_POWER + 1)}%`;
    labels.push(label);
  }
  return make("span", "scale", ...labels);
}
