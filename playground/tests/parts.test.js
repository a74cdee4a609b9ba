// The parts that need neither a browser nor the program.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { deflateSync } from "node:zlib";

import { BOTH, readChoices, writeChoices } from "../web/choices.js";
import { decode, encode } from "../web/link.js";
import { join, parse, UsageError } from "../web/words.js";
import { Workspace } from "../web/workspace.js";

test("a line has the words that a real shell finds", () => {
  const lines = [
    `a 'b c'd "e\\"f" g\\ h '' i#j # k`,
    "a \\\n  b",
    join(["it's", "", "vm.*.x=[1, 2]", "$HOME", "é|>"]),
  ];
  for (const line of lines) {
    const words = execFileSync("sh", ["-c", `printf '%s\\0' ${line}`], { encoding: "utf8" });
    assert.deepEqual(parse(line).commands, [words.split("\0").slice(0, -1)]);
  }
  assert.deepEqual(parse("a|b c>d"), { commands: [["a"], ["b", "c"]], file: "d" });
  for (const line of ["", "a |", "a > b c", "a > b | c", "a 'b", "a; b", "a $B"])
    assert.throws(() => parse(line), UsageError, line);
});

test("the form's choices are those of its line", () => {
  for (const state of ["false", BOTH]) {
    for (const policies of [[], ["cfs"], ["my policy.rhai", "baseline"]]) {
      const switches = new Map([["vm.*.sched.pull", state]]);
      const choices = { scenario: "stream", policies, variants: ["tuned"], switches, rest: ["--seed", "4"] };
      assert.deepEqual(readChoices(writeChoices(choices)), choices);
    }
  }
});

test("a link gives back what it was given", async () => {
  /** @type {import("../web/types.js").Link} */
  const link = {
    page: "a/b.md",
    line: "a 'b&c=#' +",
    view: "x=1&y=2",
    files: [
      ["a.toml", "é\n<b>"],
      ["b/c.rhai", null],
    ],
  };
  assert.deepEqual(await decode(await encode(link)), link);
});

test("a link that is damaged, too large or of another shape is refused", async () => {
  const packed = (/** @type {unknown} */ files) =>
    `#files=${deflateSync(JSON.stringify(files)).toString("base64url")}`;
  const good = packed([["a.toml", "text"]]);
  assert.equal((await decode(good)).files.length, 1);
  const shapes = [
    [["a", "x".repeat(2 << 20)]],
    { a: "b" },
    [["../a", "b"]],
    [["/arguments", "b"]],
    [["a", 1]],
    [null],
  ];
  for (const fragment of [good.slice(0, -6), "#files=%", ...shapes.map(packed)]) {
    await assert.rejects(decode(fragment), /cannot be read/);
  }
});

test("a link's file hides an edit, and never loses it", () => {
  const workspace = new Workspace({ "a.rhai": "shipped" }, undefined, () => {});
  workspace.edit("a.rhai", "mine");
  workspace.cover("a.rhai", null);
  assert.equal(workspace.text("a.rhai"), "shipped");
  workspace.revert("a.rhai");
  assert.equal(workspace.text("a.rhai"), "mine");
  workspace.cover("a.rhai", "theirs");
  workspace.edit("a.rhai", "theirs, changed");
  assert.deepEqual(
    [...workspace.all()],
    [
      ["a.rhai", "theirs, changed"],
      ["a-2.rhai", "mine"],
    ],
  );
});

test("a line uses the files that it names and those that they name, and no others", () => {
  const files = {
    "x/assignment.toml": 'scenario = "s.toml"',
    "x/s.toml": "policy = 'p.rhai'",
    "x/p.rhai": "",
    "x/q.rhai": "",
    "q.rhai": "",
  };
  const used = new Workspace(files, undefined, () => {}).usedBy("lagvisor grade . ../q.rhai", "x");
  assert.deepEqual(used, ["x/assignment.toml", "q.rhai", "x/s.toml", "x/p.rhai"]);
});
