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

/** @type {(value: number, least: number, most: number) => number} */
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

/** With three significant digits.
 * @type {(amount: number, units: [number, string][]) => string} */
export function withUnit(amount, units) {
  const [size, unit] = units.find(([size]) => amount >= size * 0.9995) ?? units[units.length - 1];
  const value = amount / size;
  return `${value.toFixed(size === 1 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2)} ${unit}`;
}

/** @type {(ns: number) => string} */
export const duration = (ns) => withUnit(ns, UNITS);

/** With as many digits as it takes to tell two times `step` apart.
 * @type {(time: number, step: number) => string} */
export function instant(time, step) {
  const [size, unit] = UNITS.find(([size]) => Math.max(time, step) >= size) ?? UNITS[3];
  const decimals = clamp(Math.ceil(Math.log10(size / step) - 1e-9), 0, Math.log10(size));
  return `${(time / size).toFixed(decimals)} ${unit}`;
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

/** Puts `pool-2` before `pool-10`. */
export const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;
