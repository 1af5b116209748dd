// Zooming, panning and selecting in the timeline, by pointer and by keyboard.
import { byId, clamp, duration, element, fill, grouped, onKeys, showTooltip } from "./dom.js";
import { run, samples, spans, stackOf } from "./model.js";
import { canvas, instant, LABEL_WIDTH, paint, timeAt, viewport } from "./painter.js";
import { state, update, watch } from "./state.js";
import {
  allLanes,
  endOf,
  firstEndingAfter,
  firstTime,
  kindOf,
  LANE_HEIGHT,
  lastTime,
  RULER_HEIGHT,
  timelineHeight,
  timelineRows,
  tooDeep,
} from "./tracks.js";

const NARROWEST_NS = 100;
/** A press that moves less than this many pixels is a click, and a click may miss by as many. */
const SLACK = 3;

let isPaintDue = false;

/** @type {() => void} */
function paintSoon() {
  if (isPaintDue) return;
  isPaintDue = true;
  requestAnimationFrame(() => {
    isPaintDue = false;
    paint();
  });
}

/** @type {(from: number, length: number) => void} */
function showStretch(from, length) {
  const shown = clamp(length, NARROWEST_NS, lastTime - firstTime);
  viewport.from = clamp(from, firstTime, lastTime - shown);
  viewport.to = viewport.from + shown;
  byId("window").textContent = `${duration(shown)} from ${instant(viewport.from, shown / 100)}`;
  paintSoon();
}

/** @type {() => number} */
const shownLength = () => viewport.to - viewport.from;

/** The time `around` stays where it is.
 * @type {(factor: number, around?: number) => void} */
function zoomBy(factor, around) {
  const middle = spans.start[viewport.span] + spans.length[viewport.span] / 2;
  const fixed =
    around ?? (viewport.from < middle && middle < viewport.to ? middle : viewport.from + shownLength() / 2);
  const length = clamp(shownLength() * factor, NARROWEST_NS, lastTime - firstTime);
  showStretch(fixed - ((fixed - viewport.from) * length) / shownLength(), length);
}

/** @type {(node: number) => HTMLElement | false} */
function describeStack(node) {
  const names = stackOf(node).map((place) => place.name);
  return (
    node !== 0 &&
    element("div", "muted", `in ${names.slice(0, 6).join(" ← ")}${names.length > 6 ? " ← …" : ""}`)
  );
}

/** @type {(span: number) => import("./dom.js").Child[]} */
function describeSpan(span) {
  const [start, length, track] = [spans.start[span], spans.length[span], run.tracks[spans.track[span]]];
  const when = `${duration(length)} at ${instant(start, Math.max(1, length / 10))} on ${track.name}`;
  const isOpen = run.texts[spans.kind[span]] === "unfinished";
  const facts = [kindOf(span)[1], when, isOpen && "never returned", run.texts[spans.detail[span]]];
  return [
    element("div", "title", run.texts[spans.name[span]]),
    element("div", "", facts.filter(Boolean).join(" · ")),
    describeStack(spans.node[span]),
  ];
}

/** @type {(span: number) => void} */
function pointAtSpan(span) {
  viewport.span = span;
  fill(byId("span-details"), span < 0 ? [] : describeSpan(span));
  paintSoon();
}

/** A GPU's span selects all threads, to show what they did meanwhile.
 * @type {(span: number) => void} */
function selectSpan(span) {
  if (span < 0) return update({ selection: null });
  const { name, tid } = run.tracks[spans.track[span]];
  const label = `${run.texts[spans.name[span]]} on ${name}, ${duration(spans.length[span])}`;
  update({
    selection: {
      track: tid === null ? null : spans.track[span],
      from: spans.start[span],
      to: endOf(span),
      label,
    },
  });
  pointAtSpan(span);
}

/** @type {(event: MouseEvent) => {row?: import("./tracks.js").Row, span: number, isInLane: boolean}} */
function underPointer({ offsetX: x, offsetY }) {
  const y = offsetY < RULER_HEIGHT ? -1 : offsetY + byId("scroller").scrollTop;
  const row = timelineRows.find((row) => row.track >= 0 && row.top <= y && y < row.bottom);
  const lane = row?.lanes.find((lane) => lane.top <= y && y < lane.top + LANE_HEIGHT);
  if (!lane || x < LABEL_WIDTH) return { row, span: -1, isInLane: false };
  /** @type {(slack: number) => number | undefined} */
  const within = (slack) => {
    const span = lane.spans[firstEndingAfter(lane, timeAt(x - slack))];
    return spans.start[span] <= timeAt(x + slack) ? span : undefined;
  };
  return { row, span: within(0) ?? within(SLACK) ?? -1, isInLane: true };
}

/** @type {(event: MouseEvent) => void} */
function hover(event) {
  const [{ row, span, isInLane }, time] = [underPointer(event), timeAt(event.offsetX)];
  const isLabel = event.offsetX < LABEL_WIDTH;
  canvas.style.cursor =
    event.offsetY < RULER_HEIGHT ? "col-resize" : span >= 0 || (row && isLabel) ? "pointer" : "grab";
  if (span >= 0) return showTooltip(event, describeSpan(span));
  /** @type {(sample: number) => boolean} */
  const isHere = (sample) =>
    samples.start[sample] <= time && time < samples.start[sample] + samples.length[sample];
  const sample = isInLane || isLabel ? undefined : row?.samples.find(isHere);
  showTooltip(
    event,
    sample === undefined ? [] : [element("div", "", "Sampled"), describeStack(samples.node[sample])],
  );
}

/** @type {(event: MouseEvent) => void} */
function click(event) {
  const { row, span } = underPointer(event);
  if (!row || event.offsetX >= LABEL_WIDTH) return selectSpan(span);
  const isSelected = state.selection?.track === row.track && state.selection.to === Infinity;
  update({ selection: isSelected ? null : { track: row.track, from: 0, to: Infinity, label: row.name } });
}

/** @type {(press: PointerEvent) => void} */
function drag(press) {
  if (press.button !== 0) return;
  const [from, pressed] = [viewport.from, timeAt(press.offsetX)];
  const isSelecting = press.offsetY < RULER_HEIGHT || press.shiftKey;
  let hasMoved = false;
  canvas.setPointerCapture(press.pointerId);
  showTooltip(press, []);
  canvas.onpointermove = (event) => {
    hasMoved ||= Math.abs(event.offsetX - press.offsetX) > SLACK;
    if (!hasMoved) return;
    if (isSelecting) viewport.dragged = [pressed, timeAt(event.offsetX)];
    showStretch(isSelecting ? from : from + timeAt(press.offsetX) - timeAt(event.offsetX), shownLength());
  };
  canvas.onpointerup = () => {
    if (!hasMoved) return click(press);
    if (!viewport.dragged) return;
    const [from, to] = viewport.dragged
      .map((time) => clamp(time, viewport.from, viewport.to))
      .sort((a, b) => a - b);
    update({
      selection: {
        track: null,
        from,
        to,
        label: `${duration(to - from)} from ${instant(from, (to - from) / 100)}`,
      },
    });
  };
  canvas.onlostpointercapture = () => {
    Object.assign(canvas, { onpointermove: hover, onpointerup: null });
    viewport.dragged = null;
    paintSoon();
  };
}

/** The wheel alone is left to scroll the page.
 * @type {(event: WheelEvent) => void} */
function wheel(event) {
  const isZoom = event.ctrlKey || event.metaKey;
  if (!isZoom && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
  event.preventDefault();
  if (isZoom) zoomBy(1.01 ** clamp(event.deltaY, -40, 40), timeAt(event.offsetX));
  else showStretch(timeAt(LABEL_WIDTH + event.deltaX), shownLength());
}

/** @type {(lanesDown: number, spansAlong: number) => void} */
function stepToSpan(lanesDown, spansAlong) {
  const at = allLanes.findIndex(
    (lane) => lane.track === spans.track[viewport.span] && lane.spans.includes(viewport.span),
  );
  const lane = allLanes[at < 0 ? 0 : at + lanesDown];
  if (!lane) return;
  const near = firstEndingAfter(lane, Math.max(viewport.from, spans.start[viewport.span] ?? 0));
  const place = lane === allLanes[at] ? lane.spans.indexOf(viewport.span) + spansAlong : near;
  const [span, scroller] = [lane.spans[clamp(place, 0, lane.spans.length - 1)], byId("scroller")];
  if (endOf(span) < viewport.from || spans.start[span] > viewport.to)
    showStretch(spans.start[span] - shownLength() / 2, shownLength());
  scroller.scrollTop = clamp(
    scroller.scrollTop,
    lane.top + LANE_HEIGHT - scroller.clientHeight,
    lane.top - RULER_HEIGHT,
  );
  pointAtSpan(span);
}

/** @type {() => void} */
function showLimits() {
  const limits = [
    run.thinning && `This run is large: ${run.thinning}. Totals in the tables are exact.`,
    run.sampleGrainNs > 0 &&
      `Samples are added up within ${duration(run.sampleGrainNs)}, so a shorter selection is approximate.`,
    tooDeep > 0 && `${grouped(tooDeep)} spans are nested too deeply to draw.`,
  ].filter(Boolean);
  Object.assign(byId("thinning"), { textContent: limits.join(" "), hidden: limits.length === 0 });
  const kinds = new Map(
    spans.kind.map((_, span) => /** @type {[string, string]} */ (kindOf(span).slice(0, 2))),
  );
  for (const [colour, name] of kinds) {
    byId("span-legend").appendChild(element("i", "")).style.background = `var(--span-${colour})`;
    byId("span-legend").append(name);
  }
}

/** @type {() => void} */
export function showTimeline() {
  const [zoomIn, zoomOut, showAll] = [() => zoomBy(0.5), () => zoomBy(2), () => showStretch(0, Infinity)];
  const fit = () => {
    const length = spans.length[viewport.span];
    if (viewport.span >= 0) showStretch(spans.start[viewport.span] - length * 0.1, length * 1.2);
  };
  byId("zoom-in").onclick = zoomIn;
  byId("zoom-out").onclick = zoomOut;
  byId("zoom-all").onclick = showAll;
  onKeys(canvas, {
    w: zoomIn,
    "+": zoomIn,
    s: zoomOut,
    "-": zoomOut,
    0: showAll,
    f: fit,
    a: () => showStretch(viewport.from - shownLength() / 5, shownLength()),
    d: () => showStretch(viewport.from + shownLength() / 5, shownLength()),
    arrowup: () => stepToSpan(-1, 0),
    arrowdown: () => stepToSpan(1, 0),
    arrowleft: () => stepToSpan(0, -1),
    arrowright: () => stepToSpan(0, 1),
    enter: () => selectSpan(viewport.span),
  });
  Object.assign(canvas, { onpointerdown: drag, onpointermove: hover, ondblclick: fit });
  canvas.onpointerleave = (event) => showTooltip(event, []);
  canvas.addEventListener("wheel", wheel, { passive: false });
  byId("spacer").style.height = `${timelineHeight}px`;
  byId("scroller").onscroll = paintSoon;
  new ResizeObserver(paintSoon).observe(byId("scroller"));
  showLimits();
  showAll();
  watch(["selection"], () => pointAtSpan(-1));
  watch(["search", "dark"], paintSoon);
}
