// Runs one job, off the page's thread.

import { runJob } from "./shell.js";

/** The time between reports of progress, in milliseconds. */
const INTERVAL = 100;

onmessage = async ({ data: { module, job } }) => {
  let last = performance.now();
  const outcome = await runJob(module, job, (progress) => {
    if (performance.now() - last < INTERVAL) return;
    last = performance.now();
    postMessage({ progress });
  });
  postMessage({ outcome }, { transfer: outcome.written.map((file) => file.bytes.buffer) });
};
