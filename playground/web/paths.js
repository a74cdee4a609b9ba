// Paths in the playground, which start at the top of the repository.

/**
 * Where `path` leads from `folder`.
 * @param {string} folder
 * @param {string} path
 */
export function resolve(folder, path) {
  /** @type {string[]} */
  const parts = [];
  for (const part of `${folder}/${path}`.split("/")) {
    if (part === "..") parts.pop();
    else if (part !== "" && part !== ".") parts.push(part);
  }
  return parts.join("/");
}

/** @param {string} path */
export const folderOf = (path) => resolve(path, "..");

/** @param {string} path */
export const nameOf = (path) => path.slice(path.lastIndexOf("/") + 1);

/**
 * The file of a built-in scenario.
 * @param {string} name
 */
export const scenarioFile = (name) => `scenarios/${name}.toml`;
