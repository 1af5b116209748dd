// What the reader has chosen. Each view draws itself again when a part that it watches changes.

/**
 * @typedef {"busy" | "wall" | "cpu" | "wait"} Metric
 * @typedef {{track: number | null, from: number, to: number, label: string}} Selected
 * @typedef {object} State
 * @property {Metric} metric
 * @property {boolean} inverted
 * @property {string} search In lower case.
 * @property {Selected | null} selection A stretch of time, on one track or on all.
 * @property {number} chosen A function, or -1.
 * @property {boolean} dark
 */

/** @type {State} */
export const state = {
  metric: "busy",
  inverted: false,
  search: "",
  selection: null,
  chosen: -1,
  dark: false,
};

/** @type {[(keyof State)[], () => void][]} */
const watchers = [];

/** Also draws at once.
 * @type {(parts: (keyof State)[], draw: () => void) => void} */
export function watch(parts, draw) {
  watchers.push([parts, draw]);
  draw();
}

/** @type {(change: Partial<State>) => void} */
export function update(change) {
  Object.assign(state, change);
  for (const [parts, draw] of watchers) if (parts.some((part) => part in change)) draw();
}

/** @type {(name: string) => boolean} */
export const matches = (name) => state.search !== "" && name.toLowerCase().includes(state.search);

/** The share of a span or a sample that is inside the selection.
 * @type {(track: number, start: number, length: number) => number} */
export function selectedShare(track, start, length) {
  if (!state.selection) return 1;
  const { track: only, from, to } = state.selection;
  if (only !== null && only !== track) return 0;
  if (length === 0) return Number(from <= start && start <= to);
  return Math.max(0, Math.min(to, start + length) - Math.max(from, start)) / length;
}
