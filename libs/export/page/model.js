// The run, as src/html wrote it. Times are nanoseconds, and -1 is an index to nothing.
import { byId } from "./dom.js";

/**
 * @typedef {{cpu: number, wait: number, idle: number}} Times
 * @typedef {{source: string, all: Times, own: Times}} FunctionRow As in `wall_sum`.
 *
 * @typedef {object} NamedFunction
 * @property {string} name
 * @property {string} module
 * @property {"code" | "call" | "cut" | "part"} kind The program's code, a traced call, the unknown callers of a cut
 *   stack, or time that is in no function.
 * @property {string | null} meaning For the last of those.
 * @property {FunctionRow | null} row For the whole run.
 *
 * @typedef {object} Finding
 * @property {string} kind
 * @property {string} name
 * @property {number} fn
 * @property {number} ns
 * @property {string[]} lines
 * @property {string} advice
 * @property {{time: string, percent: number} | null} saving
 * @property {boolean} savesNothing
 *
 * @typedef {{number: number, totalNs: number, selfNs: number, percent: number, text: string | null}} SourceLine
 * @typedef {{fn: number, file: string, warning: string | null, lines: SourceLine[]}} Listing
 *
 * @typedef {{file: number, rank: number | null, host: string, pid: number, program: string, commands: string[]}} Process
 * @typedef {object} Track
 * @property {string} name
 * @property {number} process
 * @property {number | null} tid Null for a GPU stream.
 * @property {[start: number, end: number][]} lives One for each program that the thread ran.
 * @property {{fn: number, times: Times}[]} parts Its time that is in no function.
 *
 * @typedef {object} Chart A loop.
 * @property {string} name
 * @property {string} thread
 * @property {number | null} rank
 * @property {number} count
 * @property {number} charted How many of its rounds were long enough to be timed singly.
 * @property {number} stride Each bar is the longest of so many rounds.
 * @property {number} usualNs
 * @property {number} deadlineNs
 * @property {number} late
 * @property {string} summary
 * @property {{name: string, fn: number, text: string, rounds: number}[]} causes
 * @property {Record<"track" | "start" | "end" | "length" | "cause", string>} rounds
 *
 * @typedef {object} MemoryChart One process.
 * @property {number} pid
 * @property {number | null} rank
 * @property {string} command
 * @property {number} start
 * @property {number} end
 * @property {number | null} peakBytes
 * @property {boolean} grows
 * @property {boolean} isKilled
 * @property {{kind: string, fn: number, points: Record<"time" | "bytes", string>}[]} lines
 *
 * @typedef {object} Memory
 * @property {MemoryChart[]} charts
 * @property {number} count Of processes, also those with no chart.
 * @property {boolean} isTraced
 * @property {boolean} hasFolded
 * @property {Record<"parent" | "fn", string>} nodes
 * @property {Record<"node" | "kind" | "live" | "peak" | "allocated", string>} sums
 *
 * @typedef {string | number | null} Cell
 * @typedef {{key: string, title: string}} Column One with no title is hidden.
 * @typedef {{name: string, title: string, columns: Column[], rows: Cell[][], notes: string[]}} Table
 *
 * @typedef {object} Run
 * @property {string} command
 * @property {string[]} hosts
 * @property {string} processor
 * @property {number} startedMs
 * @property {string[]} statuses
 * @property {{name: string, offset: number}[]} files Each with its start on the ruler.
 * @property {[option: string, value: string][]} filters Those of the export.
 * @property {boolean} showsAllFrames
 * @property {boolean} hasTotals Its older events were dropped by `--max-size`.
 * @property {number} durationNs
 * @property {number} recordedNs
 * @property {number} cpuNs
 * @property {number | null} peakResidentBytes
 * @property {string[]} verdict
 * @property {string} version
 * @property {Finding[]} findings
 * @property {string} savingsMeaning
 * @property {string | null} findingsPreamble
 * @property {Listing[]} listings
 * @property {Table[]} tables
 * @property {{charts: Chart[], count: number}} loops
 * @property {Memory} memory
 * @property {string[]} timelineLimits
 * @property {boolean} isThinned
 * @property {number} sampleGrainNs
 * @property {NamedFunction[]} functions
 * @property {number} unexplained A function, unless the page does not tell the time that is in none.
 * @property {string[]} texts
 * @property {string[]} spanKinds
 * @property {Process[]} processes
 * @property {Track[]} tracks
 * @property {Record<"fn" | "file" | "line" | "isLibrary", string>} places
 * @property {Record<"parent" | "place", string>} stacks
 * @property {Record<"track" | "start" | "length" | "stack" | "seenWithin" | "cpu" | "wait" | "idle", string>} samples
 * @property {Record<"track" | "start" | "length" | "kind" | "name" | "detail" | "domain" | "stack" | "uncounted"
 *   | "isUnfinished", string>} spans
 * @property {Record<"span" | "track" | "fn" | "place" | "time" | "reason", string>} wakes
 * @property {Record<"span" | "track" | "fn" | "place" | "start" | "end", string>} holds
 * @property {Record<"span" | "track" | "time", string>} launches
 * @property {{note: string | null, legs: Record<"track" | "start" | "end", string>}} path
 */

/** @returns {Promise<Run>} */
function unpack() {
  const text = atob(byId("data").textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** A table is stored as one array for each column. So `spans.length` is the spans' lengths, and not their number.
 * @type {<Name extends string>(packed: Record<Name, string>) => Record<Name, number[]>} */
export function columns(packed) {
  const parsed = Object.entries(packed).map(([name, numbers]) => [name, JSON.parse(`[${numbers}]`)]);
  return Object.fromEntries(parsed);
}

export const run = await unpack();
/** Lines of functions. */
export const places = columns(run.places);
/** Each is a place below its parent, which comes before it. Stack 0 is the root. */
export const stacks = columns(run.stacks);
/** By track and start, as are the spans. */
export const samples = columns(run.samples);
export const spans = columns(run.spans);

/** @type {(span: number) => number} */
export const endOf = (span) => spans.start[span] + spans.length[span];

/** It makes up for earlier time, so its place on the timeline means nothing.
 * @type {(sample: number) => boolean} */
export const isBorrowed = (sample) => samples.seenWithin[sample] > 0;

/** @type {(stack: number) => number} */
export const functionAt = (stack) => places.fn[stacks.place[stack]];

/** @type {(fn: number) => string} */
export const nameOf = (fn) => run.functions[fn]?.name ?? "all";

/** Innermost first.
 * @type {(stack: number) => number[]} */
export function functionsOf(stack) {
  const functions = [];
  for (let at = stack; at !== 0; at = stacks.parent[at]) functions.push(functionAt(at));
  return functions;
}

/** A stack without the library calls at its end, whose time reports charge to their caller.
 * @type {(stack: number) => number} */
export function chargedStackOf(stack) {
  let at = stack;
  while (at !== 0 && places.isLibrary[stacks.place[at]]) at = stacks.parent[at];
  return at;
}

/** The first index below `count` that is not too early, where all that are too early come first.
 * @type {(count: number, isTooEarly: (index: number) => boolean) => number} */
export function firstIndex(count, isTooEarly) {
  let low = 0;
  let high = count;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isTooEarly(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Where a sorted column has a value.
 * @type {(column: number[], value: number) => {first: number, end: number}} */
export const rangeOf = (column, value) => ({
  first: firstIndex(column.length, (index) => column[index] < value),
  end: firstIndex(column.length, (index) => column[index] <= value),
});
