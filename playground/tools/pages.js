// Turns a page of the docs into HTML, with a button for each command and each file. docs/examples.md has its marks.

import { Marked } from "marked";

import { folderOf, resolve } from "../web/paths.js";
import { parse } from "../web/words.js";

/** @import { Page } from "../web/types.js" */

/** @param {string} text */
const escape = (text) => text.replace(/[&<>"]/g, (sign) => `&#${sign.charCodeAt(0)};`);

/** @type {(text: string, button: string) => string} */
const block = (text, button) => `<div class="block"><pre>${escape(text)}</pre>${button}</div>`;

/**
 * @param {string} path
 * @param {string} markdown
 * @param {object} site
 * @param {string} site.folder Where the page's commands run.
 * @param {boolean} site.runs Whether they can be run here.
 * @param {(path: string) => "page" | "file" | undefined} site.find What the site has at a path that a link leads to.
 * @param {string | undefined} site.repository The address under which the other paths are, if they are published.
 * @returns {Page}
 */
export function renderPage(path, markdown, { folder, runs, find, repository }) {
  /** @type {Page["commands"]} */
  const commands = [];
  /** @type {Record<string, string>} */
  const saved = {};
  let mark = "";

  /** @type {(typed: string, printed: string) => string} */
  const command = (typed, printed) => {
    const line = typed.replace(/ *\\\n */g, " ");
    // A line that the playground cannot read fails the build.
    parse(line);
    const index = commands.push({ line, saved: { ...saved } }) - 1;
    const button = `<button class="primary" data-command="${index}" aria-label="Run ${escape(line)}">Run</button>`;
    // It is folded, as a lesson asks for a prediction first.
    const excerpt = `<details class="printed"><summary>The lines to look at</summary><pre>${escape(printed)}</pre></details>`;
    return block(line, button) + (printed.trim() ? excerpt : "");
  };

  const marked = new Marked({
    renderer: {
      html({ text }) {
        const comment = /^<!-- (.*) -->\s*$/.exec(text);
        mark = comment?.[1] ?? "";
        return comment ? "" : text;
      },
      code({ text, lang }) {
        const [kind, name] = mark.split(": ");
        mark = "";
        if (runs && kind === "file") {
          const file = resolve(folder, name);
          saved[file] = `${text}\n`;
          return block(
            text,
            `<button data-file="${escape(file)}" data-text="${escape(saved[file])}">Edit</button>`,
          );
        }
        if (runs && kind !== "not run" && lang === "sh") {
          return text
            .split(/(?<!\\)\n/)
            .map((line) => command(line, ""))
            .join("");
        }
        if (runs && kind !== "not run" && lang === "console") {
          const parts = text.split(/^\$ ((?:.*\\\n)*.*)\n?/m).slice(1);
          return parts.map((typed, index) => (index % 2 ? "" : command(typed, parts[index + 1]))).join("");
        }
        return `<pre>${escape(text)}</pre>`;
      },
      image: ({ text }) => `<em>${escape(text)}</em>`,
      link({ href, tokens }) {
        const label = this.parser.parseInline(tokens);
        const outside = (/** @type {string} */ address) =>
          `<a href="${escape(address)}" target="_blank" rel="noopener">${label}</a>`;
        if (href.startsWith("https://")) return outside(href);
        const [name, anchor = ""] = href.split("#");
        const target = name ? resolve(folderOf(path), name) : path;
        switch (target === path ? "here" : find(target)) {
          case "page":
            return `<a href="#page=${escape(target)}">${label}</a>`;
          case "file":
            return `<button class="link" data-file="${escape(target)}" data-line="${escape(anchor.slice(1))}">${label}</button>`;
          case undefined:
            return repository ? outside(`${repository}/${target}${anchor && "#"}${anchor}`) : label;
          default:
            return label;
        }
      },
    },
  });
  const html = marked.parse(markdown, { async: false });
  return { title: /^# (.*)/.exec(markdown)?.[1] ?? path, html, folder, files: [], commands };
}
