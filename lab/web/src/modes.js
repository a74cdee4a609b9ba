// The style sheet's modes. Each is a class of the root element, and has a button.

import { byId } from "./dom.js";
import { update } from "./state.js";

/** @typedef {"dark" | "projector" | "wide"} Mode */

/** @type {Mode[]} */
export const MODES = ["dark", "projector", "wide"];

export const prefersDark = matchMedia("(prefers-color-scheme: dark)");

/** @param {Mode} mode */
export function isModeOn(mode) {
  return document.documentElement.classList.contains(mode);
}

/**
 * @param {Mode} mode
 * @param {boolean} isOn
 */
export function setMode(mode, isOn = !isModeOn(mode)) {
  if (isOn === isModeOn(mode)) return;
  document.documentElement.classList.toggle(mode, isOn);
  byId(mode).ariaPressed = String(isOn);
  // Large text leaves no room for the side panel, unless the reader asks for it again.
  if (mode === "projector") setMode("wide", isOn);
  update();
}
