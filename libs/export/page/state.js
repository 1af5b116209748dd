// What the reader has chosen. Each view draws itself again when a part that it watches changes.

/**
 * @typedef {"busy" | "wall" | "cpu" | "wait"} Metric
 * @typedef {"live" | "peak" | "allocated"} BytesMetric
 * @typedef {[from: number, to: number]} Stretch
 * @typedef {{tracks: number[] | null, stretch: Stretch | null}} Selected Null stands for all.
 *
 * @typedef {object} State
 * @property {string} view The section that the reader went to last.
 * @property {Metric} metric
 * @property {boolean} inverted
 * @property {string} search
 * @property {Selected | null} selection
 * @property {number} chosen A function, or -1.
 * @property {number[]} zoom The flame graph's; see flame.js.
 * @property {Stretch | null} shown What the timeline shows, unless that is all.
 * @property {number} span The timeline's cursor is on this span, or else on this `row`. Either may be -1.
 * @property {number} row
 * @property {boolean} hidesPath
 * @property {number} loop With `round`, the bar that was picked in a chart, or -1.
 * @property {number} round
 * @property {BytesMetric} bytes
 * @property {number[]} bytesZoom
 * @property {number} memoryChart A process, or -1 for the largest.
 * @property {string} table
 * @property {boolean} dark
 *
 * @typedef {{view: string, show: () => void}} Match One place that a search leads to.
 */

/** @type {Readonly<State>} */
export const INITIAL = {
  view: "",
  metric: "busy",
  inverted: false,
  search: "",
  selection: null,
  chosen: -1,
  zoom: [],
  shown: null,
  span: -1,
  row: -1,
  hidesPath: false,
  loop: -1,
  round: -1,
  bytes: "live",
  bytesZoom: [],
  memoryChart: -1,
  table: "wall_sum",
  dark: false,
};

/** @type {State} */
export const state = { ...INITIAL };

/** @type {{parts: (keyof State)[], onChange: () => void}[]} */
const watchers = [];

/** Also draws at once.
 * @type {(parts: (keyof State)[], draw: () => void) => void} */
export function watch(parts, draw) {
  watchers.push({ parts, onChange: draw });
  draw();
}

/** @type {(change: Partial<State>) => void} */
export function update(change) {
  const parts = /** @type {(keyof State)[]} */ (Object.keys(change));
  const changed = parts.filter((part) => JSON.stringify(change[part]) !== JSON.stringify(state[part]));
  Object.assign(state, change);
  for (const watcher of watchers)
    if (watcher.parts.some((part) => changed.includes(part))) watcher.onChange();
}

/** Makes a value when it is first needed, and again after one of these parts has changed.
 * @type {<Value>(parts: (keyof State)[], make: () => Value) => () => Value} */
export function derived(parts, make) {
  /** @type {ReturnType<typeof make> | undefined} */
  let value;
  // It is forgotten before the views draw, since they may need it.
  watchers.unshift({ parts, onChange: () => (value = undefined) });
  return () => {
    value ??= make();
    return value;
  };
}

const searched = derived(["search"], () => state.search.toLowerCase());

/** @type {(text: string) => boolean} */
export const matches = (text) => state.search !== "" && text.toLowerCase().includes(searched());
