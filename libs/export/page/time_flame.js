// The flame graph of time, and the choice of which time all views count.
import { navigate } from "./address.js";
import { showChoices } from "./choices.js";
import { button, byId, element, nameElement } from "./dom.js";
import { FlameGraph } from "./flame.js";
import { duration, factLine, percent } from "./format.js";
import { isKind, matchedTime, matchingFunctions, pathsTo, rootFrame } from "./frames.js";
import { goToFunction } from "./links.js";
import { nameOf, run, samples } from "./model.js";
import { state, update, watch } from "./state.js";
import { METRIC_PARTS, meaningOf, sharesOf, weigh } from "./sums.js";

/** @typedef {import("./frames.js").Frame} Frame */

const MOST_FLAME_MATCHES = 200;
const LEAST_FLAME_HEIGHT = 140;
const TIME_NAMES = { cpu: "CPU", wait: "wait", idle: "idle" };

/** @type {import("./choices.js").Choice<"metric">[]} */
const METRICS = [
  { value: "busy", name: "Busy", title: "CPU and wait: wall time without idle time" },
  { value: "wall", name: "Wall", title: "All time, also that spent waiting for work" },
  { value: "cpu", name: "CPU", title: "Time on a processor" },
  { value: "wait", name: "Wait", title: "Time blocked on locks, in I/O or asleep" },
];

/** @type {(times: import("./model.js").Times, parts: (keyof typeof TIME_NAMES)[]) => string[]} */
const namedTimes = (times, parts) =>
  parts.filter((part) => times[part] > 0).map((part) => `${TIME_NAMES[part]} ${duration(times[part])}`);

/** @type {(frame: Frame) => HTMLElement[]} */
function describeFrame({ fn, size, all, own }) {
  const meaning = meaningOf(fn);
  const hasSelf = isKind(fn, "code") && (!state.inverted || weigh(own) > 0);
  const facts = [
    `${duration(size)} (${percent(size, rootFrame().size)})`,
    hasSelf && `Self ${duration(weigh(own))}`,
    ...(meaning ? [`time ${meaning}`] : namedTimes(all, METRIC_PARTS.wall)),
    run.functions[fn]?.module,
  ];
  return [nameElement("div", "title", nameOf(fn)), element("div", "", factLine(facts))];
}

/** @type {FlameGraph<Frame>} */
const timeFlame = new FlameGraph({
  host: byId("flame"),
  details: byId("flame-details"),
  format: duration,
  shares: (frame) => sharesOf(frame.all),
  describe: describeFrame,
  action: ({ fn }) => fn >= 0 && button("action", () => goToFunction(fn), "Callers"),
  onZoom: (zoom, chosen) => navigate({ zoom, chosen }),
});

/** @type {() => HTMLElement} */
export function noSamples() {
  if (samples.stack.length === 0)
    return element("p", "empty", "No stacks were sampled: the run was too short, or used --sample off.");
  return element(
    "p",
    "empty",
    `No time of this kind was sampled${state.selection ? " in the selection" : ""}.`,
  );
}

/** @type {() => void} */
function drawTimeFlame() {
  // A selection must not move the timeline from under the pointer.
  const { style, offsetHeight } = byId("flame");
  style.height = state.selection && offsetHeight > 0 ? `${Math.max(offsetHeight, LEAST_FLAME_HEIGHT)}px` : "";
  if (rootFrame().size === 0) timeFlame.drawNothing(noSamples());
  else timeFlame.draw(rootFrame(), state.zoom);
}

/** @type {() => void} */
function tellFlameStatus() {
  const { size, all } = rootFrame();
  const leftOut = namedTimes(
    all,
    METRIC_PARTS.wall.filter((part) => !METRIC_PARTS[state.metric].includes(part)),
  );
  const matched = state.search ? matchedTime() : 0;
  const facts = [
    `${duration(size)} in ${state.selection ? "the selection" : "all threads"}`,
    leftOut.length > 0 && `left out: ${leftOut.join(", ")}`,
    state.search && `matches: ${duration(matched)} (${percent(matched, size)})`,
  ];
  byId("flame-status").textContent = factLine(facts);
}

/** The widest frame of each function that was searched for.
 * @type {() => import("./state.js").Match[]} */
export function flameMatches() {
  const paths = pathsTo((fn) => matchingFunctions()[fn], MOST_FLAME_MATCHES);
  const functions = paths.map((path) => path[path.length - 1]);
  /** @type {(path: number[]) => void} */
  const show = (path) => {
    update({ zoom: [], chosen: path[path.length - 1] });
    if (!timeFlame.pointAtPath(path)) update({ zoom: path });
  };
  return paths
    .filter((_, index) => functions.indexOf(functions[index]) === index)
    .map((path) => ({ view: "flame", show: () => show(path) }));
}

/** @type {() => void} */
export function showTimeFlame() {
  showChoices(byId("metrics"), "metric", METRICS);
  byId("inverted").onclick = () => navigate({ inverted: !state.inverted, zoom: [] });
  watch(["inverted"], () => byId("inverted").setAttribute("aria-pressed", `${state.inverted}`));
  watch(["metric", "inverted", "selection", "zoom"], drawTimeFlame);
  watch(["search", "chosen"], () => timeFlame.mark());
  watch(["metric", "selection", "search"], tellFlameStatus);
}
