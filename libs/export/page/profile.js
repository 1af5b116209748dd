// Adds up the selected samples: by call path, by function, and by caller and callee.
import { duration, element, meter, percent } from "./dom.js";
import { nodes, run, samples } from "./model.js";
import { matches, selectedShare, state, watch } from "./state.js";

/**
 * @typedef {{cpu: number, wait: number, idle: number}} Times
 * @typedef {object} Frame
 * @property {number} fn A function, or -1 at the root.
 * @property {Times} all
 * @property {Times} own
 * @property {() => Frame[]} children The largest first.
 */

/** @type {() => Times} */
const noTime = () => ({ cpu: 0, wait: 0, idle: 0 });

/** @type {(sum: Times, added: Times) => void} */
function addTimes(sum, added) {
  sum.cpu += added.cpu;
  sum.wait += added.wait;
  sum.idle += added.idle;
}

/** @type {(times: Times) => number} */
export const wallOf = (times) => times.cpu + times.wait + times.idle;

/** @type {Record<import("./state.js").Metric, (keyof Times)[]>} */
const PARTS = { busy: ["cpu", "wait"], wall: ["cpu", "wait", "idle"], cpu: ["cpu"], wait: ["wait"] };

/** What the chosen metric counts.
 * @type {(times: Times) => [keyof Times, number][]} */
export const partsOf = (times) => PARTS[state.metric].map((part) => [part, times[part]]);

/** @type {(times: Times) => number} */
export const weigh = (times) => PARTS[state.metric].reduce((sum, part) => sum + times[part], 0);

/** @type {number[][]} */
const childNodes = nodes.parent.map(() => []);
/** Recursion counts once: only at the outermost node of a function, or of a call from one to another. */
const isOutermost = new Uint8Array(nodes.parent.length).fill(1);
const isOutermostCall = isOutermost.slice();
for (let node = 1; node < nodes.parent.length; node++) {
  const parent = nodes.parent[node];
  childNodes[parent].push(node);
  for (let above = parent; above !== 0 && isOutermostCall[node]; above = nodes.parent[above]) {
    if (nodes.function[above] !== nodes.function[node]) continue;
    isOutermost[node] = 0;
    const caller = nodes.parent[above];
    if (caller !== 0 && nodes.function[caller] === nodes.function[parent]) isOutermostCall[node] = 0;
  }
}

/** By node. @type {{all: Times[], own: Times[]}} */
export const sums = { all: [], own: [] };

watch(["selection"], () => {
  sums.own = nodes.parent.map(noTime);
  samples.node.forEach((node, index) => {
    const share = selectedShare(samples.thread[index], samples.start[index], samples.length[index]);
    sums.own[node].cpu += share * samples.cpu[index];
    sums.own[node].wait += share * samples.wait[index];
    sums.own[node].idle += share * samples.idle[index];
  });
  sums.all = sums.own.map((times) => ({ ...times }));
  for (let node = sums.all.length - 1; node > 0; node--)
    addTimes(sums.all[nodes.parent[node]], sums.all[node]);
});

/** @type {(make: () => Frame[]) => () => Frame[]} */
function onDemand(make) {
  /** @type {Frame[] | undefined} */
  let frames;
  return () => {
    frames ??= make()
      .filter((frame) => weigh(frame.all) > 0)
      .sort((a, b) => weigh(b.all) - weigh(a.all));
    return frames;
  };
}

/** @type {(node: number) => Frame} */
function calleeFrame(node) {
  const children = onDemand(() => childNodes[node].map(calleeFrame));
  return { fn: node === 0 ? -1 : nodes.function[node], all: sums.all[node], own: sums.own[node], children };
}

/** Each walk is a stack's innermost node, and the node of it that comes next on the way out.
 * @type {(fn: number, walks: [leaf: number, next: number][]) => Frame} */
function callerFrame(fn, walks) {
  const [all, own] = [noTime(), noTime()];
  for (const [leaf, next] of walks) {
    addTimes(all, sums.own[leaf]);
    if (next === nodes.parent[leaf]) addTimes(own, sums.own[leaf]);
  }
  const children = onDemand(() => {
    /** @type {Map<number, [number, number][]>} */
    const callers = new Map();
    for (const [leaf, next] of walks.filter(([, next]) => next !== 0)) {
      const group = callers.get(nodes.function[next]) ?? [];
      group.push([leaf, nodes.parent[next]]);
      callers.set(nodes.function[next], group);
    }
    return [...callers].map(([caller, group]) => callerFrame(caller, group));
  });
  return { fn, all, own, children };
}

/** @type {() => Frame} */
export function rootFrame() {
  if (!state.inverted) return calleeFrame(0);
  const leaves = [...sums.own.keys()].filter((node) => wallOf(sums.own[node]) > 0);
  return callerFrame(
    -1,
    leaves.map((leaf) => [leaf, leaf]),
  );
}

/** `charged` is a function's own time with that of its library calls, as in the reports.
 * @type {() => {all: Times, own: Times, charged: Times}[]} */
export function byFunction() {
  const functions = run.functions.map(() => ({ all: noTime(), own: noTime(), charged: noTime() }));
  for (let node = 1; node < nodes.parent.length; node++) {
    addTimes(functions[nodes.function[node]].own, sums.own[node]);
    const payer = run.functions[nodes.function[node]].isCall ? nodes.parent[node] : node;
    addTimes(functions[nodes.function[payer]].charged, sums.own[node]);
    if (isOutermost[node]) addTimes(functions[nodes.function[node]].all, sums.all[node]);
  }
  return functions;
}

/** @type {(fn: number) => Record<"callers" | "callees", Map<number, Times>>} */
export function neighboursOf(fn) {
  const [callers, callees] = [new Map(), new Map()];
  /** @type {(sums: Map<number, Times>, other: number, times: Times) => void} */
  const count = (sums, other, times) => {
    const sum = sums.get(other) ?? noTime();
    addTimes(sum, times);
    sums.set(other, sum);
  };
  nodes.parent.forEach((parent, node) => {
    if (parent === 0 || !isOutermostCall[node]) return;
    if (nodes.function[node] === fn) count(callers, nodes.function[parent], sums.all[node]);
    if (nodes.function[parent] === fn) count(callees, nodes.function[node], sums.all[node]);
  });
  return { callers, callees };
}

/** The time of the stacks that pass through a function that was searched for.
 * @type {() => number} */
export function matchedTime() {
  const isMatch = run.functions.map((place) => matches(place.name));
  const isCovered = new Uint8Array(nodes.parent.length);
  let matched = 0;
  for (let node = 1; node < nodes.parent.length; node++) {
    isCovered[node] = isCovered[nodes.parent[node]] || Number(isMatch[nodes.function[node]]);
    if (isCovered[node]) matched += weigh(sums.own[node]);
  }
  return matched;
}

/** @type {(fn: number) => string} */
export const nameOf = (fn) => run.functions[fn]?.name ?? "all";

/** @type {(times: Times, whole: number) => HTMLElement} */
export const timeMeter = (times, whole) => meter(partsOf(times), whole);

/** @type {(fn: number, all: Times, own: Times) => HTMLElement[]} */
export function describeFunction(fn, all, own) {
  const place = run.functions[fn];
  const parts = PARTS.wall
    .filter((part) => all[part] >= 1)
    .map((part) => `${part === "cpu" ? "CPU" : part} ${duration(all[part])}`);
  const share = percent(weigh(all), weigh(sums.all[0]));
  return [
    element("div", "title", nameOf(fn)),
    element("div", "muted", [place?.source, place?.module].filter(Boolean).join(" · ")),
    element("div", "", `${duration(weigh(all))} (${share}), of which ${duration(weigh(own))} in itself`),
    element("div", "muted", parts.join(" · ")),
  ];
}

/** @type {() => HTMLElement} */
export function noSamples() {
  if (samples.node.length === 0)
    return element("p", "empty", "No stacks were sampled: the run was too short, or used --sample off.");
  return element(
    "p",
    "empty",
    `No time of this kind was sampled${state.selection ? " in the selection" : ""}.`,
  );
}
