// Serves the site's files to this machine, as any static web server would.

import { once } from "node:events";
import { readdir, readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, join } from "node:path";

/** @type {Record<string, string>} */
const TYPES = {
  ".html": "text/html",
  ".css": "text/css",
  ".js": "text/javascript",
  ".json": "application/json",
  ".wasm": "application/wasm",
};

/**
 * @param {string} site A folder without subfolders.
 * @param {number} port 0 for any that is free.
 */
export async function serve(site, port) {
  const server = createServer(async (request, response) => {
    const name = request.url?.split("?")[0].slice(1) || "index.html";
    try {
      if (!(await readdir(site)).includes(name)) throw new Error("there is no such file");
      const body = await readFile(join(site, name));
      response.writeHead(200, { "Content-Type": TYPES[extname(name)] ?? "text/plain" }).end(body);
    } catch {
      response.writeHead(404).end("Not found\n");
    }
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  const address = /** @type {import("node:net").AddressInfo} */ (server.address());
  return { server, url: `http://127.0.0.1:${address.port}/` };
}
