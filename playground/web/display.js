// How the page looks: dark or light, for a projector or not, and with or without its side panel.

import { byId, storage } from "./dom.js";

/** @typedef {"dark" | "projector"} Mode */

const root = document.documentElement;
/** Where there is room for only one of the panel and the result. The style sheet has the same width. */
const narrow = matchMedia("(max-width: 899px)");

/** @param {Mode} mode */
export const isOn = (mode) => root.classList.contains(mode);

/**
 * @param {Mode} mode
 * @param {boolean} wanted
 */
function apply(mode, wanted) {
  byId(mode).ariaPressed = String(root.classList.toggle(mode, wanted));
}

/**
 * Sets a mode as the user asked, and remembers that.
 * @param {Mode} mode
 * @param {boolean} wanted
 */
export function setMode(mode, wanted) {
  if (wanted === isOn(mode)) return;
  apply(mode, wanted);
  try {
    storage?.setItem(`lagvisor ${mode}`, String(wanted));
  } catch {
    // It then lasts until the page is closed.
  }
}

/** @param {boolean} wanted */
function showPanel(wanted) {
  byId("panel").ariaPressed = String(!root.classList.toggle("no-panel", !wanted));
}

/**
 * Brings one of the two into sight, on a screen that cannot show both.
 * @param {"panel" | "result"} part
 */
export function reveal(part) {
  if (part === "panel" || narrow.matches) showPanel(part === "panel");
}

/** @param {() => void} onChange Called when a mode has changed. */
export function startDisplay(onChange) {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const follow = () => {
    apply("dark", (storage?.getItem("lagvisor dark") ?? String(prefersDark.matches)) === "true");
    onChange();
  };
  prefersDark.onchange = follow;
  follow();
  apply("projector", storage?.getItem("lagvisor projector") === "true");
  for (const mode of /** @type {Mode[]} */ (["dark", "projector"])) {
    byId(mode).onclick = () => {
      setMode(mode, !isOn(mode));
      onChange();
    };
  }
  byId("panel").onclick = () => showPanel(root.classList.contains("no-panel"));
}
