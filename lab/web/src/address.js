// Keeps the view and the selection in the page's address. In a frame, it tells them to the parent instead:
//
//   page → parent   { lagvisor: "ready" }
//   parent → page   { lagvisor: "set", view?, dark?, projector? }
//   page → parent   { lagvisor: "changed", view, dark, projector }
//
// An address is untrusted, and may be of another run. Whatever in it does not fit is ignored.

import { byId } from "./dom.js";
import { findingOf, findings } from "./findings.js";
import { MOVE } from "./run.js";
import { MODES, isModeOn, prefersDark, setMode } from "./modes.js";
import { rateNames } from "./rate.js";
import { openFinding } from "./selection.js";
import { firstShapes, onFrame, runs, show, state, update } from "./state.js";
import { legend } from "./theme.js";

/** The address is written once the view has rested for this many milliseconds. */
const REST = 150;

const isFramed = parent !== window;

/**
 * The members of one set that the other lacks, and the reverse.
 * @param {Set<number>} a
 * @param {Set<number>} b
 */
function difference(a, b) {
  return [...a, ...b].filter((it) => a.has(it) !== b.has(it));
}

/** All that an address holds. Numbers are joined with dots, and the runs' lists of them with underscores. */
function fields() {
  const [{ picked, shapes }, first] = [state, firstShapes()];
  const place = picked
    ? [runs.indexOf(picked.run), picked.lane, Math.round(picked.at), picked.mark, picked.group ?? []]
    : [];
  return {
    finding: state.finding.key,
    view: [state.from, state.to].map(Math.round).join("."),
    follow: state.followed.join("."),
    pick: place.flat().join("."),
    fold: shapes.map(({ folded }, run) => difference(folded, first[run].folded).join(".")).join("_"),
    large: shapes.map(({ enlarged }) => [...enlarged].join(".")).join("_"),
    only: state.highlighted ?? "",
    rate: state.rate,
  };
}

/** What the fields are when the page opens. An address has only those that differ. */
let usualFields = fields();

function viewAsText() {
  const changed = Object.entries(fields()).filter(([key, text]) => text !== Reflect.get(usualFields, key));
  return new URLSearchParams(changed).toString();
}

/** @param {string} text */
function restoreView(text) {
  const given = { ...usualFields, ...Object.fromEntries(new URLSearchParams(text)) };
  const numbers = (/** @type {string} */ text = "") => (text.match(/-?\d{1,16}/g) ?? []).map(Number);
  update({ shapes: firstShapes() });
  openFinding(findingOf(given.finding) ?? findings[0]);

  const [[from, to], followed] = [numbers(given.view), numbers(given.follow)];
  if (from < to) show(from, to);
  const [index, lane, at, mark, group] = numbers(given.pick);
  const run = runs[index];
  const isMark = mark === -1 || (mark >= 0 && mark < run?.flags.length && run.kind(mark) !== MOVE);
  const fits = run?.data.lanes[lane] && isMark && (group === undefined || run.data.groups[group]);
  const shapes = firstShapes().map(({ folded }, run) => {
    const [toggled, large] = [given.fold, given.large].map((text) => numbers(text.split("_")[run]));
    const enlarged = new Set(large.filter((lane) => runs[run].data.lanes[lane]));
    const id = fits && run === index ? lane : [...enlarged][0];
    return {
      folded: new Set(difference(folded, new Set(toggled))),
      enlarged,
      wanted: { kind: /** @type {const} */ ("lane"), id },
    };
  });
  update({
    shapes,
    followed: runs.map((run, index) =>
      run.data.tasks[followed[index]] ? followed[index] : state.followed[index],
    ),
    picked: fits ? { run, lane, at, mark, group } : null,
    highlighted: legend.keys.includes(given.only) ? given.only : null,
    rate: rateNames.has(given.rate) ? given.rate : usualFields.rate,
  });
}

/** What a mode is unless the reader has chosen. */
const usualMode = (/** @type {import("./modes.js").Mode} */ mode) =>
  mode === "dark" ? prefersDark.matches : mode === "wide" && isModeOn("projector");

/** All that the parent is told, or that the address holds. */
function snapshot() {
  const modes = MODES.filter((mode) => isModeOn(mode) !== usualMode(mode)).map(
    (mode) => `${mode}=${Number(isModeOn(mode))}`,
  );
  const view = [viewAsText(), ...(isFramed ? [] : modes)].filter(Boolean).join("&");
  return { lagvisor: "changed", view, dark: isModeOn("dark"), projector: isModeOn("projector") };
}

/** Call this once the page is on its first finding. */
export function keepAddress() {
  usualFields = fields();
  let [told, timer] = ["", 0];
  const settle = () => (told = JSON.stringify(snapshot()));
  onFrame(() => {
    clearTimeout(timer);
    timer = window.setTimeout(() => {
      if (told === settle()) return;
      if (isFramed) parent.postMessage(snapshot(), "*");
      else history.replaceState(null, "", `#${snapshot().view}`);
    }, REST);
  });

  const readAddress = () => {
    const given = new URLSearchParams(location.hash.slice(1));
    for (const mode of MODES) setMode(mode, given.has(mode) ? given.get(mode) === "1" : usualMode(mode));
    restoreView(location.hash.slice(1));
    settle();
  };
  if (!isFramed) {
    addEventListener("hashchange", readAddress);
    return readAddress();
  }
  addEventListener("message", ({ source, data }) => {
    if (source !== parent || data?.lagvisor !== "set") return;
    // A parent that speaks to the page has its own buttons for these.
    byId("dark").hidden = byId("projector").hidden = true;
    for (const mode of MODES) if (typeof data[mode] === "boolean") setMode(mode, data[mode]);
    if (typeof data.view === "string") restoreView(data.view);
    settle();
  });
  settle();
  parent.postMessage({ lagvisor: "ready" }, "*");
}
