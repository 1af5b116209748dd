// One process's memory over time: its resident size, its live bytes of each kind, and those of the chosen function.
import { navigate } from "./address.js";
import { byId, element, fill, joined, onKeys, setAttributes, svgElement } from "./dom.js";
import { brief, clamp, factLine, instant, size } from "./format.js";
import { columns, firstIndex, nameOf, run } from "./model.js";
import { state, watch } from "./state.js";

/** @typedef {{name: string, colour: string, time: number[], bytes: number[]}} Line */

/** The arrows move the cursor by one of so many steps. */
const CURSOR_STEPS = 100;
const COMMAND_LETTERS = 60;

let cursorStep = CURSOR_STEPS;

const shownChart = () => run.memory.charts[Math.max(0, state.memoryChart)];

/** @type {(kind: string, fn: number) => string} */
function lineName(kind, fn) {
  if (fn >= 0) return `${kind} of ${brief(nameOf(fn))}`;
  return kind === "resident" ? kind : `live ${kind}`;
}

/** @type {() => Line[]} */
function shownLines() {
  const lines = shownChart().lines.filter(({ fn }) => fn < 0 || fn === state.chosen);
  return lines.map(({ kind, fn, points }) => ({
    name: lineName(kind, fn),
    colour: fn >= 0 ? "path" : kind,
    ...columns(points),
  }));
}

/** Undefined before its first point.
 * @type {(line: Line, time: number) => number | undefined} */
const levelAt = (line, time) =>
  line.bytes[firstIndex(line.time.length, (point) => line.time[point] <= time) - 1];

/** @type {(line: Line, highest: number) => SVGElement} */
function lineView({ colour, time, bytes }, highest) {
  const { start, end } = shownChart();
  const xs = time.map((at) => clamp((100 * (at - start)) / (end - start || 1), 0, 100));
  const steps = bytes.map((level, point) => `H${xs[point]}V${100 - (100 * level) / highest}`);
  // The resident size is not known before its first reading.
  const from = colour === "resident" ? `M${xs[0]} ${100 - (100 * bytes[0]) / highest}` : "M0 100";
  return svgElement("path", { d: `${from}${steps.join("")}H100`, stroke: `var(--${colour})` });
}

/** @type {() => void} */
function tellLevels() {
  const { start, end } = shownChart();
  const time = start + ((end - start) * cursorStep) / CURSOR_STEPS;
  const levels = shownLines().map((line) => {
    const swatch = element("i", "");
    const bytes = levelAt(line, time);
    swatch.style.background = `var(--${line.colour})`;
    const amount = bytes === undefined && line.colour === "resident" ? "not yet read" : size(bytes ?? 0);
    return element("span", "", swatch, `${line.name} ${amount}`);
  });
  const when = cursorStep === CURSOR_STEPS ? "At its end" : `At ${instant(time, (end - start) / 1000)}`;
  fill(byId("memory-levels"), [`${when}: `, ...joined(levels, " ")]);
  byId("memory-cursor").style.left = `${(100 * cursorStep) / CURSOR_STEPS}%`;
  setAttributes(byId("memory-plot"), {
    "aria-valuenow": cursorStep,
    "aria-valuetext": `${byId("memory-levels").textContent}`,
  });
}

/** @type {() => void} */
function drawMemoryChart() {
  const { start, end, peakBytes, isKilled } = shownChart();
  const lines = shownLines();
  const highest = Math.max(1, peakBytes ?? 0, ...lines.flatMap((line) => line.bytes));
  const drawing = svgElement("svg", {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    "aria-hidden": true,
  });
  drawing.append(...lines.map((line) => lineView(line, highest)));
  fill(byId("memory-lines"), [drawing]);
  byId("memory-scale").textContent = size(highest);
  fill(
    byId("memory-times"),
    [start, end].map((time) => element("span", "", instant(time, Math.max(1, (end - start) / 100)))),
  );
  const facts = [
    peakBytes !== null && `peak resident size ${size(peakBytes)}`,
    isKilled && "killed for memory",
  ];
  byId("memory-status").textContent = factLine(facts);
  /** @type {HTMLSelectElement} */ (byId("memory-process")).selectedIndex = Math.max(0, state.memoryChart);
  tellLevels();
}

/** @type {() => void} */
export function showMemoryChart() {
  const { charts, count } = run.memory;
  byId("memory-chart").hidden = charts.length === 0;
  const choice = /** @type {HTMLSelectElement} */ (byId("memory-process"));
  choice.hidden = charts.length < 2;
  if (charts.length === 0) return;
  const names = charts.map(
    ({ pid, rank, command }) =>
      `${rank === null ? "" : `rank ${rank} · `}pid ${pid} · ${brief(command, COMMAND_LETTERS)}`,
  );
  const others =
    count > charts.length &&
    Object.assign(element("option", "", `${count - charts.length} smaller ones are only in the tables`), {
      disabled: true,
    });
  fill(choice, [...names.map((name) => element("option", "", name)), others]);
  choice.onchange = () => navigate({ memoryChart: choice.selectedIndex });
  /** @type {(step: number) => void} */
  const moveTo = (step) => {
    cursorStep = clamp(Math.round(step), 0, CURSOR_STEPS);
    tellLevels();
  };
  const plot = byId("memory-plot");
  /** @type {(event: PointerEvent) => void} */
  const follow = ({ clientX }) =>
    moveTo(((clientX - plot.getBoundingClientRect().left) * CURSOR_STEPS) / plot.clientWidth);
  Object.assign(plot, { onpointermove: follow, onpointerdown: follow });
  onKeys(plot, {
    arrowleft: () => moveTo(cursorStep - 1),
    arrowright: () => moveTo(cursorStep + 1),
    home: () => moveTo(0),
    end: () => moveTo(CURSOR_STEPS),
  });
  watch(["memoryChart", "chosen"], drawMemoryChart);
}
