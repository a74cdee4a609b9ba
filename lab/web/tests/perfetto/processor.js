// Loads a trace into Perfetto's trace processor, the WebAssembly build behind ui.perfetto.dev, and queries it.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { runInNewContext } from "node:vm";

import protobuf from "protobufjs";

// The fields of Perfetto's trace_processor.proto that are used here.
const Stream = protobuf
  .parse(
    `message Stream { repeated Call calls = 1; }
    message Call {
      optional int32 method = 2;
      optional bytes trace = 101;
      optional Query query = 103;
      optional Appended appended = 201;
      optional Answer answer = 203;
    }
    message Query { optional string sql = 1; }
    message Appended { optional string error = 2; }
    message Answer { optional string error = 2; repeated Batch batches = 3; }
    message Batch { optional string strings = 5; }`,
  )
  .root.lookupType("Stream");
const [APPEND, FINALIZE, QUERY] = [1, 2, 3];

/**
 * Runs the engine's script as the web worker that it expects to be.
 * @returns {Promise<(call: object) => any[]>} Makes a call, and returns the replies.
 */
async function startEngine() {
  const folder = process.env.PERFETTO_ENGINE ?? "";
  if (!folder) throw new Error("PERFETTO_ENGINE is not set: run `cargo xtask test perfetto`");
  /** @type {any} */
  const worker = { crypto, performance, TextDecoder, Uint8Array, WorkerGlobalScope: class {} };
  worker.self = worker;
  // It warns of every system call that WebAssembly lacks. Its errors come back as replies.
  worker.console = { ...console, warn() {} };
  worker.location = { href: "" };
  // This is how it fetches its WebAssembly.
  worker.XMLHttpRequest = class {
    response = Buffer.alloc(0);
    /** @type {(method: string, file: string) => void} */
    open = (_, file) => void (this.response = readFileSync(join(folder, file)));
    send() {}
  };
  runInNewContext(readFileSync(join(folder, "engine_bundle.js"), "utf8"), worker);
  await setImmediate();

  /** @type {Uint8Array[]} */
  const replies = [];
  /** @type {any} */
  const port = { postMessage: (/** @type {Uint8Array} */ bytes) => replies.push(bytes) };
  worker.onmessage({ data: port });
  return (call) => {
    port.onmessage({ data: Stream.encode({ calls: [call] }).finish() });
    const { calls } = Stream.toObject(Stream.decode(Buffer.concat(replies.splice(0))));
    for (const { appended, answer } of calls) {
      if (appended?.error || answer?.error) throw new Error(appended?.error ?? answer.error);
    }
    return calls;
  };
}

/**
 * @param {Uint8Array} trace
 * @returns {Promise<(columns: string, rest: string) => any[][]>} The rows of `SELECT columns rest`.
 */
export async function load(trace) {
  const call = await startEngine();
  call({ method: APPEND, trace });
  call({ method: FINALIZE });
  return (columns, rest) => {
    // With each row as one string of JSON, there is only one kind of cell to decode.
    const replies = call({ method: QUERY, query: { sql: `SELECT json_array(${columns}) ${rest}` } });
    const cells = replies.flatMap(({ answer }) => answer.batches).map((batch) => batch.strings ?? "");
    const rows = cells.join("").split("\0").slice(0, -1);
    return rows.map((row) => JSON.parse(row));
  };
}
