// Where everything is in the timeline: processes, their tracks, and lanes of spans that do not overlap.
import { factLine, naturalOrder } from "./format.js";
import { endOf, firstIndex, run, samples, spans } from "./model.js";

/**
 * @typedef {{row: Row, top: number, spans: number[]}} Lane
 * @typedef {object} Row
 * @property {number} index
 * @property {number} process
 * @property {number} track -1 for the heading of a process.
 * @property {string} name
 * @property {number} top
 * @property {number} bottom
 * @property {Lane[]} lanes
 *
 * @typedef {object} SpanKind
 * @property {string} colour
 * @property {string} name
 * @property {number} group Kinds with the same number share lanes, and lower numbers are higher up.
 * @property {boolean} nests A span is inside those that are open when it starts.
 */

export const RULER_HEIGHT = 24;
export const ACTIVITY_TOP = 6;
export const ACTIVITY_HEIGHT = 16;
export const LANE_HEIGHT = 17;
const HEADING_HEIGHT = 22;
const LEAST_ROW_HEIGHT = 27;
const MOST_LANES = 48;

/** @type {(colour: string, name: string) => SpanKind} */
const callKind = (colour, name) => ({ colour, name, group: 3, nests: true });
/** @type {(colour: string, name: string) => SpanKind} */
const gpuKind = (colour, name) => ({ colour, name, group: 3, nests: false });

/** @type {Record<string, SpanKind>} */
const KINDS = {
  async: { colour: "range", name: "start/end range", group: 0, nests: false },
  range: { colour: "range", name: "range", group: 1, nests: true },
  mark: { colour: "mark", name: "mark", group: 2, nests: false },
  user: callKind("user", "chosen function"),
  os: callKind("os", "call"),
  allocator: callKind("os", "allocator call"),
  idle: callKind("idle", "idle call"),
  lock: callKind("lock", "lock wait"),
  mpi: callKind("mpi", "MPI call"),
  cuda_runtime: callKind("cuda", "CUDA call"),
  cuda_driver: callKind("cuda", "CUDA call"),
  kernel: gpuKind("kernel", "kernel"),
  graph: gpuKind("kernel", "CUDA graph"),
  copy: gpuKind("copy", "copy"),
  memset: gpuKind("copy", "memset"),
};

/** Those that the run has. */
export const spanKinds = run.spanKinds.map((kind) => KINDS[kind] ?? KINDS.os);

/** @type {(span: number) => SpanKind} */
export const kindOf = (span) => spanKinds[spans.kind[span]];

/** @type {(span: number, kind: string) => boolean} */
export const isSpanOf = (span, kind) => run.spanKinds[spans.kind[span]] === kind;

/** A span that nests goes below all that are open. Any other takes the first lane that is free.
 * @type {(span: number, lanes: number[][]) => number} */
function laneFor(span, lanes) {
  const { nests } = kindOf(span);
  /** @type {(lane: number[]) => boolean} */
  const isFree = (lane) => endOf(lane[lane.length - 1]) <= spans.start[span];
  let index = nests ? lanes.length : 0;
  if (nests) while (index > 0 && isFree(lanes[index - 1])) index--;
  else while (index < lanes.length && !isFree(lanes[index])) index++;
  return index;
}

export let spansTooDeep = 0;

/** By track, each lane's spans. Ranges nest only within their domain, so each domain has lanes of its own.
 * @type {() => number[][][]} */
function stackSpans() {
  /** @type {Map<number, number[][]>[]} */
  const groups = run.tracks.map(() => new Map());
  for (let span = 0; span < spans.track.length; span++) {
    const key = kindOf(span).group * run.texts.length + spans.domain[span];
    const lanes = groups[spans.track[span]].get(key) ?? [];
    if (lanes.length === 0) groups[spans.track[span]].set(key, lanes);
    const index = laneFor(span, lanes);
    if (index < lanes.length) lanes[index].push(span);
    else if (index < MOST_LANES) lanes.push([span]);
    else spansTooDeep++;
  }
  return groups.map((ofTrack) => [...ofTrack].sort((a, b) => a[0] - b[0]).flatMap(([, lanes]) => lanes));
}

/** @type {(process: number) => string} */
function headingOf(process) {
  const { rank, host, pid, commands } = run.processes[process];
  const parts = [
    rank !== null && `rank ${rank}`,
    run.hosts.length > 1 && host,
    `pid ${pid}`,
    commands[commands.length - 1],
  ];
  return factLine(parts);
}

/** @type {(a: import("./model.js").Track, b: import("./model.js").Track) => number} */
function trackOrder(a, b) {
  const byRank = (run.processes[a.process].rank ?? 0) - (run.processes[b.process].rank ?? 0);
  // GPU streams have no tid, and come last.
  return (
    byRank || a.process - b.process || (a.tid ?? 2 ** 32) - (b.tid ?? 2 ** 32) || naturalOrder(a.name, b.name)
  );
}

/** @returns {Row[]} */
function layOut() {
  const stacked = stackSpans();
  const sampled = new Set(samples.track);
  const hasHeadings = new Set(run.tracks.map((track) => track.process)).size > 1;
  /** @type {Row[]} */
  const rows = [];
  /** @type {(process: number, track: number, name: string, height: number) => Row} */
  const addRow = (process, track, name, height) => {
    const top = rows[rows.length - 1]?.bottom ?? RULER_HEIGHT;
    rows.push({ index: rows.length, process, track, name, top, bottom: top + height, lanes: [] });
    return rows[rows.length - 1];
  };
  const inOrder = [...run.tracks.entries()].sort(([, a], [, b]) => trackOrder(a, b));
  for (const [track, { name, process }] of inOrder) {
    if (hasHeadings && rows[rows.length - 1]?.process !== process)
      addRow(process, -1, headingOf(process), HEADING_HEIGHT);
    const aboveLanes = ACTIVITY_TOP + (sampled.has(track) ? ACTIVITY_HEIGHT + 2 : 0);
    const height = Math.max(aboveLanes + stacked[track].length * LANE_HEIGHT + 3, LEAST_ROW_HEIGHT);
    const row = addRow(process, track, name, height);
    row.lanes = stacked[track].map((spans, index) => ({
      row,
      top: row.top + aboveLanes + index * LANE_HEIGHT,
      spans,
    }));
  }
  return rows;
}

export const timelineRows = layOut();
export const timelineHeight = timelineRows[timelineRows.length - 1]?.bottom ?? RULER_HEIGHT;
/** By track. */
export const trackRows = timelineRows.filter((row) => row.track >= 0).sort((a, b) => a.track - b.track);

const lives = run.tracks.flatMap((track) => track.lives);
export const firstTime = lives.reduce((least, [start]) => Math.min(least, start), lives[0]?.[0] ?? 0);
export const lastTime = [
  ...lives.map(([, end]) => end),
  ...trackRows.flatMap((row) => row.lanes).map((lane) => endOf(lane.spans[lane.spans.length - 1])),
].reduce((most, end) => Math.max(most, end), firstTime + 1000);

/** The place in a lane of the first span that ends at or after a time.
 * @type {(lane: Lane, time: number) => number} */
export const firstEndingAfter = (lane, time) =>
  firstIndex(lane.spans.length, (place) => endOf(lane.spans[place]) < time);

/** @type {(lane: Lane, span: number) => number} */
export const placeIn = (lane, span) => firstIndex(lane.spans.length, (place) => lane.spans[place] < span);

/** Undefined for one that is too deep to draw.
 * @type {(span: number) => Lane | undefined} */
export const laneOf = (span) =>
  trackRows[spans.track[span]]?.lanes.find((lane) => lane.spans[placeIn(lane, span)] === span);
