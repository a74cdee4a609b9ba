// Shows a page of the docs, and makes its commands run and its files open. `tools/pages.js` has marked them.

import { byId } from "./dom.js";

/** @import { Page } from "./types.js" */
/** @import { Workspace } from "./workspace.js" */

/**
 * @param {Page} page
 * @param {Workspace} workspace
 * @param {{ run(line: string): void, open(path: string, line?: number): void }} actions
 */
export function showPage(page, workspace, actions) {
  const reader = byId("reader");
  // This is the repository's own text. Nothing from a link or from a user is ever parsed as markup.
  reader.replaceChildren(...new DOMParser().parseFromString(page.html, "text/html").body.childNodes);

  /** Saves a file as the page says, unless the reader has made it their own. */
  const save = (/** @type {string} */ path, /** @type {string} */ text) => {
    const current = workspace.text(path);
    if (current === undefined || page.commands.some(({ saved }) => saved[path] === current)) {
      workspace.cover(path, text);
    }
  };
  reader.onclick = ({ target }) => {
    const button = /** @type {HTMLElement} */ (target).closest("button");
    const { command, file, line, text } = button?.dataset ?? {};
    if (command !== undefined) {
      const { line, saved } = page.commands[Number(command)];
      for (const [path, text] of Object.entries(saved)) save(path, text);
      actions.run(line);
    } else if (file !== undefined) {
      if (text !== undefined) save(file, text);
      actions.open(file, Number(line) || undefined);
    }
  };
}
