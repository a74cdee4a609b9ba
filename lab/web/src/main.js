// Puts the page together, and opens it on its first finding or where its address says.

import { keepAddress } from "./address.js";
import { byId, make } from "./dom.js";
import { drawFollowed, drawTaskList, fillFigures } from "./figures.js";
import { findings, worstOf } from "./findings.js";
import { addGestures } from "./gestures.js";
import { fillHistograms } from "./histograms.js";
import { drawLag } from "./lag.js";
import { MODES, prefersDark, setMode } from "./modes.js";
import { Pane } from "./pane.js";
import { drawDetails, drawFinding, drawLegend } from "./panel.js";
import { savePicture } from "./picture.js";
import { drawRate } from "./rate.js";
import { drawAxis, drawOverview, addOverviewGestures } from "./ruler.js";
import { STOLEN } from "./run.js";
import {
  openFinding,
  stepAcross,
  stepAlong,
  stepToWaker,
  toggleRow,
  zoomAtSelection,
  zoomToSelection,
} from "./selection.js";
import { data, onFrame, pan, runs, show, state, update, whole } from "./state.js";
import { refreshTheme } from "./theme.js";

const panes = runs.map((_, index) => new Pane(index));

let styledFor = "";

/** Reads the style sheet again, if anything has changed that colours or sizes depend on. */
function restyle() {
  const key = [
    document.documentElement.className,
    byId("timeline").clientWidth,
    innerHeight,
    devicePixelRatio,
    state.highlighted,
  ].join();
  if (key === styledFor) return;
  styledFor = key;
  refreshTheme();
  for (const pane of panes) pane.restyle();
  fillHistograms();
}

function openLongestWait() {
  const run = state.picked ? runs.indexOf(state.picked.run) : state.finding.run;
  openFinding(worstOf(run, "wait", state.followed[run]));
}

function openSearch() {
  setMode("wide", false);
  byId("search").focus();
}

/** @type {Record<string, () => void>} */
const KEYS = {
  "+": () => zoomAtSelection(0.5),
  "=": () => zoomAtSelection(0.5),
  "-": () => zoomAtSelection(2),
  0: () => show(whole.from, whole.to),
  z: zoomToSelection,
  f: () => openFinding(state.finding),
  l: openLongestWait,
  b: stepToWaker,
  s: savePicture,
  "/": openSearch,
  "?": () => byId("show-help").click(),
  "[": () => stepAlong("turn", -1),
  "]": () => stepAlong("turn", 1),
  "{": () => stepAlong("wait", -1),
  "}": () => stepAlong("wait", 1),
  arrowleft: () => pan(-0.2),
  arrowright: () => pan(0.2),
  arrowup: () => stepAcross(-1),
  arrowdown: () => stepAcross(1),
  enter: () => toggleRow(),
  escape: () => update({ picked: null }),
};

addEventListener("keydown", (event) => {
  const [key, target] = [event.key.toLowerCase(), /** @type {HTMLElement} */ (event.target)];
  // AltGr, which some keyboards need for brackets, comes as Ctrl and Alt.
  const isForBrowser = event.metaKey || (event.ctrlKey && !event.altKey) || (event.altKey && key.length > 1);
  const isForControl = target.matches("select")
    ? key.length > 1
    : key === "enter" && target.matches("button");
  const isForTarget = isForControl || target.matches("input");
  if (key === "escape" && isForTarget) return target.blur();
  if (!Object.hasOwn(KEYS, key) || isForBrowser || isForTarget || document.querySelector("dialog[open]"))
    return;
  event.preventDefault();
  // Enter must then reach the row, and not a button that still has the focus.
  if (["arrowup", "arrowdown"].includes(key)) target.blur();
  KEYS[key]();
});
byId("zoom-in").onclick = KEYS["+"];
byId("zoom-out").onclick = KEYS["-"];
byId("whole").onclick = KEYS[0];
byId("save").onclick = savePicture;
for (const mode of MODES) byId(mode).onclick = () => setMode(mode);
for (const dialog of document.querySelectorAll("dialog")) {
  byId(`show-${dialog.id}`).onclick = () => dialog.showModal();
  dialog.onclick = ({ target }) =>
    target instanceof Element && target.matches("dialog, .close") && dialog.close();
}
for (const id of ["axis", "lag", "rate"]) addGestures(byId(id));
addOverviewGestures();

document.title = data.title;
byId("title").textContent = data.title;
byId("subtitle").textContent = data.subtitle;
byId("tables-text").textContent = data.tables;
byId("stolen-key").hidden = !runs.some(
  (run) => run.guestLanes.size > 0 || run.flags.some((_, mark) => run.kind(mark) === STOLEN),
);
byId("unknown-key").hidden = !data.runs.some((run) => run.unknown.length > 0);
document.documentElement.classList.toggle("comparison", runs.length > 1);
for (const warning of new Set(data.runs.flatMap((run) => run.warnings))) {
  byId("warnings").append(make("p", "", make("strong", "", "Warning: "), warning));
  byId("warnings").hidden = false;
}
fillFigures();

// Text comes first, since it decides how much room the canvases have.
const inText = [drawFinding, restyle, drawLegend, drawDetails, drawFollowed, drawTaskList];
for (const painter of [...inText, drawLag, drawRate, drawOverview, drawAxis]) onFrame(painter);
for (const pane of panes) onFrame(() => pane.draw());
const resizes = new ResizeObserver(() => update());
for (const id of ["timeline", "lag", "rate"]) resizes.observe(byId(id));

prefersDark.onchange = () => setMode("dark", prefersDark.matches);
setMode("dark", prefersDark.matches);
openFinding(findings[0]);
keepAddress();
