// The page, used as a reader uses it, in each browser. Times are simulated, so every figure is known.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { clickAt, lab, placeOf, shows, testPage } from "./reader.js";
import { BROWSERS, click, pixels, press, probe, text, view } from "./support.js";

/** Three threads take turns of 30 ms on one CPU. */
const HOGS = `
  duration = "600ms"
  sched.slice = "30ms"
  thread = [{ name = "hog", count = 3, steps = ["run forever"] }]`;

/** @type {[string, string]} */
const RUN_HOGS = ["run input --platform sim", HOGS];

testPage(
  "a click on a switch gives its reason and its queue, and keys step to the next",
  RUN_HOGS,
  async (page, printed) => {
    await shows(page, "#headline", /^hog\/\d waited 60.0 ms for CPU 0/);
    await press(page, "0");
    await clickAt(page, 45, /^hog\/1 ran for 30.0 ms on CPU 0$/);
    await shows(
      page,
      "#details",
      "hog/0 → hog/1, at 30.0",
      "slice was over",
      "earliest deadline",
      "From +10.0 ms to −10.0 ms",
    );
    await shows(
      page,
      "#details table",
      "task | lag | eligible | deadline | vruntime\nhog/1 | +10.0 ms | yes | 30.000 | 0.000\n" +
        "hog/2 | +10.0 ms | yes | 30.000 | 0.000\nhog/0 | −20.0 ms | no | 60.000 | 30.000",
    );
    await shows(page, "#lag-chart p", /^Lag of hog\/1\s+−10.0 ms to \+10.0 ms overall/);
    assert.ok((await pixels(page, "#lag", "runs 1")) > 1000);
    await press(page, "]");
    await shows(page, "#details", "hog/1 → hog/2, at 60.0");
    await click(page, "#details", /×/);
    assert.equal(await text(page, "#details"), "");

    await shows(page, "#histograms", "p50 60.0 ms · p99 60.0 ms · max 60.0 ms");
    await page.click("#show-tables");
    assert.equal((await text(page, "#tables-text")).trim(), printed.trim());
    await click(page, "#tables", /×/);
    await press(page, "?");
    await shows(page, "#help", /Lag \| CPU time/, /Eligible \| /, /Deadline \| /, /Stolen \| /);
    await click(page, "#help", /×/);
    assert.deepEqual([await text(page, "#tables"), await text(page, "#help")], ["", ""]);
  },
);

testPage(
  "a queue shows the policy's own values as they were at the pick",
  ["run input --platform sim --policy decay", HOGS],
  async (page) => {
    await press(page, "0");
    await clickAt(page, 26, /^hog\/\d ran for 4.00 ms on CPU 0$/);
    await shows(page, "#details", /run least of late[^]*task \| usage_us .*(\nhog\/\d \| 800\d .*){3}/);
  },
);

testPage(
  "a queue of real-time tasks shows their classes, and no lag",
  ["run priority-inversion --platform sim --policy baseline --duration 300ms"],
  async (page) => {
    await press(page, "]");
    await shows(
      page,
      "#details",
      /highest real-time priority[^]*task \| class\n\w+ \| fifo \d+\n/,
      /^(?![^]*(ties|deadline))/i,
    );
    assert.equal(await text(page, "#lag-chart"), "");
  },
  { browsers: ["chromium"] },
);

testPage(
  "the wheel zooms about the pointer, a drag pans, and turns are drawn where they were",
  RUN_HOGS,
  async (page) => {
    await page.click("#whole");
    const all = await view(page);
    assert.ok(all.from <= 0 && all.to >= 600);
    const [left, right] = [all.x(32), all.x(58)].map(Math.round);
    assert.ok((await pixels(page, ".pane canvas", "tasks 1", { left, right })) > 20 * (right - left));
    assert.equal(await pixels(page, ".pane canvas", "tasks 2", { left, right }), 0);

    const { x, y } = placeOf(await probe(page, 315), /ran for/);
    await page.mouse.move(x, y);
    await page.mouse.wheel({ deltaY: -500 });
    await page.waitForFunction(() => Number(document.getElementById("axis")?.dataset.from) > 0);
    const near = await view(page);
    assert.ok(near.to - near.from < 200 && Math.abs(near.x(315) - x) < 6);
    await page.mouse.down();
    await page.mouse.move(x - 200, y, { steps: 2 });
    await page.mouse.up();
    assert.ok(Math.abs((await view(page)).x(315) - (near.x(315) - 200)) < 2);
    assert.equal(await text(page, "#details"), "", "a drag is no click");
  },
);

/** `late` waits from 1 ms until the other CPU is free at 37 ms. It keeps only a slice of its lag when it moves. */
const MOVED = `
  duration = "50ms"
  until = "duration"
  warmup = "10ms"
  host.topology = 2
  sched.policy = "fifo"
  thread = [
    { name = "long", cpus = "0", steps = ["run forever"] },
    { name = "short", cpus = "1", class = "fifo", priority = 1, steps = ["run 37ms"], repeat = 1 },
    { name = "late", start = "1ms", steps = ["run 1ms"], repeat = 1 },
  ]`;

testPage(
  "a wait that moves is one wait, with its true lag and the part that counts",
  ["run input --platform sim", MOVED],
  async (page, printed) => {
    assert.match(printed, /^late .* 27.0 ms +\+0.0..\+18.0 ms$/m);
    await shows(page, "#headline", "late waited 36.0 ms for CPU 0");
    await shows(page, "#story", /What counts\s+Its last 27.0 ms/, /It had lag .* and deadline/);
    await shows(page, ".pane .note", "warm-up");
    await press(page, "0");
    await clickAt(page, 20, /^late waited 36.0 ms for CPU 0$/);
    await shows(
      page,
      "#details",
      "Its last 27.0 ms",
      "long for 36.0 ms",
      "to CPU 1: pulled",
      "From 0 to +18.0 ms",
    );
    assert.match(await page.$eval("#lag", (it) => it.ariaLabel ?? ""), /to \+18.0 ms$/);
    await click(page, "#details", /It ran on CPU 1/);
    await shows(
      page,
      "#details",
      /^.\s+late ran for 1.00 ms on CPU 1/,
      "short left, as it ended.",
      /It had waited\s+36.0 ms/,
    );
  },
);

const GUESTS = `
  duration = "20ms"
  host.topology = "2x1x1"
  thread = [{ name = "rival", cpus = "1", start = "10ms", nice = -10, steps = ["run 2ms"], repeat = 1 }]
  until = "duration"
  vm = [{ name = "v", pin = "1", thread = [{ name = "app", steps = ["run forever"] }] }]`;

/** @type {[string, string]} */
const RUN_GUESTS = ["run input --platform sim", GUESTS];

testPage(
  "a guest's thread shows inside its vCPU, and what was stolen is shown apart",
  RUN_GUESTS,
  async (page) => {
    await press(page, "0");
    const rows = async (/** @type {number} */ time) =>
      (await probe(page, time)).map(({ title }) => title.replace(/ (for )?[\d.]+ [mµ]s/, "")).join("; ");
    assert.match(await rows(5), /CPU 0 was idle; .*v\/vcpu0 ran on CPU 1; v\/app ran on v\/vcpu0;/);
    assert.match(await rows(11.5), /CPU 0 was idle; .*rival ran on CPU 1; v\/vcpu0 waited for CPU 1/);
    await clickAt(page, 5, /^v\/app ran for 18.0 ms on v\/vcpu0$/);
    await shows(page, "#details", /Stolen\s+2.00 ms while its vCPU waited/);
    await click(page, "#details", /^2.00 ms$/);
    await shows(
      page,
      "#details",
      "v/vcpu0 waited 2.00 ms for CPU 1",
      "this is stolen time",
      "rival for 2.00 ms",
    );
  },
);

testPage("the keyboard alone reaches a CPU, a wait, a VM and a task", RUN_GUESTS, async (page) => {
  await press(page, "ArrowDown");
  await shows(page, "#details h2", "rival ran for 2.00 ms on CPU 1");
  await press(page, "ArrowUp ArrowUp");
  await shows(page, "#details", "CPU 0 was idle", "It was 0% busy");
  await press(page, "ArrowDown ArrowDown ArrowDown");
  await shows(page, "#details", "VM v", "CPU | 90.0%", "stolen | 2.00 ms");
  const lanes = () => page.$eval(".pane canvas", (it) => JSON.parse(it.dataset.bars ?? "").length);
  assert.equal(await lanes(), 3);
  await press(page, "Enter");
  assert.equal(await lanes(), 2);

  await press(page, "ArrowUp [ 0 } }");
  await shows(page, "#details h2", "v/vcpu0 waited 2.00 ms for CPU 1");
  await press(page, "+ + + + + +");
  const near = await view(page);
  assert.ok(near.to - near.from < 0.4 && near.from < 10.01 && near.to > 10, "a zoom keeps the selection");
  await press(page, "z");
  const framed = await view(page);
  assert.ok(framed.from < 10 && framed.to > 12 && framed.to - framed.from < 4);
  await press(page, "Escape / a p p Enter");
  await shows(page, "#followed", /^v\/app guest's thread/, "stolen | 2.00 ms");
});

testPage(
  "an address holds the view and the selection, and nothing in it breaks the page",
  RUN_GUESTS,
  async (page) => {
    const seen = async () => [
      await view(page).then(({ from, to }) => [from, to].map((it) => it.toFixed(5))),
      await text(page, "body"),
    ];
    const first = await seen();
    await click(page, "#histograms", /max 2.00 ms/);
    await press(page, "ArrowDown ArrowDown + ArrowRight");
    await click(page, "#legend", /rival/);
    await page.select("#rate-name", "Switches");
    await page.click("#dark");
    await page.waitForFunction(() => location.hash.includes("dark=1"));
    const before = await seen();
    assert.notDeepEqual(before, first);
    await page.reload();
    assert.deepEqual(await seen(), before);
    assert.equal(await page.$eval("#dark", (it) => it.ariaPressed), "true");

    const hashes = [
      "finding=wait.9.9&view=9.1&follow=77&pick=0.9.1.1&fold=5_5&large=99&only=<b>&rate=constructor",
      "finding=__proto__&view=x&follow=-5&pick=0.0.0.99999&%",
      "pick=0.0.1.-1.7",
      "pick=0.0.1",
    ];
    for (const hash of hashes) {
      await page.evaluate((hash) => (location.hash = hash), hash);
      assert.deepEqual(await seen(), first, hash);
    }
  },
);

for (const browser of BROWSERS) {
  test(`${browser}: in a frame, the page takes its view from the parent and tells it of changes`, async () => {
    const { file } = lab.write(...RUN_HOGS);
    const source = readFileSync(file, "utf8").replaceAll("&", "&amp;").replaceAll('"', "&quot;");
    const script = `heard = []; onmessage = ({ data }) => heard.push(data)`;
    const frame = `<iframe sandbox="allow-scripts" width="1200" height="800" srcdoc="${source}"></iframe>`;
    writeFileSync(`${file}.html`, `<meta charset="utf-8"><script>${script}</script>${frame}`);
    const { page, problems } = await lab.open(browser, `${file}.html`);
    await page.waitForFunction("heard.length === 1");
    await page.evaluate(() =>
      frames[0].postMessage({ lagvisor: "set", view: "view=1000.5000&follow=1", dark: true }, "*"),
    );
    // The frame may be in another process, where a key can overtake a message or the click.
    const inner = await (await page.$("iframe"))?.contentFrame();
    await inner?.waitForFunction('document.getElementById("dark").hidden');
    while (!(await inner?.evaluate("document.hasFocus()"))) await page.mouse.click(10, 10);
    await page.keyboard.press("-");
    await page.waitForFunction("heard.length === 2");
    const changed = { lagvisor: "changed", view: "view=-1000.7000&follow=1", dark: true, projector: false };
    assert.deepEqual([await page.evaluate("heard"), problems], [[{ lagvisor: "ready" }, changed], []]);
    await page.close();
  });
}

testPage("the timeline is saved as a picture, twice as sharp as the screen", RUN_HOGS, async (page) => {
  const drawn = await pixels(page, ".pane canvas", "tasks 1");
  await page.evaluate(() => {
    HTMLAnchorElement.prototype.click = async function () {
      const image = Object.assign(new Image(), { src: this.href });
      await image.decode();
      const canvas = Object.assign(document.createElement("canvas"), {
        width: image.width,
        height: image.height,
      });
      canvas.getContext("2d")?.drawImage(image, 0, 0);
      document.body.append(Object.assign(canvas, { id: "saved", title: this.download, hidden: true }));
    };
  });
  await press(page, "s");
  await page.waitForSelector("#saved[title='input.png']");
  assert.ok(Math.abs((await pixels(page, "#saved", "tasks 1")) / drawn - 4) < 0.3);
  assert.ok((await pixels(page, "#saved", "ink", { height: 110 })) > 3000, "it has the headline");
  assert.equal(await pixels(page, ".pane canvas", "tasks 1"), drawn);
});

testPage(
  "a round trip leads to the slowest, and each hop of that is one click",
  ["run ping-pong --platform sim --duration 103ms --json"],
  async (page, printed) => {
    const ask = JSON.parse(printed).tasks.find((/** @type {any} */ task) => task.name === "client/ask");
    await shows(page, "#figures", /round trip, p99 \| [\d.]+ µs/, /VM server, CPU \| [\d.]+%/);
    await click(page, "#figures", /µs/);
    await shows(
      page,
      "#headline",
      `client/ask took ${(ask.loop_ns.max / 1e3).toFixed(1)} µs for its slowest loop`,
    );
    const hops = [
      "client/net0",
      "client/vcpu0",
      "server/io0",
      "server/answer",
      "server/net0",
      "server/vcpu0",
      "client/io0",
      "client/ask",
    ];
    await shows(page, "#details", new RegExp(hops.map((name) => `${name} \\| .*`).join("\n")));
    await click(page, "#details table", /server\/answer/);
    await shows(page, "#details", /^.\s+server\/answer ran for/, /It woke\s+server\/io0/);
    await press(page, "b b b");
    await shows(page, "#details h2", "client/io0 ran for");
    await shows(page, "footer", "server/io*", "client/io*", "stolen", /^(?![^]*others)/);
  },
);
