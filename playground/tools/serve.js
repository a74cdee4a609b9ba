// `node serve.js FOLDER PORT`, for `cargo xtask site --serve`.

import { serve } from "./server.js";

const [site, port] = process.argv.slice(2);
try {
  console.log(`The playground is at ${(await serve(site, Number(port))).url}. Ctrl-C stops it.`);
} catch (error) {
  console.error(
    `cannot serve on port ${port}: ${/** @type {Error} */ (error).message}. --port names another`,
  );
  process.exitCode = 1;
}
