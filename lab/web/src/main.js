// Puts the page together, and opens it on its first finding.

import { byId, make } from "./dom.js";
import { addGestures } from "./gestures.js";
import { fillHistograms } from "./histograms.js";
import { drawLag } from "./lag.js";
import { Pane } from "./pane.js";
import { drawDetails, fillFindings, fillLegend } from "./panel.js";
import { drawRate } from "./rate.js";
import { drawAxis, drawOverview, addOverviewGestures } from "./ruler.js";
import { data, follow, frame, onFrame, pan, runs, show, state, update, whole, zoom } from "./state.js";
import { refreshTheme } from "./theme.js";

const panes = runs.map((_, index) => new Pane(index));

/**
 * Brings a task of one run into sight, between two times.
 * @param {number} run
 * @param {{ task: number | null, from: number, to: number, whole?: boolean }} place
 */
function visit(run, { task, from, to, whole: isWhole }) {
  if (isWhole) show(whole.from, whole.to);
  else frame(from, to);
  task ??= runs[run].data.pools[0]?.task ?? null;
  if (task !== null) follow(runs[run], task);
  for (const pane of panes) pane.reveal(isWhole ? null : to);
  update({ picked: null });
}

/** @param {import("./data.js").Finding} finding */
function openFinding(finding) {
  update({ finding });
  visit(finding.run, finding);
  fillFindings(openFinding);
}

/**
 * Picks the turn before or after what is picked, on the same lane; at first, the finding's.
 * @param {-1 | 1} direction
 */
function stepSwitch(direction) {
  const { run, shape } = panes[state.finding.run];
  const start = { run, lane: Math.max(0, ...shape.enlarged), at: (state.from + state.to) / 2, mark: -1 };
  const picked = state.picked ?? start;
  const lane = picked.mark < 0 ? picked.lane : picked.run.lane[picked.mark];
  const turns = picked.run.track("byLane", lane, "turns");
  const here = turns.after(picked.mark < 0 ? picked.at : picked.run.from[picked.mark]);
  const index = direction < 0 ? here - 1 : here + Number(turns.mark[here] === picked.mark);
  if (index < 0 || index >= turns.length) return;
  const [at, mark, half] = [turns.from[index], turns.mark[index], (state.to - state.from) / 2];
  if (at < state.from || at > state.to) show(at - half, at + half);
  follow(picked.run, picked.run.task[mark]);
  update({ picked: { run: picked.run, lane, at, mark } });
}

function restyle() {
  refreshTheme();
  for (const pane of panes) pane.restyle();
  fillLegend(restyle);
  fillHistograms(visit);
  update();
}

/**
 * Turns one of the style sheet's modes on or off.
 * @param {"dark" | "projector"} mode
 * @param {boolean} [isOn]
 */
function setMode(mode, isOn) {
  byId(mode).ariaPressed = String(document.documentElement.classList.toggle(mode, isOn));
  restyle();
}

/** @type {Record<string, () => void>} */
const KEYS = {
  "+": () => zoom(0.5),
  "=": () => zoom(0.5),
  "-": () => zoom(2),
  0: () => show(whole.from, whole.to),
  f: () => openFinding(state.finding),
  "[": () => stepSwitch(-1),
  "]": () => stepSwitch(1),
  arrowleft: () => pan(-0.2),
  arrowright: () => pan(0.2),
  escape: () => update({ picked: null }),
};

addEventListener("keydown", (event) => {
  const action = KEYS[event.key.toLowerCase()];
  const isForBrowser =
    event.metaKey || (event.ctrlKey && !event.altKey) || (event.altKey && event.key.length > 1);
  if (!action || isForBrowser || document.querySelector("dialog[open]")) return;
  event.preventDefault();
  action();
});
byId("zoom-in").onclick = KEYS["+"];
byId("zoom-out").onclick = KEYS["-"];
byId("whole").onclick = KEYS[0];
byId("dark").onclick = () => setMode("dark");
byId("projector").onclick = () => setMode("projector");
for (const dialog of document.querySelectorAll("dialog")) {
  byId(`show-${dialog.id}`).onclick = () => dialog.showModal();
  dialog.onclick = (event) => event.target === dialog && dialog.close();
}
for (const id of ["axis", "lag", "rate"]) addGestures(byId(id));
addOverviewGestures();

document.title = data.title;
byId("title").textContent = data.title;
byId("subtitle").textContent = data.subtitle;
byId("tables-text").textContent = data.tables;
for (const warning of new Set(data.runs.flatMap((run) => run.warnings))) {
  byId("warnings").append(make("p", "", make("strong", "", "Warning: "), warning));
  byId("warnings").hidden = false;
}

onFrame(drawDetails);
onFrame(drawLag);
onFrame(drawRate);
onFrame(drawOverview);
onFrame(drawAxis);
for (const pane of panes) onFrame(() => pane.draw());
new ResizeObserver(() => {
  refreshTheme();
  update();
}).observe(byId("timeline"));

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setMode("dark", prefersDark.matches);
setMode("dark", prefersDark.matches);
openFinding(data.findings[0]);
