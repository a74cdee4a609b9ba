// The editor, with a tab for each file. lagvisor itself checks the text, and its errors are marked at their place.

import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { bracketMatching, indentUnit, StreamLanguage, syntaxHighlighting } from "@codemirror/language";
import { rust } from "@codemirror/legacy-modes/mode/rust";
import { toml } from "@codemirror/legacy-modes/mode/toml";
import { linter, lintGutter, lintKeymap, setDiagnostics } from "@codemirror/lint";
import { searchKeymap } from "@codemirror/search";
import { EditorState } from "@codemirror/state";
import { EditorView, highlightActiveLine, keymap, lineNumbers } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";

import { byId, download, make, refill } from "./dom.js";
import { nameOf } from "./paths.js";
import { placeOfError } from "./places.js";
import { Runner } from "./runner.js";
import { join } from "./words.js";

/** @import { Diagnostic } from "@codemirror/lint" */
/** @import { Text } from "@codemirror/state" */
/** @import { Place } from "./places.js" */
/** @import { Workspace } from "./workspace.js" */

// Rhai is near enough to Rust for its colours.
const LANGUAGES = { toml: StreamLanguage.define(toml), rust: StreamLanguage.define(rust) };

export class Editor {
  /** The file that is shown, if any is. */
  path = "";
  /** @type {string[]} */
  #offered = [];
  /** @type {Map<string, EditorState>} Of the other files, so that each keeps its own undo history. */
  #states = new Map();
  /** @type {{ place: Place, text: string } | undefined} The last run's error, and the text that had it. */
  #failure;
  #view = new EditorView({ parent: byId("code") });
  #checker = new Runner();
  #workspace;
  #onChange;

  /**
   * @param {Workspace} workspace
   * @param {() => void} onChange
   */
  constructor(workspace, onChange) {
    this.#workspace = workspace;
    this.#onChange = onChange;
    byId("download").onclick = () => download(nameOf(this.path), workspace.text(this.path) ?? "");
    byId("enlarge").onclick = () => {
      byId("enlarge").ariaPressed = String(byId("side").classList.toggle("enlarged"));
    };
    byId("revert").onclick = () => {
      if (workspace.layer(this.path) === "edited" && !confirm(`Discard your changes to ${this.path}?`))
        return;
      workspace.revert(this.path);
      this.offer(this.#offered);
      onChange();
    };
  }

  /**
   * Gives a tab to each of `paths` that exists. If the file that is shown is not among them, the first is shown.
   * @param {string[]} paths
   */
  offer(paths) {
    this.#offered = [...new Set(paths)].filter((path) => this.#workspace.text(path) !== undefined);
    this.show(this.#offered.includes(this.path) ? this.path : (this.#offered[0] ?? ""));
  }

  /**
   * @param {string} path
   * @param {number} [line] To go to.
   */
  show(path, line) {
    const text = this.#workspace.text(path);
    this.#states.set(this.path, this.#view.state);
    this.path = text === undefined ? "" : path;
    byId("editor").hidden = text === undefined;
    if (text === undefined) return;
    if (!this.#offered.includes(path)) this.#offered.push(path);
    const kept = this.#states.get(path);
    const state = kept?.doc.toString() === text ? kept : this.#newState(path, text);
    if (state !== this.#view.state) {
      this.#view.setState(state);
      byId("problem").textContent = "";
    }
    if (line) {
      const anchor = state.doc.line(Math.min(line, state.doc.lines)).from;
      this.#view.dispatch({
        selection: { anchor },
        effects: EditorView.scrollIntoView(anchor, { y: "center" }),
      });
    }
    this.#drawTabs();
  }

  focus() {
    this.#view.focus();
  }

  /**
   * Shows the error of a run, until that file is changed. Without a place, it forgets the last.
   * @param {Place | undefined} place
   */
  mark(place) {
    const [text, hadFailure] = [place && this.#workspace.text(place.path), this.#failure !== undefined];
    this.#failure = place && text !== undefined ? { place, text } : undefined;
    if (this.#failure) this.show(this.#failure.place.path, this.#failure.place.line);
    else if (!hadFailure) return;
    const { state } = this.#view;
    this.#view.dispatch(setDiagnostics(state, this.#diagnose(this.#failure?.place, state.doc)));
  }

  /**
   * @param {string} path
   * @param {string} doc
   */
  #newState(path, doc) {
    const onUpdate = EditorView.updateListener.of(({ docChanged, state }) => {
      if (!docChanged) return;
      this.#workspace.edit(path, state.doc.toString());
      this.#drawTabs();
      this.#onChange();
    });
    const extensions = [
      [lineNumbers(), highlightActiveLine(), history(), bracketMatching(), indentUnit.of("    ")],
      // Tab is left to move the focus, and Ctrl-Enter to run.
      keymap.of(
        [...defaultKeymap, ...historyKeymap, ...searchKeymap, ...lintKeymap].filter(
          (it) => it.key !== "Mod-Enter",
        ),
      ),
      [path.endsWith(".toml") ? LANGUAGES.toml : LANGUAGES.rust, syntaxHighlighting(classHighlighter)],
      [linter(({ state }) => this.#check(path, state.doc), { delay: 400 }), lintGutter()],
      EditorView.lineWrapping,
      EditorView.contentAttributes.of({ "aria-label": path }),
      EditorState.readOnly.of(path.endsWith(".rs")),
      onUpdate,
    ];
    return EditorState.create({ doc, extensions });
  }

  /**
   * @param {string} path
   * @param {Text} doc
   */
  async #check(path, doc) {
    const found = await this.#findError(path);
    if (doc !== this.#view.state.doc) return [];
    // A run finds errors that no check can, and may have ended meanwhile.
    const hasFailed = this.#failure?.place.path === path && this.#failure.text === doc.toString();
    return this.#diagnose(hasFailed ? this.#failure?.place : found, doc);
  }

  /**
   * What `lagvisor show` finds wrong with a scenario or a script.
   * @param {string} path
   */
  async #findError(path) {
    const isScenario = path.endsWith(".toml") && !/^\[\[test\]\]/m.test(this.#workspace.text(path) ?? "");
    if (!this.#workspace.isChanged(path) || !(isScenario || path.endsWith(".rhai"))) return undefined;
    const line = join(["lagvisor", "show", ...(isScenario ? [] : ["three-hogs", "--policy"]), `./${path}`]);
    const outcome = await this.#checker.run({ line, folder: "", files: this.#workspace.all(), draws: false });
    const place = outcome && placeOfError(outcome, "");
    if (place?.path === path) return place;
    // An error that has no place in this file goes on its first line.
    const message = outcome?.messages.find(({ label }) => label === "error")?.text;
    return message ? { path, line: 1, column: 1, length: 0, message } : undefined;
  }

  /**
   * Also shows the message below the editor, as a keyboard or a finger cannot hover.
   * @param {Place | undefined} place
   * @param {Text} doc
   * @returns {Diagnostic[]}
   */
  #diagnose(place, doc) {
    byId("problem").textContent = place ? `Line ${place.line}: ${place.message}` : "";
    if (!place) return [];
    const line = doc.line(Math.max(1, Math.min(place.line, doc.lines)));
    const from = line.from + [...line.text].slice(0, place.column - 1).join("").length;
    // A script's error gives only where its word begins.
    const word = /^\w*/.exec(doc.sliceString(from, line.to))?.[0] ?? "";
    const to = Math.min(from + Math.max(place.length, word.length), line.to);
    return [{ from, to, severity: "error", message: place.message }];
  }

  #drawTabs() {
    const tabs = this.#offered.map((path) => {
      const [ariaPressed, onclick] = [String(path === this.path), () => this.show(path)];
      const label = nameOf(path) + (this.#workspace.isChanged(path) ? " •" : "");
      return make("button", { id: `tab ${path}`, title: path, ariaPressed, onclick }, label);
    });
    refill(byId("tabs"), tabs);
    const layer = this.#workspace.layer(this.path);
    byId("revert").hidden = layer === "shipped";
    byId("origin").textContent = {
      shipped: this.path.endsWith(".rs") ? "Read only" : "",
      edited: "Saved in this browser",
      temporary: "Not saved until you edit it",
    }[layer];
  }
}
