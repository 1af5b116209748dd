// Adds up the selected time by stack and by function. For the whole run, the functions' rows are those of `wall_sum`.
import { chargedStackOf, functionAt, places, run, stacks } from "./model.js";
import { forEachSample, overlap, tracksIn } from "./selection.js";
import { derived, state } from "./state.js";

/**
 * @typedef {import("./model.js").Times} Times
 * @typedef {import("./model.js").FunctionRow} FunctionRow
 * @typedef {import("./state.js").Selected} Selected
 */

/** The kinds of time that each metric counts.
 * @type {Record<import("./state.js").Metric, (keyof Times)[]>} */
export const METRIC_PARTS = {
  busy: ["cpu", "wait"],
  wall: ["cpu", "wait", "idle"],
  cpu: ["cpu"],
  wait: ["wait"],
};

/** @type {() => Times} */
export const noTime = () => ({ cpu: 0, wait: 0, idle: 0 });

/** @type {(sum: Times, added: Times) => void} */
export function addTimes(sum, added) {
  sum.cpu += added.cpu;
  sum.wait += added.wait;
  sum.idle += added.idle;
}

/** @type {(sums: Map<number, Times>, key: number, added: Times) => void} */
export function addTo(sums, key, added) {
  const sum = sums.get(key);
  if (sum) addTimes(sum, added);
  else sums.set(key, { ...added });
}

/** @type {(times: Times) => number} */
export const busyOf = (times) => times.cpu + times.wait;

/** @type {(times: Times) => number} */
export const wallOf = (times) => busyOf(times) + times.idle;

/** @type {() => string} */
export const metricName = () => `${state.metric === "cpu" ? "CPU" : state.metric} time`;

/** What the chosen metric counts.
 * @type {(times: Times) => [keyof Times, number][]} */
export const sharesOf = (times) => METRIC_PARTS[state.metric].map((part) => [part, times[part]]);

/** The time by the chosen metric.
 * @type {(times: Times) => number} */
export const weigh = (times) => METRIC_PARTS[state.metric].reduce((sum, part) => sum + times[part], 0);

/** @type {(selection: Selected | null) => Map<number, Times>} */
export function timesByStack(selection) {
  const sums = new Map();
  forEachSample(selection, (stack, times) => addTo(sums, stack, times));
  return sums;
}

export const selectedStacks = derived(["selection"], () => timesByStack(state.selection));

/** A thread's account is of its whole life, so in a part of that all that is in no sample is unexplained.
 * @type {(selection: Selected) => boolean} */
const hasAccounts = (selection) => !selection.stretch && !run.hasTotals;

/** What a made-up function stands for. Null for any other.
 * @type {(fn: number) => string | null} */
export function meaningOf(fn) {
  if (fn < 0 || fn !== run.unexplained || !state.selection || hasAccounts(state.selection))
    return run.functions[fn]?.meaning ?? null;
  return `in no sample of the selection: ${run.hasTotals ? "dropped by --max-size, " : ""}queued, in the kernel or in jtrace`;
}

/** The selected time that is in no function, by the made-up one that stands for it. */
export const selectedParts = derived(["selection"], () => {
  /** @type {Map<number, Times>} */
  const parts = new Map();
  const { selection } = state;
  const tracks = tracksIn(selection).map((track) => run.tracks[track]);
  if (!selection) {
    for (const [fn, { kind, row }] of run.functions.entries())
      if (kind === "part" && row) parts.set(fn, row.all);
  } else if (hasAccounts(selection)) {
    for (const { fn, times } of tracks.flatMap((track) => track.parts)) addTo(parts, fn, times);
  } else if (run.unexplained >= 0) {
    let ns = 0;
    for (const [start, end] of tracks.flatMap((track) => track.lives))
      ns += overlap(start, end, selection.stretch);
    for (const times of selectedStacks().values()) ns -= wallOf(times);
    parts.set(run.unexplained, { ...noTime(), wait: Math.max(0, ns) });
  }
  return parts;
});

/** The line with the most busy time. Of equal ones it is the first.
 * @type {(lines: Map<number, number>) => string} */
function topLine(lines) {
  const [[place]] = [...lines].sort((a, b) => b[1] - a[1] || a[0] - b[0]);
  const file = run.texts[places.file[place]];
  return places.line[place] === 0 ? file : `${file}:${places.line[place]}`;
}

/** Recursion counts once, at its innermost line. */
const rowsFromSamples = derived(["selection"], () => {
  /** @type {Map<number, {all: Times, own: Times, lines: Map<number, number>, lastStack: number}>} */
  const sums = new Map();
  for (const [stack, times] of selectedStacks()) {
    const charged = chargedStackOf(stack);
    for (let at = stack; at !== 0; at = stacks.parent[at]) {
      const sum = sums.get(functionAt(at)) ?? {
        all: noTime(),
        own: noTime(),
        lines: new Map(),
        lastStack: 0,
      };
      sums.set(functionAt(at), sum);
      if (at === charged) addTimes(sum.own, times);
      if (sum.lastStack === stack) continue;
      sum.lastStack = stack;
      addTimes(sum.all, times);
      sum.lines.set(stacks.place[at], (sum.lines.get(stacks.place[at]) ?? 0) + busyOf(times));
    }
  }
  /** @type {Map<number, FunctionRow>} */
  const rows = new Map();
  for (const [fn, { all, own, lines }] of sums) rows.set(fn, { all, own, source: topLine(lines) });
  return rows;
});

/** By function, in the order of `wall_sum`. */
export const functionRows = derived(["selection"], () => {
  /** @type {[number, FunctionRow | null][]} */
  const all = state.selection
    ? [...rowsFromSamples()].sort(
        ([, a], [, b]) => busyOf(b.all) - busyOf(a.all) || wallOf(b.all) - wallOf(a.all),
      )
    : run.functions.map(({ row }, fn) => [fn, row]);
  /** @type {Map<number, FunctionRow>} */
  const rows = new Map();
  for (const [fn, row] of all) if (row && run.functions[fn].kind === "code") rows.set(fn, row);
  for (const [fn, times] of selectedParts()) rows.set(fn, { all: times, own: times, source: "" });
  return rows;
});

/** Also for the frames that `wall_sum` does not list.
 * @type {(fn: number) => FunctionRow} */
export const rowOf = (fn) =>
  functionRows().get(fn) ?? rowsFromSamples().get(fn) ?? { all: noTime(), own: noTime(), source: "" };

/** The functions with most busy time of their own, the largest first.
 * @type {(byStack: Map<number, Times>, parts?: Map<number, Times>) => [fn: number, ns: number][]} */
export function busiest(byStack, parts) {
  const own = new Map(parts);
  for (const [stack, times] of byStack) addTo(own, functionAt(chargedStackOf(stack)), times);
  /** @type {[number, number][]} */
  const ranked = [...own].map(([fn, times]) => [fn, busyOf(times)]);
  return ranked.filter(([, ns]) => ns > 0).sort((a, b) => b[1] - a[1]);
}
