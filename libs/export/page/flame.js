// The flame graph, root on top. A frame has the colour of what it did most, and its shares along its foot.
import { button, byId, duration, element, fill, onKeys, percent, pointAt, showTooltip } from "./dom.js";
import { run } from "./model.js";
import {
  describeFunction,
  matchedTime,
  nameOf,
  noSamples,
  partsOf,
  rootFrame,
  sums,
  weigh,
} from "./profile.js";
import { matches, state, update, watch } from "./state.js";

/**
 * @typedef {import("./profile.js").Frame} Frame
 * @typedef {{frame: Frame, parent: Box | null, children: Box[], depth: number, view: HTMLElement}} Box
 */

const FRAME_HEIGHT = 23;
/** Narrower frames appear when their parent is zoomed. */
const LEAST_FRAME_SHARE = 0.0015;
const MOST_FRAMES = 3000;

/** @type {[import("./state.js").Metric, string, string][]} */
const METRICS = [
  ["busy", "Busy", "CPU and wait: wall time without idle time"],
  ["wall", "Wall", "All time, also that spent waiting for work"],
  ["cpu", "CPU", "Time on a processor"],
  ["wait", "Wait", "Time blocked on locks, in I/O or asleep"],
];

/** The functions from the root down to the zoomed frame, which outlast a change of metric or selection.
 * @type {number[]} */
let zoomPath = [];
/** In the order of a walk from left to right. @type {Box[]} */
let boxes = [];
/** @type {Box | undefined} */
let boxCursor;

/** @type {(frame: Frame, parent: Box | null, left: number, width: number) => Box} */
function addBox(frame, parent, left, width) {
  const [parts, total] = [partsOf(frame.all), weigh(frame.all)];
  const [most] = parts.reduce((best, part) => (part[1] > best[1] ? part : best));
  const view = element("div", `frame ${most}`, width > 0.02 && nameOf(frame.fn));
  const box = { frame, parent, children: [], depth: parent ? parent.depth + 1 : 0, view };
  let reached = 0;
  const stops = parts.map(([part, ns]) => {
    reached += ns;
    return `var(--${part}) 0 ${percent(reached, total)}`;
  });
  view.style.cssText = `left:${100 * left}%;width:${100 * width}%;top:${box.depth * FRAME_HEIGHT}px`;
  view.style.setProperty("--shares", `linear-gradient(90deg,${stops})`);
  view.classList.toggle("call", run.functions[frame.fn]?.isCall === true);
  view.setAttribute("role", "treeitem");
  view.setAttribute("aria-level", `${box.depth + 1}`);
  view.setAttribute("aria-label", `${nameOf(frame.fn)}, ${duration(total)}`);
  view.onclick = (event) => {
    showTooltip(event, []);
    zoomTo(box);
  };
  view.onmousemove = (event) => showTooltip(event, describeFunction(frame.fn, frame.all, frame.own));
  parent?.children.push(box);
  boxes.push(box);
  return box;
}

/** @type {(frame: Frame, least: number) => number} */
function countFrames(frame, least) {
  const wide = frame.children().filter((child) => weigh(child.all) >= least);
  return wide.reduce((count, child) => count + countFrames(child, least), 1);
}

/** @type {(box: Box, left: number, whole: number, least: number) => void} */
function addBoxesBelow(box, left, whole, least) {
  let next = left;
  for (const child of box.frame.children()) {
    const width = weigh(child.all) / whole;
    if (weigh(child.all) < least) break;
    addBoxesBelow(addBox(child, box, next, width), next, whole, least);
    next += width;
  }
}

/** @type {() => void} */
function drawFlame() {
  boxes = [];
  boxCursor = undefined;
  // A selection must not move the timeline from under the pointer.
  byId("flame").style.height = state.selection ? `${byId("flame").offsetHeight}px` : "";
  const root = rootFrame();
  if (weigh(root.all) === 0) return fill(byId("flame"), [noSamples()]);
  let zoomed = addBox(root, null, 0, 1);
  for (const fn of zoomPath) {
    const child = zoomed.frame.children().find((frame) => frame.fn === fn);
    if (!child) break;
    zoomed.view.classList.add("above");
    zoomed = addBox(child, zoomed, 0, 1);
  }
  const whole = weigh(zoomed.frame.all);
  let least = whole * LEAST_FRAME_SHARE;
  while (least < whole / 20 && countFrames(zoomed.frame, least) > MOST_FRAMES) least *= 1.5;
  addBoxesBelow(zoomed, 0, whole, least);
  const frames = element("div", "frames");
  fill(
    frames,
    boxes.map((box) => box.view),
  );
  frames.style.height = `${boxes.reduce((most, box) => Math.max(most, box.depth + 1), 0) * FRAME_HEIGHT}px`;
  fill(byId("flame"), [frames]);
  moveToBox(zoomed);
}

/** @type {() => void} */
function markFlame() {
  for (const { frame, view } of boxes) {
    view.classList.toggle("match", frame.fn >= 0 && matches(nameOf(frame.fn)));
    view.classList.toggle("chosen", frame.fn >= 0 && frame.fn === state.chosen);
  }
  const [whole, matched] = [weigh(sums.all[0]), matchedTime()];
  const found = state.search && ` · matches: ${duration(matched)} (${percent(matched, whole)})`;
  byId("flame-status").textContent =
    `${duration(whole)} in ${state.selection ? "the selection" : "all threads"}${found}`;
}

/** @type {(box: Box | null | undefined) => void} */
function moveToBox(box) {
  if (!box) return;
  boxCursor = box;
  pointAt(byId("flame"), box.view);
}

/** @type {(box: Box | undefined) => void} */
function zoomTo(box) {
  if (!box) return;
  zoomPath = [];
  for (let at = box; at.parent; at = at.parent) zoomPath.unshift(at.frame.fn);
  drawFlame();
  update({ chosen: box.frame.fn });
}

/** @type {() => void} */
export function showFlame() {
  const choices = METRICS.map(([metric, name, title]) =>
    Object.assign(
      button("", () => update({ metric }), name),
      { title },
    ),
  );
  fill(byId("metrics"), choices);
  byId("inverted").onclick = () => {
    zoomPath = [];
    update({ inverted: !state.inverted });
  };
  watch(["metric", "inverted"], () => {
    for (const [index, choice] of choices.entries())
      choice.setAttribute("aria-pressed", `${METRICS[index][0] === state.metric}`);
    byId("inverted").setAttribute("aria-pressed", `${state.inverted}`);
  });
  /** @type {(step: number) => void} */
  const moveAlong = (step) => {
    const level = boxes.filter((box) => box.depth === boxCursor?.depth);
    if (boxCursor) moveToBox(level[level.indexOf(boxCursor) + step]);
  };
  onKeys(byId("flame"), {
    arrowup: () => moveToBox(boxCursor?.parent),
    arrowdown: () => moveToBox(boxCursor?.children[0]),
    arrowleft: () => moveAlong(-1),
    arrowright: () => moveAlong(1),
    enter: () => zoomTo(boxCursor),
    0: () => zoomTo(boxes[0]),
  });
  byId("flame").onmouseleave = (event) => showTooltip(event, []);
  watch(["metric", "inverted", "selection"], drawFlame);
  watch(["metric", "inverted", "selection", "search", "chosen"], markFlame);
}
