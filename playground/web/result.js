// Shows what came of a command: its errors, its timeline, its text and its files.

import { byId, download, make } from "./dom.js";
import { nameOf } from "./paths.js";

/** @import { Timeline } from "./timeline.js" */
/** @import { Outcome, Progress, Written } from "./types.js" */

/** A command that the output suggests, on a line of its own. */
const SUGGESTION = /(?<=^ +)(lagvisor (?:run|compare|sweep|explain|grade|check|show|suite) .*)/m;
const MOST_SUGGESTIONS = 100;

export class Result {
  #timeline;
  #run;
  /** Which to show of a result that has both a timeline and text. */
  wantsText = false;

  /**
   * @param {Timeline} timeline
   * @param {(line: string) => void} run
   */
  constructor(timeline, run) {
    this.#timeline = timeline;
    this.#run = run;
    byId("show-timeline").onclick = () => this.#choose((this.wantsText = false));
    byId("show-text").onclick = () => this.#choose((this.wantsText = true));
  }

  /** @param {string} hint What to do to get a result. */
  clear(hint) {
    this.show({ status: 0, output: "", messages: [], written: [] });
    byId("hint").textContent = hint;
    this.#setState("idle", "");
  }

  /** @param {Progress} [progress] */
  showProgress(progress) {
    this.#setState("running", "Running…");
    // This is not in the status, which a screen reader would read ten times a second.
    byId("caption").textContent = progress?.caption ?? "";
    if (progress) byId("progress").setAttribute("value", String(progress.fraction));
    else byId("progress").removeAttribute("value");
  }

  showStopped() {
    this.clear("The run was stopped. To shorten it, add an option such as --duration 100ms.");
    this.#setState("stopped", "Stopped");
  }

  /** @param {Outcome} outcome */
  show({ status, output, messages, written }) {
    const page = written.find((file) => file.of === "page");
    const said = (/** @type {boolean} */ errors) =>
      messages
        .filter(({ label }) => (label === "error") === errors)
        .map(({ label, text }) => `${label}: ${text}`)
        .join("\n");
    byId("hint").textContent = "";
    byId("errors").textContent = said(true);
    byId("messages").textContent = said(false);
    const pieces = output.split(SUGGESTION);
    const parts = pieces.length > 2 * MOST_SUGGESTIONS ? [output] : pieces;
    const suggest = (/** @type {string} */ line) =>
      make("button", { className: "link", onclick: () => this.#run(line) }, line);
    byId("output").replaceChildren(...parts.map((part, index) => (index % 2 ? suggest(part) : part)));
    byId("written").replaceChildren(...written.map(downloadButton));
    byId("text").scrollTo(0, 0);

    this.#timeline.show(page && new TextDecoder().decode(page.bytes));
    byId("views").hidden = !page;
    this.#choose(!page || this.wantsText);
    this.#setState(status === 0 ? "done" : "failed", status === 0 ? "Done" : `Ended with status ${status}`);
  }

  /** @param {boolean} isText */
  #choose(isText) {
    // The timeline keeps its size behind the text, as it lays itself out by that.
    byId("timeline").classList.toggle("behind", isText);
    byId("text").hidden = !isText;
    byId("show-timeline").ariaPressed = String(!isText);
    byId("show-text").ariaPressed = String(isText);
  }

  /**
   * @param {"idle" | "running" | "stopped" | "done" | "failed"} state
   * @param {string} status
   */
  #setState(state, status) {
    if (byId("result").dataset.state === state && state === "running") return;
    byId("result").dataset.state = state;
    byId("status").textContent = status;
    byId("caption").textContent = "";
    byId("stop").toggleAttribute("disabled", state !== "running");
  }
}

/** @param {Written} file */
function downloadButton({ path, bytes }) {
  return make("button", { onclick: () => download(nameOf(path), bytes) }, `Download ${path}`);
}
