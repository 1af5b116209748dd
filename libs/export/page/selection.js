// What a selection holds. The rules are those of `jtrace stats` with the options that `statsCommand` gives.
import { brief, counted, duration, exactSeconds, stretchText } from "./format.js";
import { rangeOf, run, samples } from "./model.js";

/**
 * @typedef {import("./state.js").Selected} Selected
 * @typedef {import("./state.js").Stretch} Stretch
 * @typedef {import("./model.js").Times} Times
 */

const MOST_FILES_NAMED = 8;
const MOST_TRACKS_NAMED = 3;

/** @type {(selection: Selected | null) => number[]} */
export const tracksIn = (selection) => selection?.tracks ?? [...run.tracks.keys()];

/** @type {(process: number) => number[]} */
export const tracksOfProcess = (process) =>
  tracksIn(null).filter((track) => run.tracks[track].process === process);

/** @type {(start: number, end: number, stretch: Stretch | null) => number} */
export const overlap = (start, end, stretch) =>
  stretch ? Math.max(0, Math.min(end, stretch[1]) - Math.max(start, stretch[0])) : end - start;

/** The part of a sample that counts in a stretch. A stack that may have been seen outside it counts for nothing.
 * @type {(sample: number, stretch: Stretch | null) => Times | null} */
function sampleInside(sample, stretch) {
  const length = samples.length[sample];
  const end = samples.start[sample] + length;
  const inside = overlap(samples.start[sample], end, stretch);
  const seenWithin = samples.seenWithin[sample];
  if (inside === 0) return null;
  if (stretch && seenWithin >= 0 && (end - seenWithin < stretch[0] || end > stretch[1])) return null;
  /** @type {(ns: number) => number} */
  const clipped = (ns) => (inside === length ? ns : Number((BigInt(ns) * BigInt(inside)) / BigInt(length)));
  return {
    cpu: clipped(samples.cpu[sample]),
    wait: clipped(samples.wait[sample]),
    idle: clipped(samples.idle[sample]),
  };
}

/** @type {(selection: Selected | null, take: (stack: number, times: Times) => void) => void} */
export function forEachSample(selection, take) {
  for (const track of tracksIn(selection)) {
    const { first, end } = rangeOf(samples.track, track);
    for (let sample = first; sample < end; sample++) {
      const times = selection
        ? sampleInside(sample, selection.stretch)
        : { cpu: samples.cpu[sample], wait: samples.wait[sample], idle: samples.idle[sample] };
      if (times) take(samples.stack[sample], times);
    }
  }
}

/** The process whose tracks these are, if they are all of its several.
 * @type {(tracks: number[]) => import("./model.js").Process | null} */
function wholeProcess(tracks) {
  if (tracks.length < 2 || run.processes.length < 2) return null;
  const { process } = run.tracks[tracks[0]];
  return `${tracksOfProcess(process)}` === `${tracks}` ? run.processes[process] : null;
}

/** @type {(track: number) => string} */
export function trackName(track) {
  const { name, tid, process } = run.tracks[track];
  const { rank } = run.processes[process];
  return `${brief(name)}${tid === null ? "" : ` (${tid})`}${rank === null ? "" : ` of rank ${rank}`}`;
}

/** @type {(selection: Selected) => string} */
export function selectionLabel({ tracks, stretch }) {
  const when = stretch && `${duration(stretch[1] - stretch[0])}, ${stretchText(...stretch)}`;
  if (!tracks) return `${when}, all threads`;
  const process = wholeProcess(tracks);
  const names =
    tracks.length > MOST_TRACKS_NAMED ? counted(tracks.length, "track") : tracks.map(trackName).join(" and ");
  return [when, process ? `process ${brief(process.program)} (${process.pid})` : names]
    .filter(Boolean)
    .join(", ");
}

/** The one file that a command must be held to, because another has threads with the same ids. Otherwise -1.
 * @type {(threads: number[]) => number} */
function onlyFile(threads) {
  /** @type {(track: number) => number} */
  const fileOf = (track) => run.processes[run.tracks[track].process].file;
  const tids = new Set(threads.map((track) => run.tracks[track].tid));
  const file = fileOf(threads[0]);
  return run.tracks.some(({ tid }, track) => tids.has(tid) && fileOf(track) !== file) ? file : -1;
}

/** The command that reports on the same. Null for a GPU stream, which no option chooses.
 * @type {(selection: Selected) => string | null} */
export function statsCommand({ tracks, stretch }) {
  const threads = tracks?.filter((track) => run.tracks[track].tid !== null);
  if (threads?.length === 0) return null;
  const file = run.files[threads ? onlyFile(threads) : -1];
  const files = file ? [file] : run.files;
  let options = run.filters;
  /** @type {(name: string, values: (number | null)[]) => void} */
  const replace = (name, values) => {
    options = options.filter(([other]) => other !== name);
    for (const value of values) options.push([name, `${value}`]);
  };
  const process = tracks && wholeProcess(tracks);
  const tids = threads?.map((track) => run.tracks[track].tid);
  if (process) replace("--process", [process.pid]);
  else if (tids) replace("--thread", tids);
  if (stretch) {
    replace("--from", [stretch[0] / 1e9]);
    replace("--to", [stretch[1] / 1e9]);
  }
  // One file alone goes by its own clock.
  /** @type {(seconds: string) => string} */
  const onClock = (seconds) =>
    exactSeconds(Math.max(0, Math.round(Number(seconds) * 1e9) - (file?.offset ?? 0)));
  return [
    "jtrace stats",
    ...(files.length > MOST_FILES_NAMED ? ["FILE..."] : files.map(({ name }) => name)),
    ...options.map(
      ([name, value]) => `${name} ${name === "--from" || name === "--to" ? onClock(value) : value}`,
    ),
    ...(run.showsAllFrames ? ["--all-frames"] : []),
  ].join(" ");
}
