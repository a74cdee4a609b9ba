// The playground's files, in three layers. From the bottom: those that are shipped; the user's edits, which the
// browser stores; and temporary ones, from a link or a command. So no link and no command can change an edit.

import { folderOf, resolve, scenarioFile } from "./paths.js";

/** @import { Files } from "./types.js" */

const PREFIX = "lagvisor file ";

export class Workspace {
  /** @type {Map<string, string>} */
  temporary = new Map();
  /** @type {Map<string, Blob>} Traces, which are never stored and never put in a link. */
  dropped = new Map();
  /** @type {Map<string, string>} Edits that the browser would not store. */
  #unstored = new Map();
  #shipped;
  #storage;
  #tell;

  /**
   * @param {Record<string, string>} shipped
   * @param {Storage | undefined} storage
   * @param {(notice: string) => void} tell
   */
  constructor(shipped, storage, tell) {
    this.#shipped = new Map(Object.entries(shipped));
    this.#storage = storage;
    this.#tell = tell;
  }

  /** @param {string} path */
  text(path) {
    return this.temporary.get(path) ?? this.#edited(path) ?? this.#shipped.get(path);
  }

  /** @param {string} path */
  #edited(path) {
    return this.#unstored.get(path) ?? this.#storage?.getItem(PREFIX + path) ?? undefined;
  }

  /** @param {string} path */
  layer(path) {
    return this.temporary.has(path) ? "temporary" : this.#edited(path) === undefined ? "shipped" : "edited";
  }

  /** @param {string} path */
  isChanged(path) {
    return this.text(path) !== this.#shipped.get(path);
  }

  /** @param {string} path */
  isShipped(path) {
    return this.#shipped.has(path);
  }

  /** The paths of all but the dropped files. */
  paths() {
    const stored = Object.keys(this.#storage ?? {}).filter((key) => key.startsWith(PREFIX));
    const edited = [...this.#unstored.keys(), ...stored.map((key) => key.slice(PREFIX.length))];
    return [...new Set([...this.#shipped.keys(), ...edited.sort(), ...this.temporary.keys()])];
  }

  /** @returns {Files} */
  all() {
    /** @type {Files} */
    const files = new Map(this.paths().map((path) => [path, this.text(path) ?? ""]));
    return new Map([...files, ...this.dropped]);
  }

  /**
   * Puts a temporary file over whatever is at `path`.
   * @param {string} path
   * @param {string | null} text `null` for the shipped one.
   */
  cover(path, text) {
    this.temporary.delete(path);
    const wanted = text ?? this.#shipped.get(path);
    if (wanted !== undefined && wanted !== this.text(path)) this.temporary.set(path, wanted);
  }

  /**
   * Stores an edit. If it is of a temporary file that covers an earlier edit, that is kept under another name.
   * @param {string} path
   * @param {string} text
   */
  edit(path, text) {
    const covered = this.temporary.delete(path) ? this.#edited(path) : undefined;
    if (covered !== undefined) {
      let [number, copy] = [1, path];
      while (this.text(copy) !== undefined) copy = path.replace(/(\.\w+)?$/, `-${++number}$1`);
      this.#store(copy, covered);
      this.#tell(`Your earlier ${path} is now ${copy}.`);
    }
    if (text === this.#shipped.get(path)) this.#forget(path);
    else this.#store(path, text);
  }

  /**
   * Takes the top layer off a file.
   * @param {string} path
   */
  revert(path) {
    if (!this.temporary.delete(path)) this.#forget(path);
  }

  /**
   * @param {string} path
   * @param {string} text
   */
  #store(path, text) {
    try {
      if (!this.#storage) throw new Error("there is no storage");
      this.#storage.setItem(PREFIX + path, text);
      this.#unstored.delete(path);
    } catch {
      this.#unstored.set(path, text);
      this.#tell(`This browser will not store ${path}. Download it, or copy the link, before you leave.`);
    }
  }

  /** @param {string} path */
  #forget(path) {
    this.#unstored.delete(path);
    this.#storage?.removeItem(PREFIX + path);
  }

  /**
   * The files that a command line names, and those that they name in turn.
   * @param {string} line
   * @param {string} folder
   */
  usedBy(line, folder) {
    const [known, used] = [new Set(this.paths()), /** @type {Set<string>} */ (new Set())];
    /** @type {(names: string[], from: string) => void} */
    const add = (names, from) => {
      for (const name of names) {
        const paths = [resolve(from, name), resolve(from, `${name}/assignment.toml`), scenarioFile(name)];
        for (const path of paths) if (known.has(path)) used.add(path);
      }
    };
    add([...(line.match(/[^\s=,'"|>]+/g) ?? []), ...quoted(line)], folder);
    // A set's loop also visits what is added meanwhile.
    for (const path of used) if (path.endsWith(".toml")) add(quoted(this.text(path) ?? ""), folderOf(path));
    return [...used];
  }
}

/** @param {string} text */
function quoted(text) {
  return Array.from(text.matchAll(/"([^"\n]+)"|'([^'\n]+)'/g), (match) => match[1] ?? match[2]);
}
