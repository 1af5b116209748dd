// The section on memory, and its flame graph by bytes. It is always of the whole run.
import { navigate } from "./address.js";
import { showChoices } from "./choices.js";
import { byId, element, nameElement, withTitle } from "./dom.js";
import { FlameGraph } from "./flame.js";
import { grouped, percent, size } from "./format.js";
import { matchingFunctions } from "./frames.js";
import { showMemoryChart } from "./memory_chart.js";
import { columns, nameOf, run } from "./model.js";
import { derived, state, update, watch } from "./state.js";

/**
 * @typedef {import("./state.js").BytesMetric} BytesMetric
 * @typedef {{fn: number, size: number, own: number, kinds: Map<string, number>, children: () => BytesFrame[]}} BytesFrame
 */

const MOST_MEMORY_MATCHES = 200;

/** @type {import("./choices.js").Choice<"bytes">[]} */
const BYTES_METRICS = [
  { value: "live", name: "At end", title: "What was held as each process began to exit" },
  { value: "peak", name: "At peak", title: "What was held when each process held most" },
  { value: "allocated", name: "Allocated", title: "All that was ever asked for" },
];

const memoryNodes = columns(run.memory.nodes);
const memorySums = columns(run.memory.sums);

/** By node. */
const bytesFrames = derived(["bytes"], () => {
  /** @type {BytesFrame[][]} */
  const children = memoryNodes.fn.map(() => []);
  /** @type {BytesFrame[]} */
  const frames = memoryNodes.fn.map((fn, node) => ({
    fn,
    size: 0,
    own: 0,
    kinds: new Map(),
    children: () => children[node],
  }));
  for (const [index, bytes] of memorySums[state.bytes].entries()) {
    const kind = run.texts[memorySums.kind[index]];
    frames[memorySums.node[index]].own += bytes;
    for (let node = memorySums.node[index]; bytes > 0; node = memoryNodes.parent[node]) {
      frames[node].size += bytes;
      frames[node].kinds.set(kind, (frames[node].kinds.get(kind) ?? 0) + bytes);
      if (node === 0) break;
    }
  }
  for (const [node, frame] of frames.entries())
    if (node !== 0 && frame.size > 0) children[memoryNodes.parent[node]].push(frame);
  for (const below of children) below.sort((a, b) => b.size - a.size);
  return frames;
});

/** @type {(frame: BytesFrame) => HTMLElement[]} */
function describeBytes(frame) {
  const own = withTitle(element("span", "own", `Self ${size(frame.own)}`), `${grouped(frame.own)} B`);
  const kinds = [...frame.kinds].map(([kind, bytes]) => ` · ${kind} ${size(bytes)}`);
  const share = `${size(frame.size)} (${percent(frame.size, bytesFrames()[0].size)}) · `;
  return [nameElement("div", "title", nameOf(frame.fn)), element("div", "", share, own, ...kinds)];
}

/** @type {FlameGraph<BytesFrame>} */
const bytesFlame = new FlameGraph({
  host: byId("memory-flame"),
  details: byId("memory-details"),
  format: size,
  shares: (frame) => [...frame.kinds],
  describe: describeBytes,
  action: () => null,
  onZoom: (bytesZoom, chosen) => navigate({ bytesZoom, chosen, memoryChart: chartWith(chosen) }),
});

/** The chart that is shown if it has a line for a function, or else the first that has.
 * @type {(fn: number) => number} */
function chartWith(fn) {
  const hasLine = run.memory.charts.map((chart) => fn >= 0 && chart.lines.some((line) => line.fn === fn));
  if (hasLine[Math.max(0, state.memoryChart)] || !hasLine.includes(true)) return state.memoryChart;
  return hasLine.indexOf(true);
}

/** The way to the frame in which a function holds most itself, or else with its callees. Empty if it holds nothing.
 * @type {(fn: number, metric: BytesMetric) => number[]} */
function pathToHolder(fn, metric) {
  const own = memoryNodes.fn.map(() => 0);
  for (const [index, bytes] of memorySums[metric].entries()) own[memorySums.node[index]] += bytes;
  const all = [...own];
  for (let node = all.length - 1; node > 0; node--) all[memoryNodes.parent[node]] += all[node];
  const nodes = [...own.keys()].filter((node) => memoryNodes.fn[node] === fn && all[node] > 0);
  const [largest] = nodes.sort((a, b) => own[b] - own[a] || all[b] - all[a]);
  const path = [];
  for (let node = largest ?? 0; node !== 0; node = memoryNodes.parent[node]) path.push(memoryNodes.fn[node]);
  return path.reverse();
}

/** At a function's frame, by the first of the metrics by which it has any bytes.
 * @type {(fn: number, preferred: BytesMetric) => Partial<import("./state.js").State>} */
export function atHolder(fn, preferred) {
  const metrics = [preferred, ...BYTES_METRICS.map(({ value }) => value)];
  const bytes = metrics.find((metric) => pathToHolder(fn, metric).length > 0) ?? preferred;
  return {
    view: "memory",
    bytes,
    bytesZoom: pathToHolder(fn, bytes),
    chosen: fn,
    memoryChart: chartWith(fn),
  };
}

/** @type {() => import("./state.js").Match[]} */
export function memoryMatches() {
  const found = new Set(memoryNodes.fn.filter((fn) => matchingFunctions()[fn]));
  return [...found]
    .slice(0, MOST_MEMORY_MATCHES)
    .map((fn) => ({ view: "memory", show: () => update(atHolder(fn, state.bytes)) }));
}

/** @type {() => void} */
export function showMemory() {
  const { charts, isTraced, hasFolded } = run.memory;
  byId("memory-section").hidden = charts.length === 0 && !isTraced;
  byId("memory-holders").hidden = !isTraced;
  byId("memory-untraced").hidden = isTraced;
  byId("memory-folded").hidden = !hasFolded;
  byId(isTraced ? "memory-flame" : "memory-plot").toggleAttribute("data-focus");
  showMemoryChart();
  if (!isTraced) return;
  showChoices(byId("bytes-metrics"), "bytes", BYTES_METRICS);
  watch(["bytes", "bytesZoom"], () => {
    const [root] = bytesFrames();
    if (root.size === 0) bytesFlame.drawNothing(element("p", "empty", "No bytes of this kind were sampled."));
    else bytesFlame.draw(root, state.bytesZoom);
  });
  watch(["search", "chosen"], () => bytesFlame.mark());
}
