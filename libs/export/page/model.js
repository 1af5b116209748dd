// The run, as src/html wrote it. Times are nanoseconds.
import { byId } from "./dom.js";

/**
 * @typedef {{name: string, module: string, source: string, isCall: boolean, isCut: boolean}} Place
 * @typedef {{kind: string, name: string, ns: number, lines: string[]}} Finding
 * @typedef {{name: string, tid: number | null, process: string, order: number[], start: number, end: number}} Track
 * @typedef {string | number | null} Cell
 * @typedef {{key: string, title: string}} Column
 * @typedef {{name: string, title: string, columns: Column[], rows: Cell[][], notes: string[]}} Table
 *
 * @typedef {object} Run
 * @property {string} command
 * @property {string[]} hosts
 * @property {string} processor
 * @property {number} startedMs
 * @property {string[]} statuses
 * @property {number} runs
 * @property {number} durationNs
 * @property {number} cpuNs
 * @property {string[]} verdict
 * @property {string} version
 * @property {Finding[]} findings
 * @property {Table[]} tables
 * @property {string | null} thinning
 * @property {number} sampleGrainNs
 * @property {Place[]} functions
 * @property {string[]} texts
 * @property {Track[]} tracks
 * @property {Record<"parent" | "function", string>} nodes
 * @property {Record<"thread" | "start" | "length" | "node" | "cpu" | "wait" | "idle", string>} samples
 * @property {Record<"track" | "start" | "length" | "kind" | "name" | "detail" | "node", string>} spans
 */

/** @returns {Promise<Run>} */
function unpack() {
  const text = atob(byId("data").textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** @type {<Name extends string>(packed: Record<Name, string>) => Record<Name, number[]>} */
function columns(packed) {
  const parsed = Object.entries(packed).map(([name, numbers]) => [name, JSON.parse(`[${numbers}]`)]);
  return Object.fromEntries(parsed);
}

export const run = await unpack();
/** A node is a call path. It comes after its parent, and node 0 is the root. */
export const nodes = columns(run.nodes);
/** By thread and start, as are the spans. */
export const samples = columns(run.samples);
export const spans = columns(run.spans);

/** Innermost first.
 * @type {(node: number) => Place[]} */
export function stackOf(node) {
  const stack = [];
  for (let at = node; at !== 0; at = nodes.parent[at]) stack.push(run.functions[nodes.function[at]]);
  return stack;
}
