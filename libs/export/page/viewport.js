// Which stretch the timeline shows, and where a time is on the screen.
import { byId } from "./dom.js";
import { clamp } from "./format.js";
import { state } from "./state.js";
import { firstTime, lastTime } from "./tracks.js";

/** @typedef {import("./state.js").Stretch} Stretch */

const NARROWEST_NS = 100;
const WIDEST_LABELS = 160;
/** A mark has no length to fit, so it is shown with this part of the run around it. */
const PART_AROUND_AN_INSTANT = 20;

/** In pixels. */
export const plot = { left: WIDEST_LABELS, width: 1 };

/** @type {() => void} */
export function measurePlot() {
  const { clientWidth } = byId("scroller");
  plot.left = Math.round(Math.min(WIDEST_LABELS, clientWidth / 4));
  plot.width = Math.max(1, clientWidth - plot.left);
}

export const shownFrom = () => state.shown?.[0] ?? firstTime;
export const shownTo = () => state.shown?.[1] ?? lastTime;
export const shownLength = () => shownTo() - shownFrom();

/** @type {(time: number) => number} */
export const xOf = (time) => plot.left + ((time - shownFrom()) * plot.width) / shownLength();

/** @type {(time: number) => number} */
export const visibleX = (time) => clamp(xOf(time), plot.left, plot.left + plot.width);

/** @type {(x: number) => number} */
export const timeAt = (x) => shownFrom() + ((x - plot.left) * shownLength()) / plot.width;

/** @type {(length: number) => number} */
export const possibleLength = (length) => Math.round(clamp(length, NARROWEST_NS, lastTime - firstTime));

/** A value for `state.shown` that stays inside the run.
 * @type {(from: number, length: number) => Stretch | null} */
export function stretchToShow(from, length) {
  const possible = possibleLength(length);
  const start = Math.round(clamp(from, firstTime, lastTime - possible));
  return possible === lastTime - firstTime ? null : [start, start + possible];
}

/** The same, with some room on both sides.
 * @type {(from: number, to: number) => Stretch | null} */
export function stretchAround(from, to) {
  const length = from === to ? (lastTime - firstTime) / PART_AROUND_AN_INSTANT : (to - from) * 1.5;
  return stretchToShow((from + to - length) / 2, length);
}
