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
 * As `toFixed`, but a tie goes to the even digit, as it does in the command's figures.
 * @param {number} value
 * @param {number} places
 */
function fixed(value, places) {
  const tie = value.toFixed(places + 30).match(/^(.*[02468])\.?50{29}$/);
  return tie && places > 0 ? tie[1] : value.toFixed(places);
}

/**
 * With so many significant digits, but never rounded beyond a whole number.
 * @param {number} value At least 0.
 * @param {number} digits
 */
function significant(value, digits) {
  const placesOf = (/** @type {number} */ it) => clamp(digits - 1 - Math.floor(Math.log10(it)), 0, 9);
  const scale = 10 ** placesOf(value);
  const places = value > 0 ? placesOf(Math.round(value * scale) / scale) : 0;
  return places > 0 ? fixed(value, places) : Math.round(value).toLocaleString("en");
}

/**
 * `1.50 ms`.
 * @param {number} nanos At least 0.
 */
export function duration(nanos) {
  const [size, name] = UNITS.find(([size]) => nanos >= size * 0.9995) ?? [1, "ns"];
  if (size === 1) return nanos < 0.5 ? "0" : `${Math.round(nanos)} ns`;
  return `${significant(nanos / size, size < 1e9 ? 3 : 4)} ${name}`;
}

/**
 * `33.3%`, `1,200/s` or `9.41 Gb/s`.
 * @param {number} value
 * @param {string} unit
 */
export function quantity(value, unit) {
  value = value < 1e-4 ? 0 : value;
  if (unit === "%") return `${value < 0.995 ? significant(value, 2) : fixed(value, 1)}%`;
  return `${significant(value, 3)}${unit.startsWith("/") ? "" : " "}${unit}`;
}

/**
 * `3 tasks`, or `1 task`.
 * @param {number} number
 * @param {string} noun
 */
export function plural(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * With its sign: `+1.50 ms`.
 * @param {number} nanos
 */
export function signed(nanos) {
  return ["−", "", "+"][Math.sign(Math.round(nanos)) + 1] + duration(Math.abs(nanos));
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
  return text.replace(/(\d) us\b/g, "$1 µs").replace(/(?<=^| |\.\.)-(?=[\d.+-]+ [nµm]?s\b)/g, "−");
}
