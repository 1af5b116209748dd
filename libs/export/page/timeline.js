// The timeline's section: its cursor, its keys and what it says of its limits.
import { navigate } from "./address.js";
import { describeRow, describeSelection, describeSpan } from "./details.js";
import { byId, element, fill, onKeys, scrollWithin } from "./dom.js";
import { clamp, duration, grouped, instant } from "./format.js";
import { atRow, atSpan, goToOtherThread } from "./links.js";
import { endOf, run, spans } from "./model.js";
import { canvas, isMatchingRow, MARK_RADIUS, matchingTexts } from "./painter.js";
import { followPointer, paintSoon, panTo, selectRow, selectSpan, zoomAround } from "./pointer.js";
import { state, update, watch } from "./state.js";
import {
  firstEndingAfter,
  isSpanOf,
  LANE_HEIGHT,
  laneOf,
  placeIn,
  RULER_HEIGHT,
  spanKinds,
  spansTooDeep,
  timelineHeight,
  timelineRows,
} from "./tracks.js";
import { measurePlot, plot, shownFrom, shownLength, shownTo, stretchAround, visibleX } from "./viewport.js";
import { holdersOf, legs, wakerOf } from "./waits.js";

const MOST_SPAN_MATCHES = 200;

/** What the arrows go up and down through: each row's label, and then its lanes. */
const stops = timelineRows.flatMap((row) => [row, ...row.lanes]);

/** @type {() => {left: number, right: number, top: number, bottom: number} | null} */
function cursorBounds() {
  const lane = laneOf(state.span);
  if (!lane) {
    const row = timelineRows[state.row];
    if (!row) return null;
    const right = row.track < 0 ? plot.left + plot.width : plot.left;
    return { left: 0, right, top: row.top, bottom: row.bottom };
  }
  const margin = isSpanOf(state.span, "mark") ? MARK_RADIUS : 1;
  const left = visibleX(spans.start[state.span]) - margin;
  return {
    left,
    right: visibleX(endOf(state.span)) + margin,
    top: lane.top - 1,
    bottom: lane.top + LANE_HEIGHT,
  };
}

/** @type {() => void} */
function placeCursor() {
  const bounds = cursorBounds();
  const isOutside = endOf(state.span) < shownFrom() || spans.start[state.span] > shownTo();
  const cursor = byId("timeline-cursor");
  cursor.hidden = !bounds || isOutside || bounds.bottom < byId("scroller").scrollTop + RULER_HEIGHT;
  if (!bounds) return;
  const { left, right, top, bottom } = bounds;
  cursor.style.cssText = `left:${left}px;width:${right - left}px;top:${top}px;height:${bottom - top}px`;
}

/** After a far jump there is room to see what is around.
 * @type {(top: number, bottom: number) => void} */
function scrollToShow(top, bottom) {
  const scroller = byId("scroller");
  const before = scroller.scrollTop;
  scrollWithin(scroller, top - RULER_HEIGHT, bottom);
  if (Math.abs(scroller.scrollTop - before) > 2 * (bottom - top))
    scroller.scrollTop = top - scroller.clientHeight / 3;
}

/** @type {() => void} */
function followCursor() {
  const bounds = cursorBounds();
  if (bounds) scrollToShow(bounds.top, bounds.bottom);
  const row = timelineRows[state.row];
  if (state.span >= 0) fill(byId("span-details"), describeSpan(state.span));
  else fill(byId("span-details"), row ? describeRow(row) : []);
}

/** @type {(span: number) => void} */
function moveToSpan(span) {
  if (endOf(span) < shownFrom() || spans.start[span] > shownTo())
    panTo(spans.start[span] - shownLength() / 2);
  update({ span, row: -1 });
}

/** @type {(step: number) => void} */
function stepDown(step) {
  const at = stops.indexOf(laneOf(state.span) ?? timelineRows[state.row]);
  const stop = stops[at < 0 ? 0 : at + step];
  if (!stop) return;
  if (!("spans" in stop)) return update({ span: -1, row: stop.index });
  const near = firstEndingAfter(stop, Math.max(shownFrom(), spans.start[state.span] ?? 0));
  moveToSpan(stop.spans[Math.min(near, stop.spans.length - 1)]);
}

/** @type {(step: number) => void} */
function stepAlong(step) {
  const lane = laneOf(state.span);
  if (lane) moveToSpan(lane.spans[clamp(placeIn(lane, state.span) + step, 0, lane.spans.length - 1)]);
  else stepDown(1);
}

/** @type {() => void} */
function stepToCause() {
  const other = holdersOf(state.span)[0] ?? wakerOf(state.span);
  if (other && other.track >= 0) goToOtherThread(other.track, other.stretch);
}

/** Around the cursor's span if that is in view.
 * @type {(factor: number) => void} */
function zoomBy(factor) {
  const middle = spans.start[state.span] + spans.length[state.span] / 2;
  zoomAround(factor, shownFrom() < middle && middle < shownTo() ? middle : shownFrom() + shownLength() / 2);
}

/** @type {() => void} */
function tellLimits() {
  const limits = [
    run.timelineLimits.length > 0 &&
      `This run is large: ${run.timelineLimits.join("; ")}. Totals in the tables are exact.`,
    run.sampleGrainNs > 0 &&
      `Samples are added up within ${duration(run.sampleGrainNs)}, so a shorter selection is approximate.`,
    spansTooDeep > 0 && `${grouped(spansTooDeep)} spans are nested too deeply to draw.`,
  ].filter(Boolean);
  Object.assign(byId("thinning"), { textContent: limits.join(" "), hidden: limits.length === 0 });
  byId("path-note").textContent = run.path.note;
  byId("path").hidden = legs.track.length === 0;
}

/** @type {() => void} */
function drawSpanLegend() {
  // Kinds of one colour go by the shortest of their names.
  const kinds = [...spanKinds].sort((a, b) => b.name.length - a.name.length);
  for (const [colour, name] of new Map(kinds.map(({ colour, name }) => [colour, name]))) {
    const swatch = element("i", "");
    swatch.style.background = `var(--span-${colour})`;
    byId("span-legend").append(element("span", "", swatch, name));
  }
}

/** The rows that were searched for, and then the longest span of each name.
 * @type {() => import("./state.js").Match[]} */
export function timelineMatches() {
  /** @type {Map<number, number>} */
  const longest = new Map();
  for (let span = 0; span < spans.name.length; span++) {
    const text = matchingTexts()[spans.name[span]] ? spans.name[span] : spans.detail[span];
    if (!matchingTexts()[text]) continue;
    const known = longest.get(text);
    if (known === undefined || spans.length[span] > spans.length[known]) longest.set(text, span);
  }
  const found = [...longest.values()]
    .sort((a, b) => spans.length[b] - spans.length[a])
    .slice(0, MOST_SPAN_MATCHES);
  return [
    ...timelineRows
      .filter(isMatchingRow)
      .map((row) => ({ view: "timeline", show: () => update(atRow(row)) })),
    ...found.map((span) => ({ view: "timeline", show: () => update(atSpan(span)) })),
  ];
}

/** @type {() => void} */
function followKeys() {
  const zoomIn = () => zoomBy(0.5);
  const zoomOut = () => zoomBy(2);
  const showAll = () => update({ shown: null });
  const fit = () =>
    state.span >= 0 && update({ shown: stretchAround(spans.start[state.span], endOf(state.span)) });
  byId("zoom-in").onclick = zoomIn;
  byId("zoom-out").onclick = zoomOut;
  byId("zoom-all").onclick = showAll;
  byId("path").onclick = () => navigate({ hidesPath: !state.hidesPath });
  canvas.ondblclick = fit;
  onKeys(canvas, {
    w: zoomIn,
    "+": zoomIn,
    s: zoomOut,
    "-": zoomOut,
    0: showAll,
    f: fit,
    c: stepToCause,
    a: () => panTo(shownFrom() - shownLength() / 5),
    d: () => panTo(shownFrom() + shownLength() / 5),
    arrowup: () => stepDown(-1),
    arrowdown: () => stepDown(1),
    arrowleft: () => stepAlong(-1),
    arrowright: () => stepAlong(1),
    enter: () => (timelineRows[state.row] ? selectRow(timelineRows[state.row]) : selectSpan(state.span)),
  });
}

/** @type {() => void} */
export function showTimeline() {
  const redraw = () => {
    measurePlot();
    placeCursor();
    paintSoon();
  };
  byId("spacer").style.height = `${timelineHeight}px`;
  byId("scroller").onscroll = redraw;
  new ResizeObserver(redraw).observe(byId("scroller"));
  followKeys();
  followPointer();
  tellLimits();
  drawSpanLegend();
  watch(["span", "row"], followCursor);
  watch(["selection"], () => fill(byId("selection-details"), describeSelection()));
  watch(["shown"], () => {
    byId("window").textContent =
      `${duration(shownLength())} from ${instant(shownFrom(), shownLength() / 1000)}`;
  });
  watch(["hidesPath"], () => byId("path").setAttribute("aria-pressed", `${!state.hidesPath}`));
  watch(["shown", "span", "row", "selection", "hidesPath", "search", "dark"], redraw);
}
