// Paints the part of the timeline that is in view.
import { byId } from "./dom.js";
import { instant } from "./format.js";
import { endOf, firstIndex, isBorrowed, rangeOf, run, samples, spans } from "./model.js";
import { derived, matches, state } from "./state.js";
import {
  ACTIVITY_HEIGHT,
  ACTIVITY_TOP,
  firstEndingAfter,
  isSpanOf,
  kindOf,
  LANE_HEIGHT,
  laneOf,
  RULER_HEIGHT,
  timelineHeight,
  timelineRows,
  trackRows,
} from "./tracks.js";
import { plot, shownFrom, shownLength, shownTo, visibleX, xOf } from "./viewport.js";
import { holdersOf, launchOf, legs, wakerOf } from "./waits.js";

/** @typedef {import("./tracks.js").Row} Row */

const LETTER_WIDTH = 6.7;
const FAINTEST = 0.4;
/** In pixels, as are the others. Narrower bars would show the gaps between samples. */
const BAR_WIDTH = 3;
export const MARK_RADIUS = 5;
const PATH_THICKNESS = 3;
/** Where the path's legs are closer than this, the lines between them would hide the tracks. */
const LEAST_ROOM_FOR_HOPS = 6;

export const canvas = /** @type {HTMLCanvasElement} */ (byId("timeline"));
const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));

/** @type {Map<string, string>} */
const styles = new Map();

/** By text. */
export const matchingTexts = derived(["search"], () => run.texts.map(matches));

/** @type {(row: Row) => boolean} */
export function isMatchingRow({ track, process, name }) {
  const { pid, rank, commands } = run.processes[process];
  const ofProcess = [`pid ${pid}`, rank === null ? "" : `rank ${rank}`, ...commands];
  if (track < 0) return [name, ...ofProcess].some(matches);
  // A run of one process has no headings, so its first thread stands for it.
  const standsForProcess = timelineRows[0].track === track;
  return [name, `${run.tracks[track].tid ?? ""}`, ...(standsForProcess ? ofProcess : [])].some(matches);
}

/** @type {(name: string) => string} */
function cssVariable(name) {
  const value = styles.get(name) ?? getComputedStyle(canvas).getPropertyValue(`--${name}`);
  styles.set(name, value);
  return value;
}

/** @type {(colour: string, x: number, y: number, width: number, height: number) => void} */
function paintBox(colour, x, y, width, height) {
  pen.fillStyle = cssVariable(colour);
  pen.fillRect(x, y, width, height);
}

/** @type {(colour: string, text: string, x: number, y: number, width: number) => void} */
function paintText(colour, text, x, y, width) {
  const room = Math.floor(width / LETTER_WIDTH);
  if (room < Math.min(text.length, 5)) return;
  pen.fillStyle = cssVariable(colour);
  pen.fillText(text.length <= room ? text : `${text.slice(0, room - 1)}…`, x, y);
}

/** Bars of the shares of time that were CPU and wait.
 * @type {(row: Row) => void} */
function paintActivity(row) {
  const { first, end } = rangeOf(samples.track, row.track);
  if (first === end && row.lanes.length > 0) return;
  const cpu = new Float32Array(plot.width + 1);
  const wait = new Float32Array(plot.width + 1);
  for (let sample = first; sample < end && samples.start[sample] <= shownTo(); sample++) {
    if (isBorrowed(sample)) continue;
    const left = (visibleX(samples.start[sample]) - plot.left) / BAR_WIDTH;
    const right = (visibleX(samples.start[sample] + samples.length[sample]) - plot.left) / BAR_WIDTH;
    for (let x = Math.floor(left); x < right; x++) {
      const share = (Math.min(right, x + 1) - Math.max(left, x)) / (samples.length[sample] || 1);
      cpu[x] += share * samples.cpu[sample];
      wait[x] += share * samples.wait[sample];
    }
  }
  const top = row.top + ACTIVITY_TOP;
  for (const [began, ended] of run.tracks[row.track].lives)
    paintBox("sunk", visibleX(began), top, visibleX(ended) - visibleX(began), ACTIVITY_HEIGHT);
  /** @type {(colour: string, shareAt: (x: number) => number) => void} */
  const area = (colour, shareAt) => {
    pen.fillStyle = cssVariable(colour);
    pen.beginPath();
    for (let x = 0; x < plot.width / BAR_WIDTH; x++) {
      const height = Math.min(1, shareAt(x)) * ACTIVITY_HEIGHT;
      if (height > 0) pen.rect(plot.left + x * BAR_WIDTH, top + ACTIVITY_HEIGHT - height, BAR_WIDTH, height);
    }
    pen.fill();
  };
  area("wait", (x) => cpu[x] + wait[x]);
  area("cpu", (x) => cpu[x]);
}

/** @type {(span: number) => boolean} */
const isMatchingSpan = (span) => matchingTexts()[spans.name[span]] || matchingTexts()[spans.detail[span]];

/** @type {(span: number) => string} */
const colourOf = (span) => (isMatchingSpan(span) ? "match" : `span-${kindOf(span).colour}`);

/** The places in a lane of the spans that are in view, from `first` up to `end`.
 * @type {(lane: import("./tracks.js").Lane) => {first: number, end: number}} */
function placesInView(lane) {
  const first = firstEndingAfter(lane, shownFrom());
  const end = firstIndex(lane.spans.length, (place) => spans.start[lane.spans[place]] <= shownTo());
  return { first, end };
}

/** Diamonds, each with its name if there is room before the next.
 * @type {(lane: import("./tracks.js").Lane) => void} */
function paintMarks(lane) {
  const y = lane.top + LANE_HEIGHT / 2;
  let paintedX = -Infinity;
  const { first, end } = placesInView(lane);
  for (let place = first; place < end; place++) {
    const span = lane.spans[place];
    const x = xOf(spans.start[span]);
    if (x - paintedX < 1) continue;
    paintedX = x;
    pen.fillStyle = cssVariable(colourOf(span));
    const radius = MARK_RADIUS;
    pen.fill(new Path2D(`M${x - radius} ${y}L${x} ${y - radius}L${x + radius} ${y}L${x} ${y + radius}`));
    const room = visibleX(spans.start[lane.spans[place + 1]] ?? Infinity) - x - 3 * MARK_RADIUS;
    paintText("text", run.texts[spans.name[span]], x + MARK_RADIUS + 2, y, room);
  }
}

/** Spans narrower than a pixel share it. It takes the colour of the longest, as strong as they fill it.
 * @type {(lane: import("./tracks.js").Lane) => void} */
function paintLane(lane) {
  let pixel = { x: -1, filled: 0, longest: 0, colour: "" };
  const paintPixel = () => {
    pen.globalAlpha = pixel.colour === "match" ? 1 : Math.min(1, FAINTEST + pixel.filled);
    if (pixel.x >= 0) paintBox(pixel.colour, pixel.x, lane.top, 1, LANE_HEIGHT - 1);
    pen.globalAlpha = 1;
  };
  const { first, end } = placesInView(lane);
  for (let place = first; place < end; place++) {
    const span = lane.spans[place];
    const left = visibleX(spans.start[span]);
    const width = visibleX(endOf(span)) - left;
    if (width >= 1) {
      const label = (isSpanOf(span, "lock") && spans.detail[span]) || spans.name[span];
      const gap = width > 4 ? 1 : 0;
      paintBox(colourOf(span), left, lane.top, width - gap, LANE_HEIGHT - 1);
      paintText("text", run.texts[label], left + 3, lane.top + LANE_HEIGHT / 2, width - 5);
      continue;
    }
    if (Math.floor(left) !== pixel.x) {
      paintPixel();
      pixel = { x: Math.floor(left), filled: 0, longest: -1, colour: "" };
    }
    pixel.filled += width;
    const weight = isMatchingSpan(span) ? 1 : width;
    if (weight > pixel.longest) Object.assign(pixel, { colour: colourOf(span), longest: weight });
  }
  paintPixel();
}

/** @type {(row: Row) => string} */
function labelColour(row) {
  if (isMatchingRow(row)) return "match";
  return state.selection?.tracks?.includes(row.track) ? "accent-soft" : "card";
}

/** @type {(row: Row, isVisible: (top: number, bottom: number) => boolean) => void} */
function paintRow(row, isVisible) {
  const width = plot.left + plot.width;
  const height = row.bottom - row.top;
  if (row.track < 0) {
    paintBox(isMatchingRow(row) ? "match" : "sunk", 0, row.top, width, height);
    paintText("text", row.name, 8, row.top + 11, width - 12);
  } else {
    for (const lane of row.lanes) {
      if (!isVisible(lane.top, lane.top + LANE_HEIGHT)) continue;
      if (isSpanOf(lane.spans[0], "mark")) paintMarks(lane);
      else paintLane(lane);
    }
    paintActivity(row);
    paintBox(labelColour(row), 0, row.top, plot.left - MARK_RADIUS, height);
    paintText("text", row.name, 8, row.top + 14, plot.left - 14);
    if (height >= 38)
      paintText("muted", `${run.tracks[row.track].tid ?? ""}`, 8, row.top + 30, plot.left - 14);
    paintBox("line", plot.left - 1, row.top, 1, height);
  }
  paintBox("line", 0, row.bottom - 1, width, 1);
}

/** A stripe along the top of the thread that is on the path, and a line to the thread that takes over.
 * @type {() => void} */
function paintPath() {
  const first = firstIndex(legs.end.length, (leg) => legs.end[leg] < shownFrom());
  const end = firstIndex(legs.start.length, (leg) => legs.start[leg] <= shownTo());
  /** @type {(leg: number) => number} */
  const topOf = (leg) => trackRows[legs.track[leg]].top + 1;
  pen.fillStyle = cssVariable("path");
  for (let leg = first; leg < end; leg++) {
    const left = visibleX(legs.start[leg]);
    pen.fillRect(left, topOf(leg), Math.max(0.25, visibleX(legs.end[leg]) - left), PATH_THICKNESS);
  }
  if ((end - first) * LEAST_ROOM_FOR_HOPS > plot.width) return;
  pen.strokeStyle = cssVariable("path");
  pen.globalAlpha = 0.45;
  pen.beginPath();
  for (let leg = first + 1; leg < end; leg++) {
    pen.moveTo(visibleX(legs.end[leg - 1]), topOf(leg - 1) + PATH_THICKNESS / 2);
    pen.lineTo(visibleX(legs.start[leg]), topOf(leg) + PATH_THICKNESS / 2);
  }
  pen.stroke();
  pen.globalAlpha = 1;
}

/** Lines to the span under the cursor, from the threads that let it go on.
 * @type {() => void} */
function paintCauses() {
  const lane = laneOf(state.span);
  if (!lane) return;
  const launch = launchOf(state.span);
  const holders = holdersOf(state.span);
  const waker = wakerOf(state.span);
  const others = holders.length > 0 || !waker ? holders : [waker];
  const causes = others.map(({ track, stretch }) => ({
    track,
    from: stretch[1],
    to: holders.length ? stretch[1] : endOf(state.span),
  }));
  if (launch) causes.push({ track: launch.track, from: launch.time, to: spans.start[state.span] });
  pen.strokeStyle = cssVariable("text");
  pen.fillStyle = cssVariable("text");
  for (const { track, from, to } of causes) {
    if (track < 0 || from < shownFrom() || to > shownTo()) continue;
    const y = trackRows[track].top + ACTIVITY_TOP + ACTIVITY_HEIGHT / 2;
    pen.stroke(new Path2D(`M${xOf(from)} ${y}L${xOf(to)} ${lane.top + LANE_HEIGHT / 2}`));
    pen.beginPath();
    pen.arc(xOf(from), y, 3, 0, 2 * Math.PI);
    pen.fill();
  }
}

/** @type {() => void} */
function paintRuler() {
  paintBox("sunk", 0, 0, plot.left + plot.width, RULER_HEIGHT);
  paintBox("line", 0, RULER_HEIGHT - 1, plot.left + plot.width, 1);
  const least = Math.max(1, (shownLength() * 110) / plot.width);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => power * factor >= least) ?? 10);
  // Counted, since a damaged file's times may be too large to go up by one step.
  for (let tick = 0; tick <= shownLength() / step; tick++) {
    const time = (Math.ceil(shownFrom() / step) + tick) * step;
    paintBox("idle", Math.floor(xOf(time)), RULER_HEIGHT - 8, 1, 8);
    paintText("muted", instant(time, step), Math.floor(xOf(time)) + 4, RULER_HEIGHT / 2, 110);
  }
}

/** Veils the time outside a stretch.
 * @type {(stretch: import("./state.js").Stretch, height: number) => void} */
function paintSelection(stretch, height) {
  const left = visibleX(stretch[0]);
  const right = visibleX(stretch[1]);
  pen.globalAlpha = 0.4;
  paintBox("card", plot.left, RULER_HEIGHT, left - plot.left, height);
  paintBox("card", right, RULER_HEIGHT, plot.width, height);
  pen.globalAlpha = 1;
  paintBox("accent", left, RULER_HEIGHT - 3, Math.max(1, right - left), 3);
}

/** `dragged` is a stretch that is being selected.
 * @type {(dragged: import("./state.js").Stretch | null) => void} */
export function paint(dragged) {
  const { clientHeight, scrollTop } = byId("scroller");
  const height = Math.min(timelineHeight, clientHeight);
  canvas.style.height = `${height}px`;
  canvas.width = (plot.left + plot.width) * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  styles.clear();
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${cssVariable("mono")}`;
  pen.textBaseline = "middle";
  /** @type {(top: number, bottom: number) => boolean} */
  const isVisible = (top, bottom) => bottom > scrollTop && top < scrollTop + height;
  pen.translate(0, -scrollTop);
  for (const row of timelineRows) if (isVisible(row.top, row.bottom)) paintRow(row, isVisible);
  if (!state.hidesPath) paintPath();
  paintCauses();
  pen.translate(0, scrollTop);
  paintRuler();
  const stretch = dragged ?? state.selection?.stretch;
  if (stretch) paintSelection(stretch, height);
}
