// Finds the place that a message of lagvisor's points at.

import { resolve } from "./paths.js";

/** @import { Outcome } from "./types.js" */

/** A place as `lab/base/src/place.rs` shows it: the file, line and column, and then the line with marks below it. */
const SNIPPET = /^ *--> (.+):(\d+):(\d+)\n *\|\n.*\n *\| *(\^*).*\n?/m;

/**
 * The first error that points into a file. Lines and columns count from 1, and columns count characters.
 * @param {Outcome} outcome
 * @param {string} folder Where the command ran.
 */
export function placeOfError({ messages, output }, folder) {
  const errors = messages.filter(({ label }) => label === "error").map(({ text }) => text);
  // `grade` has a script's error in its table.
  const marked = output.split(" could not be run\n").slice(1);
  for (const text of [...errors, ...marked]) {
    const match = SNIPPET.exec(text);
    if (!match) continue;
    const [line, column, length] = [Number(match[2]), Number(match[3]), match[4].length];
    const message = text.replace(SNIPPET, "").trim();
    return { path: resolve(folder, match[1]), line, column, length, message };
  }
  return undefined;
}

/** @typedef {NonNullable<ReturnType<typeof placeOfError>>} Place */
