// Joins the parts. The state is a page, a command line, the timeline's view and the files, and the address holds it.

import { isOn, reveal, setMode, startDisplay } from "./display.js";
import { byId, storage, tell } from "./dom.js";
import { acceptFiles } from "./drop.js";
import { Editor } from "./editor.js";
import { Form } from "./form.js";
import { decode, encode } from "./link.js";
import { folderOf, resolve, scenarioFile } from "./paths.js";
import { placeOfError } from "./places.js";
import { showPage } from "./reader.js";
import { Result } from "./result.js";
import { Runner } from "./runner.js";
import { Timeline } from "./timeline.js";
import { firstCommand, join } from "./words.js";
import { Workspace } from "./workspace.js";

/** @import { Content, Link } from "./types.js" */

const [SCENARIOS, TRACE] = ["", "trace"];
/** A scenario or a script that is larger than this is not opened in the editor. */
const MOST_EDITED_BYTES = 1 << 20;

export class App {
  #page = SCENARIOS;
  /** The line that was last run. */
  #line = "";
  #view = "";
  /** @type {string[]} The text files that it wrote. */
  #written = [];
  /** Counts the changes of state, so that an address which took long to make cannot replace a newer one. */
  #changes = 0;
  #input = /** @type {HTMLInputElement} */ (byId("line"));
  #runner = new Runner();
  #pages;
  #workspace;
  #editor;
  #form;
  #result;

  /** @param {Content} content */
  constructor({ files, pages, catalogue }) {
    const run = (/** @type {string} */ line) => this.#runAsked(line);
    const modes = () => ({ dark: isOn("dark"), projector: isOn("projector") });
    const timeline = new Timeline(
      () => ({ view: this.#view, ...modes() }),
      ({ view, dark, projector }) => {
        this.#view = view;
        setMode("dark", dark);
        setMode("projector", projector);
        this.#remember();
      },
    );
    this.#pages = new Map(Object.entries(pages));
    this.#workspace = new Workspace(files, storage, tell);
    this.#editor = new Editor(this.#workspace, () => this.#remember());
    this.#form = new Form(catalogue, this.#workspace, (line) => this.#run(this.#withEdits(line)));
    this.#result = new Result(timeline, run);

    startDisplay(() => timeline.set(modes()));
    acceptFiles((file) => this.#take(file));
    byId("command").onsubmit = (event) => {
      event.preventDefault();
      run(this.#input.value);
    };
    byId("run-edited").onclick = () => this.#runEdited();
    byId("stop").onclick = () => {
      this.#runner.stop();
      this.#result.showStopped();
      byId("run").focus();
    };
    byId("share").onclick = () => this.#share();
    byId("notice-close").onclick = () => (byId("notice").hidden = true);
    addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (byId("editor").contains(document.activeElement)) this.#runEdited();
      else run(this.#input.value);
    });
    addEventListener("popstate", () => this.open());
  }

  get #folder() {
    return this.#pages.get(this.#page)?.folder ?? "";
  }

  /** Shows what the address holds. */
  async open() {
    this.#changes++;
    /** @type {Link} */
    let link = { page: SCENARIOS, line: "", view: "", files: [] };
    byId("notice").hidden = true;
    try {
      link = await decode(location.hash);
    } catch (error) {
      tell(/** @type {Error} */ (error).message);
    }
    // After a reload or a step back, the address may be older than the user's edits, and must not cover them.
    if (history.state) this.#workspace.temporary = new Map(history.state.temporary);
    else for (const [path, text] of link.files) this.#workspace.cover(path, text);

    if (link.page !== SCENARIOS && link.page !== TRACE && !this.#pages.has(link.page)) {
      tell("This link is to a page that the playground does not have.");
      link.page = SCENARIOS;
    }
    this.#showPage(link.page);
    if (link.view) this.#result.wantsText = false;
    const line = link.line || (link.page === SCENARIOS ? this.#withEdits(this.#form.line) : "");
    reveal(line ? "result" : "panel");
    if (line) return this.#run(line, link.view);
    this.#runner.stop();
    const page = this.#pages.get(this.#page);
    const hint = page?.commands.length
      ? "Press Run beside a command, and its result shows here."
      : "A command's result shows here.";
    this.#result.clear(page ? hint : "Choose a trace, or drop it here.");
    this.#setLine("");
    this.#input.value = page?.commands[0]?.line ?? "";
  }

  /** @param {string} name */
  #showPage(name) {
    const page = this.#pages.get(name);
    [this.#page, this.#written] = [name, []];
    this.#editor.offer([]);
    byId("form").hidden = name !== SCENARIOS;
    byId("trace").hidden = name !== TRACE;
    byId("reader").hidden = !page;
    byId("side").dataset.kind = page ? "reader" : "form";
    byId("guide").scrollTo(0, 0);
    document.title = page ? `${page.title} · lagvisor` : "lagvisor playground";
    for (const anchor of byId("sections").querySelectorAll("a")) {
      anchor.ariaCurrent = new RegExp(anchor.dataset.pages ?? "").test(name) ? "page" : null;
    }
    // A lesson's prose is about the text.
    this.#result.wantsText = page !== undefined;
    if (!page) return;
    showPage(page, this.#workspace, {
      run: (line) => this.#runAsked(line),
      open: (path, line) => {
        this.#editor.show(path, line);
        this.#editor.focus();
      },
    });
  }

  /** @param {string} line */
  #setLine(line) {
    this.#line = this.#input.value = line;
    if (this.#page === SCENARIOS) this.#form.show(line);
    this.#offerFiles();
    this.#remember();
  }

  #offerFiles() {
    const used = this.#workspace.usedBy(this.#line, this.#folder);
    const isOwn = (/** @type {string} */ path) =>
      folderOf(path) === this.#folder && (!this.#workspace.isShipped(path) || path.endsWith(".rhai"));
    const own = this.#workspace.paths().filter(isOwn);
    const page = this.#pages.get(this.#page);
    const isLesson = this.#page !== SCENARIOS && this.#folder === "";
    this.#editor.offer([...(page?.files ?? []), ...used, ...this.#written, ...(isLesson ? [] : own)]);
  }

  /**
   * `line`, with the file of its built-in scenario in place of the name if that file has been changed.
   * @param {string} line
   */
  #withEdits(line) {
    const name = firstCommand(line)[2] ?? "";
    if (this.#folder !== "" || !this.#workspace.isShipped(scenarioFile(name))) return line;
    return this.#workspace.isChanged(scenarioFile(name))
      ? line.replace(` ${name}`, ` ${scenarioFile(name)}`)
      : line;
  }

  /**
   * Runs a line whose result the user wants to see now. The same line keeps the timeline's view.
   * @param {string} line
   */
  #runAsked(line) {
    reveal("result");
    this.#run(this.#withEdits(line), line === this.#line ? this.#view : "");
  }

  /** Runs the line again. Among the scenarios, the file in the editor joins it if it is not there yet. */
  #runEdited() {
    const [line, path] = [this.#input.value, this.#editor.path];
    if (this.#page !== SCENARIOS || this.#workspace.usedBy(line, "").includes(path)) this.#runAsked(line);
    else if (path.endsWith(".rhai")) this.#runAsked(this.#form.lineWith(path));
    else this.#runAsked(join(["lagvisor", "run", path, "--platform", "sim"]));
  }

  /** @param {string} line */
  async #run(line, view = "") {
    const [folder, files] = [this.#folder, this.#workspace.all()];
    [this.#view, this.#written] = [view, []];
    this.#setLine(line);
    this.#result.showProgress();
    const job = { line, folder, files, draws: true };
    const outcome = await this.#runner.run(job, (progress) => this.#result.showProgress(progress));
    if (!outcome) return;
    for (const { path, bytes } of outcome.written.filter((file) => file.of === "text")) {
      this.#workspace.cover(path, new TextDecoder().decode(bytes));
      this.#written.push(path);
    }
    this.#result.show(outcome);
    this.#offerFiles();
    this.#editor.mark(placeOfError(outcome, folder));
    this.#remember();
  }

  /**
   * Opens a scenario or a script in the editor, and reports on anything else as a trace.
   * @param {File} file
   */
  async #take(file) {
    const name = file.name.replace(/^-/, "_");
    if (/\.(toml|rhai)$/.test(name) && file.size <= MOST_EDITED_BYTES) {
      const path = resolve(this.#folder, name);
      this.#workspace.cover(path, await file.text());
      if (this.#page === SCENARIOS) this.#form.show(this.#line);
      this.#editor.show(path);
      reveal("panel");
      return this.#remember();
    }
    if (this.#page !== TRACE) history.pushState(null, "", `#page=${TRACE}`);
    this.#showPage(TRACE);
    this.#workspace.dropped = new Map([[name, file]]);
    reveal("result");
    this.#run(join(["lagvisor", "report", name]));
  }

  /** The fragment for the present state. Of a trace it holds nothing, not even the name. */
  #fragment() {
    const workspace = this.#workspace;
    const [line, view] = this.#page === TRACE ? ["", ""] : [this.#line, this.#view];
    const used = workspace.usedBy(line, this.#folder);
    /** @type {Link["files"]} */
    const files = used.map((path) => [path, workspace.isChanged(path) ? (workspace.text(path) ?? "") : null]);
    return encode({ page: this.#page, line, view, files });
  }

  /** Writes the state into the address, once it has stopped changing. */
  async #remember() {
    const [change, state] = [++this.#changes, { temporary: [...this.#workspace.temporary] }];
    if (JSON.stringify(state) !== JSON.stringify(history.state)) history.replaceState(state, "");
    await new Promise((resume) => setTimeout(resume, 300));
    const fragment = change === this.#changes ? await this.#fragment().catch(() => undefined) : undefined;
    if (fragment && change === this.#changes) history.replaceState(state, "", fragment);
  }

  async #share() {
    try {
      const address = new URL(await this.#fragment(), location.href).href;
      await navigator.clipboard.writeText(address);
      const holds =
        this.#page === TRACE
          ? "It does not hold the trace."
          : "It holds the command, its files and the view.";
      tell(`The link is copied. ${holds}`);
    } catch (error) {
      const isTooLarge = error instanceof RangeError;
      tell(
        isTooLarge
          ? "These files are too large for a link."
          : "Copy the link from the browser's address bar.",
      );
    }
  }
}
