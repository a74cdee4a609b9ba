// Numbers as people read them, in the same way as the command prints them.

/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** @type {[size: number, name: string][]} */
const UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
];

/**
 * Three significant digits: `1.50 ms`.
 * @param {number} nanos
 */
export function duration(nanos) {
  const [size, name] = UNITS.find(([size]) => Math.abs(nanos) >= size * 0.9995) ?? [1, "ns"];
  const value = nanos / size;
  const places = size === 1 || Math.abs(value) >= 99.95 ? 0 : Math.abs(value) >= 9.995 ? 1 : 2;
  return nanos === 0 ? "0" : `${value.toFixed(places)} ${name}`;
}

/**
 * With its sign: `+1.50 ms`.
 * @param {number} nanos
 */
export function signed(nanos) {
  return ["−", "", "+"][Math.sign(nanos) + 1] + duration(Math.abs(nanos));
}

/**
 * An instant, to the nearest `step`. A trace's is written as its timestamps are.
 * @param {number} nanos
 * @param {number} origin In seconds.
 * @param {number} step
 */
export function instant(nanos, origin, step) {
  const inSeconds = origin > 0 || step >= 1e8;
  const size = inSeconds ? 1e9 : 1e6;
  const places = clamp(Math.ceil(Math.log10(size / step) - 1e-9), 0, 9);
  const [whole, fraction] = (Math.max(0, nanos) / size).toFixed(places).split(".");
  return `${Number(whole) + origin}${fraction ? `.${fraction}` : ""} ${inSeconds ? "s" : "ms"}`;
}

/**
 * `1.2M`, `35k` or `4.6`.
 * @param {number} value
 */
export function amount(value) {
  const [size, suffix] = value >= 1e6 ? [1e6, "M"] : value >= 1e3 ? [1e3, "k"] : [1, ""];
  return `${Number((value / size).toPrecision(3))}${suffix}`;
}

/**
 * The least round number that is at least `value`.
 * @param {number} value
 * @param {number[]} steps From 1 to 10.
 */
export function roundUp(value, steps) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * (steps.find((step) => step * power >= value) ?? 10);
}

/**
 * Replaces `us` and `-` in the command's text with the proper signs.
 * @param {string} text
 */
export function typeset(text) {
  return text.replace(/(\d) us\b/g, "$1 µs").replace(/ -(?=[\d.]+ [nµm]?s\b)/g, " −");
}
