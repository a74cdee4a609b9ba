// Runs the WebAssembly program once. This is the other side of `src/page.rs`.

import { resolve } from "./paths.js";

/** @import { Event, Files } from "./types.js" */

/** What `size` answers for a path that is not a file. */
const [FOLDER, NOTHING] = [-1, -2];
/** How much of a dropped file is in memory at once. */
const PIECE_BYTES = 4 << 20;

const [encoder, decoder] = [new TextEncoder(), new TextDecoder()];

/**
 * Runs `lagvisor WORDS` in `folder`, and returns its exit status. It throws if the program traps.
 * @param {WebAssembly.Module} module
 * @param {{ words: string[], folder: string, files: Files, input: string }} process
 * @param {(event: Event, body: Uint8Array) => void} listen The body is valid only during the call.
 */
export async function runProgram(module, { words, folder, files, input }, listen) {
  /** @type {Files} */
  const special = new Map(Object.entries({ "/arguments": JSON.stringify(words), "-": input }));
  /** @type {Map<string, Source>} */
  const sources = new Map();
  /** @param {string} name */
  const open = (name) => {
    const content = special.get(name) ?? files.get(resolve(folder, name));
    if (content !== undefined && !sources.has(name)) sources.set(name, sourceOf(content));
    return sources.get(name);
  };

  /** @type {(address: number, length: number) => Uint8Array} */
  const bytes = (address, length) => new Uint8Array(memory.buffer, address, length);
  /** @type {Record<string, (...numbers: number[]) => number | void>} */
  const page = {
    size(path, pathLength) {
      const name = decoder.decode(bytes(path, pathLength));
      const start = resolve(folder, `${name}/x`).slice(0, -1);
      return open(name)?.size ?? ([...files.keys()].some((it) => it.startsWith(start)) ? FOLDER : NOTHING);
    },
    read(path, pathLength, offset, buffer, length) {
      const part = open(decoder.decode(bytes(path, pathLength)))
        ?.from(offset)
        ?.subarray(0, length);
      if (part) bytes(buffer, length).set(part);
      return part?.length ?? -1;
    },
    send(header, headerLength, body, bodyLength) {
      listen(JSON.parse(decoder.decode(bytes(header, headerLength))), bytes(body, bodyLength));
    },
  };
  const { exports } = await WebAssembly.instantiate(module, { ...unusedImports(module), page });
  const memory = /** @type {WebAssembly.Memory} */ (exports.memory);
  return /** @type {(count: number, words: number) => number} */ (exports.main)(0, 0);
}

/**
 * On this target, plotters and rhai depend on bindings to a browser that the program never calls.
 * @param {WebAssembly.Module} module
 */
function unusedImports(module) {
  /** @type {WebAssembly.Imports} */
  const imports = {};
  for (const { module: from, name } of WebAssembly.Module.imports(module)) {
    (imports[from] ??= {})[name] = () => {
      throw new TypeError(`the program called ${name}`);
    };
  }
  return imports;
}

/**
 * A file's size, and some of its bytes from an offset on: nothing if it cannot be read.
 * @typedef {{ size: number, from(offset: number): Uint8Array | undefined }} Source
 */

/**
 * @param {string | Blob} content
 * @returns {Source}
 */
function sourceOf(content) {
  if (typeof content === "string") {
    const all = encoder.encode(content);
    return { size: all.length, from: (offset) => all.subarray(offset) };
  }
  let [start, piece] = [0, new Uint8Array()];
  return {
    size: content.size,
    from(offset) {
      if (offset < start || offset >= start + piece.length) {
        try {
          piece = new Uint8Array(
            new FileReaderSync().readAsArrayBuffer(content.slice(offset, offset + PIECE_BYTES)),
          );
          start = offset;
        } catch {
          return undefined;
        }
      }
      return piece.subarray(offset - start);
    },
  };
}
