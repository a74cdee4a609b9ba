// Gives each job a worker of its own. To end the worker stops the job at any point, and frees its memory.

/** @import { Job, Outcome, Progress } from "./types.js" */

/** It is fetched at once, and compiled once for all workers. */
const compiled = fetch("lagvisor.wasm").then(async (response) => {
  if (!response.ok) throw new Error(`lagvisor.wasm: status ${response.status}`);
  const canStream = response.headers.get("Content-Type") === "application/wasm";
  return canStream
    ? WebAssembly.compileStreaming(response)
    : WebAssembly.compile(await response.arrayBuffer());
});

/** Runs one job at a time: a new one stops the last. */
export class Runner {
  /** Stops the job, if there is one. */
  stop = () => {};

  /**
   * @param {Job} job
   * @param {(progress: Progress) => void} onProgress
   * @returns {Promise<Outcome | undefined>} Nothing if it was stopped.
   */
  run(job, onProgress = () => {}) {
    this.stop();
    return new Promise((settle) => {
      const worker = new Worker("worker.js");
      const end = (/** @type {Outcome | undefined} */ outcome) => {
        worker.terminate();
        settle(outcome);
      };
      const fail = (/** @type {unknown} */ cause) => {
        const text = `the simulator could not start in this browser: ${cause}`;
        end({ status: 1, output: "", messages: [{ label: "error", text }], written: [] });
      };
      this.stop = () => {
        worker.onmessage = null;
        end(undefined);
      };
      worker.onmessage = ({ data }) => (data.outcome ? end(data.outcome) : onProgress(data.progress));
      worker.onerror = (event) => fail(event.message ?? "worker.js did not load");
      compiled.then((module) => worker.postMessage({ module, job })).catch(fail);
    });
  }
}
