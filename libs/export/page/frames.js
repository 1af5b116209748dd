// The selected time as a tree of call paths: from the top as in `call_tree`, or inverted as in `callers`.
import { chargedStackOf, functionAt, run, stacks } from "./model.js";
import { derived, matches, state } from "./state.js";
import { addTimes, addTo, noTime, selectedParts, selectedStacks, weigh } from "./sums.js";

/**
 * @typedef {import("./model.js").Times} Times
 * @typedef {object} Frame
 * @property {number} fn A function, or -1 at the root.
 * @property {number} size Its time by the chosen metric.
 * @property {Times} all
 * @property {Times} own As in `wall_sum`: with its traced calls and Python libraries, which have none of their own.
 * @property {() => Frame[]} children The largest first, and time in no function last.
 *
 * @typedef {{next: number, times: Times}} Walk A stack's time, and the node that comes next on the way out of it.
 */

/** A node is a stack without its lines. It comes after its parent, and node 0 is the root. */
const nodes = { parent: [0], fn: [-1], children: /** @type {number[][]} */ ([[]]) };
const nodeOfStack = new Int32Array(stacks.parent.length);
{
  /** @type {Map<number, number>} */
  const known = new Map();
  for (let stack = 1; stack < stacks.parent.length; stack++) {
    const parent = nodeOfStack[stacks.parent[stack]];
    const key = parent * run.functions.length + functionAt(stack);
    const node = known.get(key) ?? nodes.parent.length;
    nodeOfStack[stack] = node;
    if (node < nodes.parent.length) continue;
    known.set(key, node);
    nodes.parent.push(parent);
    nodes.fn.push(functionAt(stack));
    nodes.children.push([]);
    nodes.children[parent].push(node);
  }
}

/** @type {(fn: number, kind: import("./model.js").NamedFunction["kind"]) => boolean} */
export const isKind = (fn, kind) => run.functions[fn]?.kind === kind;

/** By node. Those with no selected time are left out. */
const nodeTimes = derived(["selection"], () => {
  /** @type {Map<number, Times>} */
  const all = new Map();
  /** @type {Map<number, Times>} */
  const own = new Map();
  for (const [stack, times] of selectedStacks()) {
    const node = nodeOfStack[stack];
    addTo(all, node, times);
    addTo(own, nodeOfStack[chargedStackOf(stack)], times);
  }
  for (let node = nodes.parent.length - 1; node > 0; node--) {
    const times = all.get(node);
    if (times) addTo(all, nodes.parent[node], times);
  }
  return { all, own };
});

/** @type {(fn: number, all: Times, own: Times, makeChildren: () => Frame[]) => Frame} */
function makeFrame(fn, all, own, makeChildren) {
  /** @type {Frame[] | undefined} */
  let frames;
  const children = () => {
    frames ??= makeChildren()
      .filter((frame) => frame.size > 0)
      .sort((a, b) => Number(isKind(a.fn, "part")) - Number(isKind(b.fn, "part")) || b.size - a.size);
    return frames;
  };
  return { fn, size: weigh(all), all, own, children };
}

/** @type {(parent: number) => Frame[]} */
function calleeFrames(parent) {
  const { all, own } = nodeTimes();
  return nodes.children[parent].map((node) =>
    makeFrame(nodes.fn[node], all.get(node) ?? noTime(), own.get(node) ?? noTime(), () => calleeFrames(node)),
  );
}

/** @type {(walks: Walk[], isFirstLevel: boolean) => Frame[]} */
function callerFrames(walks, isFirstLevel) {
  /** @type {Map<number, {all: Times, onward: Walk[]}>} */
  const callers = new Map();
  for (const { next, times } of walks) {
    if (next === 0 || isKind(nodes.fn[next], "cut")) continue;
    const caller = callers.get(nodes.fn[next]) ?? { all: noTime(), onward: [] };
    callers.set(nodes.fn[next], caller);
    addTimes(caller.all, times);
    caller.onward.push({ next: nodes.parent[next], times });
  }
  return [...callers].map(([fn, { all, onward }]) =>
    makeFrame(fn, all, isFirstLevel ? all : noTime(), () => callerFrames(onward, false)),
  );
}

/** @type {() => Walk[]} */
const firstWalks = () =>
  [...selectedStacks()].map(([stack, times]) => ({ next: nodeOfStack[chargedStackOf(stack)], times }));

export const rootFrame = derived(["selection", "metric", "inverted"], () => {
  const all = { ...(nodeTimes().all.get(0) ?? noTime()) };
  for (const times of selectedParts().values()) addTimes(all, times);
  return makeFrame(-1, all, noTime(), () => [
    ...(state.inverted ? callerFrames(firstWalks(), true) : calleeFrames(0)),
    ...[...selectedParts()].map(([fn, times]) => makeFrame(fn, times, times, () => [])),
  ]);
});

/** The functions from a node out to the root.
 * @type {(node: number) => number[]} */
function outwardFrom(node) {
  const functions = [];
  for (let at = node; at !== 0; at = nodes.parent[at]) functions.push(nodes.fn[at]);
  return functions;
}

/** Paths of functions from the root to the frames of those that are wanted, with much time first.
 * @type {(isWanted: (fn: number) => boolean, most: number) => number[][]} */
export function pathsTo(isWanted, most) {
  const starts = state.inverted
    ? firstWalks()
    : [...nodeTimes().all]
        .filter(([node]) => node !== 0 && isWanted(nodes.fn[node]))
        .map(([next, times]) => ({ next, times }));
  // Inverted, a function's own frame comes before those in which it is a caller.
  /** @type {(walk: Walk) => number} */
  const rank = ({ next }) => Number(isWanted(nodes.fn[next]));
  starts.sort((a, b) => rank(b) - rank(a) || weigh(b.times) - weigh(a.times));
  /** @type {Map<string, number[]>} */
  const paths = new Map();
  for (const { next, times } of starts) {
    if (paths.size === most) break;
    const outward = outwardFrom(next);
    const path = state.inverted ? outward.slice(0, outward.findIndex(isWanted) + 1) : outward.reverse();
    if (path.length > 0 && weigh(times) > 0) paths.set(`${path}`, path);
  }
  const parts = [...selectedParts()].filter(([fn, times]) => isWanted(fn) && weigh(times) > 0);
  return [...paths.values(), ...parts.map(([fn]) => [fn])];
}

/** A call from one function to another counts once in a recursion.
 * @type {(node: number) => boolean} */
function isOutermostCall(node) {
  const caller = nodes.fn[nodes.parent[node]];
  for (let above = nodes.parent[node]; above !== 0; above = nodes.parent[above]) {
    if (nodes.fn[above] === nodes.fn[node] && nodes.fn[nodes.parent[above]] === caller) return false;
  }
  return true;
}

/** @type {(fn: number) => Record<"callers" | "callees", Map<number, Times>>} */
export function neighboursOf(fn) {
  const callers = new Map();
  const callees = new Map();
  for (const [node, times] of nodeTimes().all) {
    const caller = nodes.fn[nodes.parent[node]];
    if (caller < 0 || (nodes.fn[node] !== fn && caller !== fn) || !isOutermostCall(node)) continue;
    if (nodes.fn[node] === fn) addTo(callers, caller, times);
    if (caller === fn) addTo(callees, nodes.fn[node], times);
  }
  return { callers, callees };
}

/** By function. */
export const matchingFunctions = derived(["search"], () => run.functions.map(({ name }) => matches(name)));

/** The time of the stacks that pass through a function that was searched for.
 * @type {() => number} */
export function matchedTime() {
  const isMatch = matchingFunctions();
  const isCovered = new Uint8Array(nodes.parent.length);
  for (let node = 1; node < nodes.parent.length; node++) {
    isCovered[node] = isCovered[nodes.parent[node]] || Number(isMatch[nodes.fn[node]]);
  }
  let matched = 0;
  for (const [stack, times] of selectedStacks()) if (isCovered[nodeOfStack[stack]]) matched += weigh(times);
  for (const [fn, times] of selectedParts()) if (isMatch[fn]) matched += weigh(times);
  return matched;
}
