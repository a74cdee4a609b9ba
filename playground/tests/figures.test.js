// The playground prints what the installed program prints, to the byte.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { after, test } from "node:test";
import { gzipSync } from "node:zlib";

import { runJob } from "../web/shell.js";
import { content, FULL, LAGVISOR, ONLY_IN_FULL, SITE, TOP } from "./support.js";

const program = readFileSync(join(SITE, "lagvisor.wasm"));
const module = await WebAssembly.compile(program);
const scratch = mkdtempSync(join(tmpdir(), "lagvisor-site-"));
symlinkSync(LAGVISOR, join(scratch, "lagvisor"));
after(() => rmSync(scratch, { recursive: true }));

/**
 * The same files in the playground and in a real folder.
 * @param {Record<string, string>} more
 */
function twins(more = {}) {
  const [files, top] = [new Map(), mkdtempSync(join(scratch, "files-"))];
  const save = (/** @type {Record<string, string>} */ texts) => {
    for (const [path, text] of Object.entries(texts)) {
      mkdirSync(dirname(join(top, path)), { recursive: true });
      writeFileSync(join(top, path), text);
      files.set(path, text);
    }
  };
  save({ ...content.files, ...more });
  return {
    save,
    /** Runs a line in the playground's shell and in a real one, and compares all that comes of it. */
    async agree(/** @type {string} */ line, folder = "") {
      const env = { PATH: scratch + delimiter + process.env.PATH };
      const real = spawnSync("sh", ["-c", line], {
        cwd: join(top, folder),
        env,
        encoding: "utf8",
        maxBuffer: 1 << 26,
      });
      const ours = await runJob(module, { line, folder, files, draws: false });
      assert.equal(ours.output, real.stdout, line);
      // Notes are about the platform, which differs.
      const said = (/** @type {string} */ text) => text.replace(/^note: .*\n/gm, "");
      assert.equal(
        said(ours.messages.map(({ label, text }) => `${label}: ${text}\n`).join("")),
        said(real.stderr),
        line,
      );
      assert.equal(ours.status, real.status, line);
      for (const { path, bytes } of ours.written) {
        assert.ok(readFileSync(join(top, path)).equals(bytes), `${line}: ${path} differs`);
        files.set(path, new TextDecoder().decode(bytes));
      }
      return ours;
    },
  };
}

const read = (/** @type {string} */ path) => readFileSync(join(TOP, path), "utf8");

test("every built-in scenario gives the program's report", async () => {
  const { agree } = twins();
  for (const { name, baseline } of content.catalogue.scenarios) {
    const command = FULL && baseline ? `compare ${name}` : `run ${name} --platform sim`;
    const { status, output } = await agree(`lagvisor ${command} --json${FULL ? "" : " --duration 4ms"}`);
    assert.equal(status, 0, name);
    assert.equal(JSON.parse(output).name, name);
  }
});

test("a comparison of the suite's has the program's intervals", ONLY_IN_FULL, async () => {
  const { output } = await twins().agree("lagvisor suite suite/fan-out --only 3x-numa --seeds 2 --json");
  assert.ok(JSON.parse(output).summary);
});

test("the timeline and the trace are the program's", async () => {
  const { agree } = twins({ "linux.txt": read("tests/fixtures/traces/linux-6.12.txt") });
  const lines = [
    "lagvisor compare docs/lessons/napper.toml --seeds 2 --duration 100ms --html a.html",
    "lagvisor run three-hogs --platform sim --policy docs/lessons/coin.rhai --trace a.txt",
    "lagvisor report linux.txt --html b.html",
  ];
  for (const line of lines) assert.equal((await agree(line)).written.length, 1, line);
});

for (const [path, { folder, commands }] of Object.entries(content.pages)) {
  if (commands.length === 0) continue;
  // This one has scripts, an error, files that it saves, and marking.
  test(`the commands of ${path}`, path.includes("write-your-own") ? {} : ONLY_IN_FULL, async () => {
    const { save, agree } = twins();
    for (const { line, saved } of commands) {
      save(saved);
      assert.notEqual((await agree(line, folder)).status, 2, line);
    }
  });
}

test("each assignment's solution gets every point, and is not on the site", ONLY_IN_FULL, async () => {
  for (const name of ["mlfq", "lottery", "stealing"]) {
    const solution = read(`assignments/solutions/${name}.rhai`);
    assert.ok(!Object.values(content.files).includes(solution));
    const { output } = await twins({ "a.rhai": solution }).agree(
      `lagvisor grade assignments/${name} a.rhai --json`,
    );
    const [{ points, out_of }] = JSON.parse(output).submissions;
    assert.equal(points, out_of);
  }
});

test("what a browser cannot do is refused, with the command to use", async () => {
  const files = new Map([["loop.rhai", "fn order(task) { loop {} }"]]);
  const error = async (/** @type {string} */ line) => {
    const { status, messages } = await runJob(module, { line, folder: "", files, draws: false });
    assert.equal(status, 1, line);
    return messages.at(-1)?.text ?? "";
  };
  const large = "lagvisor run stream --platform sim --set 'vm.*.net.queues=64'";
  assert.match(await error(large), /^this run is too large for a browser: it needs about \d+ MiB/);
  assert.ok((await error(large)).endsWith(`install lagvisor, and run: ${large}`));
  assert.match(
    await error("lagvisor run stream --arch s390x"),
    /only the simulator[^]*run: lagvisor run stream --arch s390x$/,
  );
  assert.match(await error("lagvisor run three-hogs --policy loop.rhai"), /too many operations/);
});

test(
  "a command that passes a limit while it runs is ended, with the command to use",
  ONLY_IN_FULL,
  async () => {
    const causes = {
      "lagvisor explain three-hogs --duration 1000s --limit 0": /prints more than 2 MiB/,
      "lagvisor run stream --duration 100s --pcap a.pcap": /a\.pcap is too large for a browser/,
    };
    for (const [line, cause] of Object.entries(causes)) {
      const { status, messages } = await runJob(module, { line, folder: "", files: new Map(), draws: false });
      assert.equal(status, 1);
      assert.match(messages.at(-1)?.text ?? "", cause);
      assert.ok(messages.at(-1)?.text.endsWith(line));
    }
  },
);

test("the program is at most 3 MiB, compressed", ONLY_IN_FULL, (context) => {
  const mib = gzipSync(program).length / 2 ** 20;
  context.diagnostic(`${mib.toFixed(2)} MiB`);
  assert.ok(mib <= 3);
});
