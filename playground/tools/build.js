// `node build.js PROGRAM FOLDER` writes the site: the script, the program, and what it shows of the repository.

import {
  copyFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { build } from "esbuild";

import { folderOf } from "../web/paths.js";
import { runJob } from "../web/shell.js";
import { renderPage } from "./pages.js";

/** @import { Content } from "../web/types.js" */

const [program, site] = process.argv.slice(2);
const top = fileURLToPath(new URL("../..", import.meta.url));
const web = join(top, "playground/web");

/** The pages that one needs beside the editor. Their examples are shown, and not run. */
const REFERENCE = [
  "playground",
  "scenarios",
  "scripts",
  "policies",
  "commands",
  "explain",
  "suite",
  "timeline",
  "traces",
  "assignments",
];
const SOLUTIONS = "assignments/solutions";

const read = (/** @type {string} */ path) => readFileSync(join(top, path), "utf8");
const list = (/** @type {string} */ folder) =>
  readdirSync(join(top, folder))
    .sort()
    .map((name) => `${folder}/${name}`);
const isEditable = (/** @type {string} */ path) => /\.(toml|rhai)$/.test(path);

/** @returns {Promise<Content>} */
async function gather() {
  const assignments = list("assignments").filter((path) => existsSync(join(top, path, "assignment.toml")));
  const handouts = assignments.map((folder) => `${folder}/README.md`);
  const lessons = list("docs/lessons").filter((path) => path.endsWith(".md"));
  const paths = [...lessons, ...handouts, ...REFERENCE.map((name) => `docs/${name}.md`)];

  const shipped = ["scenarios", "scenarios/suite", "docs/lessons", ...assignments]
    .flatMap(list)
    .filter(isEditable);
  const files = Object.fromEntries(shipped.map((path) => [path, read(path)]));
  files["policy.rhai"] = read("playground/web/policy.rhai");

  /** @type {Content["pages"]} */
  const pages = {};
  /** @type {(path: string, markdown: string) => void} */
  const add = (path, markdown) => {
    const [isHandout, isLesson] = [handouts.includes(path), /^docs\/lessons\/\d/.test(path)];
    /** @param {string} target */
    const find = (target) => {
      if (paths.includes(target)) return "page";
      // A lesson shows the code that decided.
      if (isLesson && /\.(rs|rhai|toml)$/.test(target) && !target.startsWith(SOLUTIONS))
        files[target] = read(target);
      return target in files ? "file" : undefined;
    };
    const [folder, repository] = [isHandout ? folderOf(path) : "", process.env.LAGVISOR_SOURCE_URL];
    pages[path] = renderPage(path, markdown, { folder, runs: isHandout || isLesson, find, repository });
    if (isHandout) pages[path].files = [`${folder}/policy.rhai`, ...list(folder).filter(isEditable)];
  };
  for (const path of paths) add(path, read(path));
  const items = handouts.map((path) => `- [${pages[path].title}](${path})`);
  const about =
    "Each has a handout, a policy to fill in, and the tests that mark it. Your work is saved in this browser.";
  add(
    "assignments",
    ["# Assignments", about, items.join("\n"), "To set one, see [assignments](docs/assignments.md)."].join(
      "\n\n",
    ),
  );

  const module = await WebAssembly.compile(readFileSync(program));
  const listed = await runJob(module, {
    line: "lagvisor list --json",
    folder: "",
    files: new Map(),
    draws: false,
  });
  if (listed.status !== 0) throw new Error(listed.messages[0].text);
  return { files, pages, catalogue: JSON.parse(listed.output) };
}

/**
 * The licences of the npm packages that are bundled, which ask to be passed on.
 * @param {string[]} inputs
 */
function licences(inputs) {
  const folders = new Set(inputs.flatMap((path) => /^node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
  const licence = (/** @type {string} */ folder) => {
    const file = list(`playground/${folder}`).find((path) => /\/licen[cs]e[^/]*$/i.test(path));
    if (!file) throw new Error(`${folder} has no licence`);
    return `${folder.replace("node_modules/", "")}\n\n${read(file)}`;
  };
  return [`lagvisor\n\n${read("LICENSE-MIT")}`, ...[...folders].sort().map(licence)].join("\n\n");
}

const content = await gather();
rmSync(site, { recursive: true, force: true });
mkdirSync(site, { recursive: true });
const { metafile } = await build({
  absWorkingDir: join(top, "playground"),
  entryPoints: ["web/main.js", "web/worker.js", "web/style.css"],
  outdir: site,
  bundle: true,
  minify: true,
  metafile: true,
  target: "es2022",
});
copyFileSync(join(web, "index.html"), join(site, "index.html"));
copyFileSync(program, join(site, "lagvisor.wasm"));
writeFileSync(join(site, "content.json"), JSON.stringify(content));
writeFileSync(join(site, "licences.txt"), licences(Object.keys(metafile.inputs)));
