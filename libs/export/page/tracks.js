// Where everything is in the timeline: processes, their tracks, and lanes of spans that do not overlap.
import { run, samples, spans } from "./model.js";

/**
 * @typedef {{track: number, top: number, spans: number[]}} Lane
 * @typedef {object} Row
 * @property {number} track -1 for the heading of a process.
 * @property {string} name
 * @property {number} top
 * @property {number} bottom
 * @property {number[]} samples
 * @property {Lane[]} lanes
 */

export const RULER_HEIGHT = 24;
export const ACTIVITY_HEIGHT = 16;
export const LANE_HEIGHT = 17;
const HEADING_HEIGHT = 22;
const MOST_LANES = 48;

/** By kind of span: its colour, its name in the legend, and its group of lanes.
 * @type {Record<string, [string, string, number]>} */
const KINDS = {
  range: ["range", "range", 0],
  user: ["user", "function", 1],
  idle: ["idle", "idle call", 1],
  mpi: ["mpi", "MPI", 1],
  cuda_runtime: ["cuda", "CUDA call", 1],
  cuda_driver: ["cuda", "CUDA call", 1],
  lock: ["lock", "lock wait", 2],
  kernel: ["kernel", "kernel", 1],
  graph: ["kernel", "kernel", 1],
  copy: ["copy", "copy", 1],
  memset: ["copy", "copy", 1],
};

/** @type {(span: number) => [colour: string, legend: string, group: number]} */
export const kindOf = (span) => KINDS[run.texts[spans.kind[span]]] ?? ["os", "call", 1];

/** @type {(span: number) => number} */
export const endOf = (span) => spans.start[span] + spans.length[span];

/** @type {number[][][][]} By track, group and lane. */
const stacked = run.tracks.map(() => [[], [], []]);
export let tooDeep = 0;
spans.track.forEach((track, span) => {
  const lanes = stacked[track][kindOf(span)[2]];
  const free = lanes.find((lane) => endOf(lane[lane.length - 1]) <= spans.start[span]);
  if (free) free.push(span);
  else if (lanes.length < MOST_LANES) lanes.push([span]);
  else tooDeep++;
});

/** @returns {Row[]} */
function layOut() {
  /** @type {number[][]} */
  const sampled = run.tracks.map(() => []);
  for (const [sample, track] of samples.thread.entries()) sampled[track].push(sample);
  const inOrder = [...run.tracks.entries()].sort(([, a], [, b]) => {
    const byProcess = a.order
      .map((part, index) => part - b.order[index])
      .find((difference) => difference !== 0);
    // GPU streams have no tid, and come last.
    return byProcess ?? ((a.tid ?? 2 ** 32) - (b.tid ?? 2 ** 32) || a.name.localeCompare(b.name));
  });
  const hasHeadings = new Set(run.tracks.map((track) => `${track.order}`)).size > 1;
  /** @type {Row[]} */
  const rows = [];
  let [top, process] = [RULER_HEIGHT, ""];
  for (const [track, { name, order, process: heading }] of inOrder) {
    if (hasHeadings && process !== `${order}`) {
      rows.push({ track: -1, name: heading, top, bottom: top + HEADING_HEIGHT, samples: [], lanes: [] });
      [top, process] = [top + HEADING_HEIGHT, `${order}`];
    }
    const first = top + 4 + (sampled[track].length ? ACTIVITY_HEIGHT + 2 : 0);
    const lanes = stacked[track]
      .flat()
      .map((spans, index) => ({ track, top: first + index * LANE_HEIGHT, spans }));
    const bottom = Math.max(first + lanes.length * LANE_HEIGHT + 3, top + 25);
    rows.push({ track, name, top, bottom, samples: sampled[track], lanes });
    top = bottom;
  }
  return rows;
}

export const timelineRows = layOut();
export const allLanes = timelineRows.flatMap((row) => row.lanes);
export const timelineHeight = timelineRows[timelineRows.length - 1]?.bottom ?? RULER_HEIGHT;

const threadTracks = run.tracks.filter((track) => track.tid !== null);
export const firstTime = threadTracks.reduce(
  (least, track) => Math.min(least, track.start),
  threadTracks[0]?.start ?? 0,
);
export const lastTime = [
  ...run.tracks.map((track) => track.end),
  ...allLanes.map((lane) => endOf(lane.spans[lane.spans.length - 1])),
].reduce((most, end) => Math.max(most, end), firstTime + 1000);

/** The place in a lane of the first span that ends at or after a time.
 * @type {(lane: Lane, time: number) => number} */
export function firstEndingAfter(lane, time) {
  let [low, high] = [0, lane.spans.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (endOf(lane.spans[middle]) < time) low = middle + 1;
    else high = middle;
  }
  return low;
}
