// Zooming, panning and selecting in the timeline, by mouse and by touch.
import { navigate } from "./address.js";
import { describeRow, describeSample, describeSpan } from "./details.js";
import { byId, showTooltip } from "./dom.js";
import { clamp } from "./format.js";
import { endOf, isBorrowed, rangeOf, run, samples, spans } from "./model.js";
import { canvas, MARK_RADIUS, paint } from "./painter.js";
import { tracksOfProcess } from "./selection.js";
import { state, update } from "./state.js";
import { firstEndingAfter, LANE_HEIGHT, RULER_HEIGHT, timelineRows } from "./tracks.js";
import { plot, possibleLength, shownFrom, shownLength, shownTo, stretchToShow, timeAt } from "./viewport.js";
import { selectionWithPartners } from "./waits.js";

/**
 * @typedef {import("./tracks.js").Row} Row
 * @typedef {import("./state.js").Stretch} Stretch
 */

/** A press that moves less than this many pixels is a click. */
const SLACK = 3;

/** The stretch that is being selected. @type {Stretch | null} */
let dragged = null;
let isPaintDue = false;

/** @type {() => void} */
export function paintSoon() {
  if (isPaintDue) return;
  isPaintDue = true;
  requestAnimationFrame(() => {
    isPaintDue = false;
    paint(dragged);
  });
}

/** @type {(from: number) => void} */
export const panTo = (from) => update({ shown: stretchToShow(from, shownLength()) });

/** The time `fixed` stays where it is.
 * @type {(factor: number, fixed: number) => void} */
export function zoomAround(factor, fixed) {
  const length = possibleLength(shownLength() * factor);
  update({ shown: stretchToShow(fixed - ((fixed - shownFrom()) * length) / shownLength(), length) });
}

/** A GPU's span selects all threads, to show what they did meanwhile. A mark has no time to select.
 * @type {(span: number) => void} */
export function selectSpan(span) {
  if (span < 0 || spans.length[span] === 0) return navigate({ selection: null, span, row: -1 });
  /** @type {Stretch} */
  const stretch = [spans.start[span], endOf(span)];
  const track = spans.track[span];
  const selection =
    run.tracks[track].tid === null ? { tracks: null, stretch } : selectionWithPartners(track, stretch);
  navigate({ selection, span, row: -1 });
}

/** A second time clears the selection.
 * @type {(row: Row) => void} */
export function selectRow({ index, track, process }) {
  const tracks = track < 0 ? tracksOfProcess(process) : [track];
  const isSelected = !state.selection?.stretch && `${state.selection?.tracks}` === `${tracks}`;
  navigate({ selection: isSelected ? null : { tracks, stretch: null }, span: -1, row: index });
}

/** @type {(event: MouseEvent) => {row?: Row, span: number, isLabel: boolean, isInLane: boolean}} */
function underPointer({ offsetX: x, offsetY }) {
  const y = offsetY < RULER_HEIGHT ? -1 : offsetY + byId("scroller").scrollTop;
  const row = timelineRows.find((row) => row.top <= y && y < row.bottom);
  const lane = row?.lanes.find((lane) => lane.top <= y && y < lane.top + LANE_HEIGHT);
  const isLabel = row !== undefined && (row.track < 0 || x < plot.left);
  if (!lane || isLabel) return { row, span: -1, isLabel, isInLane: false };
  /** @type {(slack: number) => number | undefined} */
  const within = (slack) => {
    const span = lane.spans[firstEndingAfter(lane, timeAt(x - slack))];
    return spans.start[span] <= timeAt(x + slack) ? span : undefined;
  };
  return { row, span: within(0) ?? within(MARK_RADIUS) ?? -1, isLabel, isInLane: true };
}

/** @type {(track: number, time: number) => import("./dom.js").Child[]} */
function describeActivity(track, time) {
  const { first, end } = rangeOf(samples.track, track);
  for (let sample = first; sample < end && samples.start[sample] <= time; sample++) {
    if (!isBorrowed(sample) && time < samples.start[sample] + samples.length[sample])
      return describeSample(samples.stack[sample]);
  }
  return [];
}

/** @type {(event: PointerEvent) => void} */
function hover(event) {
  if (event.pointerType === "touch") return;
  const { row, span, isLabel, isInLane } = underPointer(event);
  if (event.offsetY < RULER_HEIGHT) canvas.style.cursor = "col-resize";
  else canvas.style.cursor = span >= 0 || isLabel ? "pointer" : "grab";
  if (span >= 0) showTooltip(event, describeSpan(span));
  else if (!row || isInLane) showTooltip(event, []);
  else showTooltip(event, isLabel ? describeRow(row) : describeActivity(row.track, timeAt(event.offsetX)));
}

/** @type {(event: MouseEvent) => void} */
function click(event) {
  const { row, span, isLabel } = underPointer(event);
  if (row && isLabel) selectRow(row);
  else selectSpan(span);
}

/** @type {(press: PointerEvent) => void} */
function drag(press) {
  if (press.button !== 0) return;
  const from = shownFrom();
  const isSelecting = press.offsetY < RULER_HEIGHT || press.shiftKey;
  // An event may compute its offsets anew each time that they are read.
  const pressed = { offsetX: press.offsetX, offsetY: press.offsetY };
  let hasMoved = false;
  canvas.setPointerCapture(press.pointerId);
  showTooltip(press, []);
  canvas.onpointermove = (event) => {
    hasMoved ||= Math.abs(event.offsetX - pressed.offsetX) > SLACK;
    if (!hasMoved) return;
    if (!isSelecting) return panTo(from + timeAt(pressed.offsetX) - timeAt(event.offsetX));
    const ends = [pressed, event].map(({ offsetX }) =>
      Math.round(clamp(timeAt(offsetX), shownFrom(), shownTo())),
    );
    dragged = [Math.min(...ends), Math.max(...ends)];
    paintSoon();
  };
  canvas.onpointerup = (event) => {
    if (!hasMoved) click(event);
    else if (dragged && dragged[0] < dragged[1])
      navigate({ selection: { tracks: null, stretch: dragged }, span: -1, row: -1 });
  };
  canvas.onlostpointercapture = () => {
    Object.assign(canvas, { onpointermove: hover, onpointerup: null });
    dragged = null;
    paintSoon();
  };
}

/** The wheel alone is left to scroll the page.
 * @type {(event: WheelEvent) => void} */
function wheel(event) {
  const isZoom = event.ctrlKey || event.metaKey;
  if (!isZoom && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
  event.preventDefault();
  if (isZoom) zoomAround(1.01 ** clamp(event.deltaY, -40, 40), timeAt(event.offsetX));
  else panTo(timeAt(plot.left + event.deltaX));
}

/** @type {() => void} */
export function followPointer() {
  Object.assign(canvas, { onpointerdown: drag, onpointermove: hover });
  canvas.onpointerleave = (event) => showTooltip(event, []);
  canvas.addEventListener("wheel", wheel, { passive: false });
}
