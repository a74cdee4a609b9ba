// Runs a command line: `lagvisor`, and as much of a shell and its tools as the lessons use.

import { resolve } from "./paths.js";
import { runProgram } from "./program.js";
import { parse, UsageError } from "./words.js";

/** @import { Job, Outcome, Progress } from "./types.js" */

/** More text than this would freeze the page that shows it. */
const MOST_TEXT_MIB = 2;
/** The commands that take `--html`. */
const DRAWING = ["run", "compare", "report"];

/** A limit of the browser's, which the installed program does not have. */
class LimitError extends Error {}

/**
 * Runs a job. Whatever goes wrong is among the outcome's messages.
 * @param {WebAssembly.Module} module
 * @param {Job} job
 * @param {(progress: Progress) => void} onProgress
 */
export async function runJob(module, job, onProgress = () => {}) {
  /** @type {Outcome} */
  const outcome = { status: 0, output: "", messages: [], written: [] };
  try {
    const { commands, file } = parse(job.line);
    for (const [name, ...words] of commands) {
      const input = outcome.output;
      outcome.output = "";
      if (name === "lagvisor") await lagvisor(module, job, words, input, outcome, onProgress);
      else outcome.output = tool(name, words, (path) => (path === undefined ? input : textOf(job, path)));
    }
    if (file !== undefined) {
      const bytes = new TextEncoder().encode(outcome.output);
      outcome.written.push({ path: resolve(job.folder, file), of: "text", bytes });
      outcome.output = "";
    }
  } catch (error) {
    outcome.status = error instanceof UsageError ? 2 : 1;
    // A panic has said what it was before its trap.
    const hasPanicked = outcome.messages.at(-1)?.text.startsWith("panicked at");
    if (!hasPanicked) outcome.messages.push({ label: "error", text: describe(error, job.line) });
  }
  return outcome;
}

/**
 * @param {unknown} error
 * @param {string} line
 */
function describe(error, line) {
  if (error instanceof UsageError) return error.message;
  if (error instanceof TypeError) return `this is a fault in the playground: ${error.message}`;
  // Engines name these in many ways, and safe Rust has no other way to trap.
  const cause = error instanceof LimitError ? error.message : `it ran out of memory or stack (${error})`;
  return `this is too large for a browser: ${cause}\n  help: install lagvisor, and run: ${line}`;
}

/**
 * Runs the program, and adds what it gives to `outcome`.
 * @param {WebAssembly.Module} module
 * @param {Job} job
 * @param {string[]} words
 * @param {string} input
 * @param {Outcome} outcome
 * @param {(progress: Progress) => void} onProgress
 */
async function lagvisor(module, { folder, files, draws }, words, input, outcome, onProgress) {
  if (draws && DRAWING.includes(words[0]) && !words.some((word) => /^--html(=|$)/.test(word))) {
    words = [words[0], "--html", "timeline.html", ...words.slice(1)];
  }
  const [decoder, outputDecoder] = [new TextDecoder(), new TextDecoder()];
  /** @type {Progress | undefined} The command's own, as in "1 of 2 runs". The simulator's is a part of that. */
  let whole;
  let textBytes = 0;
  const status = await runProgram(module, { words, folder, files, input }, (event, body) => {
    if (event.kind === "output" || event.kind === "message") textBytes += body.length;
    if (textBytes > MOST_TEXT_MIB << 20) throw new LimitError(`it prints more than ${MOST_TEXT_MIB} MiB`);
    switch (event.kind) {
      case "output":
        outcome.output += outputDecoder.decode(body, { stream: true });
        break;
      case "message":
        outcome.messages.push({ label: event.label, text: decoder.decode(body) });
        break;
      case "file":
        outcome.written.push({ path: resolve(folder, event.path), of: event.of, bytes: body.slice() });
        break;
      case "progress":
        whole = { fraction: event.fraction, caption: decoder.decode(body) };
        onProgress(whole);
        break;
      case "simulated": {
        const time = decoder.decode(body);
        const isSame = !whole || whole.caption.includes(" of at most ");
        onProgress({ fraction: event.fraction, caption: isSame ? time : `${whole?.caption}; ${time}` });
      }
    }
  });
  outcome.status ||= status;
}

/**
 * @param {Job} job
 * @param {string} path
 */
function textOf({ folder, files }, path) {
  const text = files.get(resolve(folder, path));
  if (typeof text !== "string") throw new UsageError(`the playground has no text file ${path}`);
  return text;
}

/**
 * What `cat [FILE]`, `grep [-E] PATTERN [FILE]` or `sed s/OLD/NEW/ [FILE]` prints.
 * @param {string} name
 * @param {string[]} words
 * @param {(path: string | undefined) => string} read
 */
function tool(name, words, read) {
  const isExtended = words[0] === "-E";
  const [first, second, ...rest] = words.slice(Number(isExtended));
  const lines = (/** @type {string | undefined} */ path) => read(path).match(/.*\n|.+/g) ?? [];
  const [, old, replacement, flag] = /^s\/([^/]*)\/([^/]*)\/(g?)$/.exec(first) ?? [];
  if (rest.length === 0 && !first?.startsWith("-")) {
    if (name === "cat" && second === undefined) return read(first);
    if (name === "grep" && first !== undefined) {
      const wanted = pattern(first, isExtended, "m");
      return lines(second)
        .filter((line) => wanted.test(line))
        .join("");
    }
    if (name === "sed" && old !== undefined) {
      const wanted = pattern(old, isExtended, `m${flag}`);
      return lines(second)
        .map((line) => line.replace(wanted, () => replacement))
        .join("");
    }
  }
  throw new UsageError(
    `the playground cannot run \`${[name, ...words].join(" ")}\`\n` +
      "  help: it has lagvisor, cat [FILE], grep [-E] PATTERN [FILE] and sed s/OLD/NEW/ [FILE]",
  );
}

/**
 * @param {string} text
 * @param {boolean} isExtended In a basic expression, a backslash turns these signs' meaning on and not off.
 * @param {string} flags
 */
function pattern(text, isExtended, flags) {
  const swapped = text.replace(/(\\?)([+?(){}|])/g, (_, slash, sign) => (slash ? sign : `\\${sign}`));
  try {
    return new RegExp(isExtended ? text : swapped, flags);
  } catch {
    throw new UsageError(`\`${text}\` is not a regular expression`);
  }
}
