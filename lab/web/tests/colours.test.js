// The style sheet's colours can be told apart, in either theme, by readers who lack red or green cones too.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

const style = readFileSync(new URL("../src/page.css", import.meta.url), "utf8");

/** From linear RGB to what each reader sees, after Viénot, Brettel and Mollon (1999). */
const READERS = {
  trichromat: [
    [1, 0, 0],
    [0, 1, 0],
    [0, 0, 1],
  ],
  protanope: [
    [0.11238, 0.88762, 0],
    [0.11238, 0.88762, 0],
    [0.00401, -0.00401, 1],
  ],
  deuteranope: [
    [0.29275, 0.70725, 0],
    [0.29275, 0.70725, 0],
    [-0.02234, 0.02234, 1],
  ],
};
const TO_XYZ = [
  [0.4339, 0.3762, 0.1899],
  [0.2126, 0.7152, 0.0722],
  [0.0178, 0.1095, 0.8727],
];

/**
 * @param {number[][]} matrix
 * @param {number[]} vector
 */
function times(matrix, vector) {
  return matrix.map((row) => row.reduce((sum, it, index) => sum + it * vector[index], 0));
}

/** @param {string} hex */
function linear(hex) {
  const channels = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16) / 255);
  return channels.map((it) => (it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4));
}

/** @param {number[]} rgb */
function cielab(rgb) {
  const [x, y, z] = times(TO_XYZ, rgb).map((it) => (it > 0.008856 ? Math.cbrt(it) : 7.787 * it + 16 / 116));
  return [116 * y - 16, 500 * (x - y), 200 * (y - z)];
}

for (const theme of [":root {", ":root.dark {"]) {
  const colours = (/** @type {string} */ name) =>
    style.slice(style.indexOf(theme)).match(`--${name}: ([^;]+)`)?.[1].split(" ") ?? [];

  test(`${theme} text has a contrast of at least 4.5 }`, () => {
    for (const text of ["ink", "soft", "link", "runs"].flatMap(colours)) {
      for (const ground of ["paper", "side"].flatMap(colours)) {
        const [a, b] = [text, ground].map((hex) => times(TO_XYZ, linear(hex))[1] + 0.05);
        assert.ok(Math.max(a / b, b / a) >= 4.5, `${text} on ${ground}`);
      }
    }
  });

  test(`${theme} no two tasks look alike, or like an idle CPU }`, () => {
    const fills = ["tasks", "idle"].flatMap(colours);
    assert.equal(fills.length, 10);
    for (const [reader, matrix] of Object.entries(READERS)) {
      const seen = fills.map((hex) => cielab(times(matrix, linear(hex))));
      seen.forEach((a, first) =>
        seen.slice(0, first).forEach((b, second) => {
          const distance = Math.hypot(...a.map((it, axis) => it - b[axis]));
          assert.ok(
            distance >= 15,
            `${fills[first]} and ${fills[second]} are ${distance} apart for a ${reader}`,
          );
        }),
      );
    }
  });
}
