// The part of the address after `#`, which a browser sends to no server. What it holds is untrusted.

import { resolve } from "./paths.js";

/** @import { Link } from "./types.js" */

/** The most that a link's files may hold, once they are unpacked. */
const MOST_BYTES = 1 << 20;
const MOST_FILES = 64;

/**
 * The fragment for `link`. It throws if the files are more than a link may hold.
 * @param {Link} link
 */
export async function encode({ page, line, view, files }) {
  const json = new Blob([JSON.stringify(files)]);
  if (json.size > MOST_BYTES || files.length > MOST_FILES) throw new RangeError("too large for a link");
  const packed = await new Response(
    json.stream().pipeThrough(new CompressionStream("deflate")),
  ).arrayBuffer();
  const text = btoa(Array.from(new Uint8Array(packed), (byte) => String.fromCharCode(byte)).join(""));
  const parts = { page, run: line, view, files: files.length > 0 ? text.replace(/[+/=]/g, forAddress) : "" };
  const query = new URLSearchParams(Object.entries(parts).filter(([, value]) => value !== ""));
  return `#${query.toString().replaceAll("%2F", "/")}`;
}

/** @param {string} sign Of base 64. */
const forAddress = (sign) => ({ "+": "-", "/": "_" })[sign] ?? "";

/**
 * What a fragment holds. It throws if its files are damaged or too large.
 * @param {string} fragment
 * @returns {Promise<Link>}
 */
export async function decode(fragment) {
  const query = new URLSearchParams(fragment.slice(1));
  const [page, line, view, packed] = ["page", "run", "view", "files"].map((key) => query.get(key) ?? "");
  const files = packed === "" ? [] : await unpack(packed).catch(() => undefined);
  if (!Array.isArray(files) || files.length > MOST_FILES || !files.every(isFile)) {
    throw new Error("This link's files cannot be read. It may have been cut short, or hold more than 1 MiB.");
  }
  return { page, line, view, files };
}

/** @param {unknown} entry */
function isFile(entry) {
  const [path, text] = Array.isArray(entry) ? entry : [];
  const isPath = typeof path === "string" && path !== "" && path.length <= 200 && resolve("", path) === path;
  return isPath && (text === null || typeof text === "string");
}

/**
 * @param {string} text
 * @returns {Promise<unknown>}
 */
async function unpack(text) {
  const bytes = Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (it) =>
    it.charCodeAt(0),
  );
  let size = 0;
  const limit = new TransformStream({
    transform(/** @type {Uint8Array} */ chunk, next) {
      size += chunk.length;
      if (size > MOST_BYTES) throw new RangeError("too large");
      next.enqueue(chunk);
    },
  });
  // In small pieces, as each is unpacked whole before the limit sees any of it.
  let at = 0;
  const pieces = new ReadableStream({
    pull: (next) => (at < bytes.length ? next.enqueue(bytes.slice(at, (at += 1024))) : next.close()),
  });
  return new Response(pieces.pipeThrough(new DecompressionStream("deflate")).pipeThrough(limit)).json();
}
