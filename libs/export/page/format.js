// Numbers and names, as people read them.

/** No name takes more room than these, so that one cannot fill a small screen. */
export const MOST_LETTERS_IN_A_TITLE = 120;
const MOST_LETTERS_IN_A_SENTENCE = 44;

/** @type {[number, string][]} */
const UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];

/** @type {[number, string][]} */
const BYTE_UNITS = [
  [1e12, "TB"],
  [1e9, "GB"],
  [1e6, "MB"],
  [1e3, "kB"],
  [1, "B"],
];

/** @type {(value: number, least: number, most: number) => number} */
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

/** @type {(amount: number, units: [number, string][]) => [number, string]} */
const unitFor = (amount, units) =>
  units.find(([scale]) => amount >= scale * 0.9995) ?? units[units.length - 1];

/** With three significant digits.
 * @type {(ns: number) => string} */
export function duration(ns) {
  const [scale, unit] = unitFor(ns, UNITS);
  const value = ns / scale;
  if (scale === 1 || value >= 99.95) return `${value.toFixed(0)} ${unit}`;
  return `${value.toFixed(value >= 9.995 ? 1 : 2)} ${unit}`;
}

/** With a decimal below ten, as in the terminal.
 * @type {(bytes: number) => string} */
export function size(bytes) {
  const [scale, unit] = unitFor(bytes, BYTE_UNITS);
  return `${(bytes / scale).toFixed(scale > 1 && bytes / scale < 9.95 ? 1 : 0)} ${unit}`;
}

/** With as many digits as it takes to tell two times `step` apart.
 * @type {(time: number, step: number) => string} */
export function instant(time, step) {
  const [scale, unit] = UNITS.find(([scale]) => Math.max(time, step) >= scale) ?? UNITS[3];
  const decimals = clamp(Math.ceil(Math.log10(scale / step) - 1e-9), 0, Math.log10(scale));
  return `${(time / scale).toFixed(decimals)} ${unit}`;
}

/** Each end is right to a thousandth of the length.
 * @type {(from: number, to: number) => string} */
export function stretchText(from, to) {
  const step = Math.max(1, (to - from) / 1000);
  return `${instant(from, step)} to ${instant(to, step)}`;
}

/** To the nanosecond, as `--from` and `--to` take it.
 * @type {(ns: number) => string} */
export const exactSeconds = (ns) => (ns / 1e9).toFixed(9).replace(/\.?0+$/, "");

export const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 1 }).format;

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(part: number, whole: number) => string} */
export const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;

/** Cuts the middle out of a long name.
 * @type {(name: string, most?: number) => string} */
export const brief = (name, most = MOST_LETTERS_IN_A_SENTENCE) =>
  name.length <= most ? name : `${name.slice(0, most * 0.6)}…${name.slice(-most * 0.35)}`;

/** Joins facts with dots, and leaves out those that are missing.
 * @type {(facts: (string | false | null | undefined)[]) => string} */
export const factLine = (facts) => facts.filter(Boolean).join(" · ");

/** Puts `pool-2` before `pool-10`. */
export const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;
