// A chart of each loop's rounds. Picking one selects it, and tells why it was late.
import { navigate } from "./address.js";
import { summariseSelection } from "./details.js";
import { button, byId, element, fill, nameElement, onKeys, setAttributes, svgElement } from "./dom.js";
import { brief, clamp, counted, duration, grouped, percent, stretchText } from "./format.js";
import { functionLink } from "./links.js";
import { columns, run } from "./model.js";
import { trackName } from "./selection.js";
import { matches, state, update, watch } from "./state.js";
import { trackRows } from "./tracks.js";
import { stretchAround } from "./viewport.js";
import { selectionWithPartners } from "./waits.js";

const CHARTS_AT_FIRST = 3;
/** A late round takes a click from this many pixels away, since its bar may be very thin. */
const REACH_OF_LATE_BAR = 8;

const charts = run.loops.charts.map((chart) => ({ ...chart, rounds: columns(chart.rounds) }));
/** @typedef {(typeof charts)[number]} Loop */

/** Of the charts that are drawn. @type {{plot: HTMLElement, cursor: HTMLElement, details: HTMLElement}[]} */
const chartViews = [];

/** `rounds.length` is the column of their lengths, and not their number.
 * @type {(chart: Loop) => number} */
const roundCount = ({ rounds }) => rounds.start.length;

/** @type {(chart: Loop) => number[]} */
const allRounds = ({ rounds }) => [...rounds.start.keys()];

/** @type {(chart: Loop) => number[]} */
const lateRounds = (chart) =>
  allRounds(chart).filter((round) => chart.rounds.length[round] > chart.deadlineNs);

/** @type {(chart: Loop, among: number[]) => number} */
const longestRound = ({ rounds }, among) =>
  among.reduce((best, round) => (rounds.length[round] > rounds.length[best] ? round : best));

/** @type {(loop: number, round: number) => Partial<import("./state.js").State>} */
function atRound(loop, round) {
  const { track, start, end } = charts[loop].rounds;
  /** @type {import("./state.js").Stretch} */
  const stretch = [start[round], Math.max(end[round], start[round] + 1)];
  if (track[round] < 0) return { loop, round, selection: null };
  const selection = selectionWithPartners(track[round], stretch);
  return {
    loop,
    round,
    selection,
    shown: stretchAround(...stretch),
    span: -1,
    row: trackRows[track[round]].index,
  };
}

/** At the longest of the rounds that a finding tells of. Null if no chart has them.
 * @type {(finding: import("./model.js").Finding) => Partial<import("./state.js").State> | null} */
export function atRoundOf({ kind, name, fn, lines }) {
  for (const [loop, chart] of charts.entries()) {
    /** @type {(round: number) => boolean} */
    const isTold = (round) => {
      const cause = chart.causes[chart.rounds.cause[round]];
      if (kind === "slow") return chart.name === name;
      return cause?.name === name && cause.fn === fn && lines.some((line) => line.includes(cause.text));
    };
    const told = allRounds(chart).filter(isTold);
    if (told.length > 0) return atRound(loop, longestRound(chart, told));
  }
  return null;
}

/** @type {(chart: Loop, round: number) => string} */
function roundTitle({ rounds, stride, charted, count, deadlineNs }, round) {
  const length = rounds.length[round];
  const which = stride === 1 && charted === count ? `Round ${grouped(round + 1)}` : "This round";
  return `${which} took ${duration(length)}${length > deadlineNs ? ", and was late" : ""}`;
}

/** @type {(chart: Loop, round: number) => import("./dom.js").Child[]} */
function describeRound(chart, round) {
  const { track, start, end, length, cause: causes } = chart.rounds;
  const cause = chart.causes[causes[round]];
  const onThread = track[round] < 0 ? "" : ` on ${trackName(track[round])}`;
  const where = `${stretchText(start[round], end[round])}${onThread}`;
  const { selection } = state;
  const isSelected = selection?.stretch?.[0] === start[round] && selection.tracks?.[0] === track[round];
  const subject =
    cause?.rounds > 1 ? `It is one of ${grouped(cause.rounds)} with the same cause: they` : "It";
  return [
    element("div", "", element("b", "", roundTitle(chart, round)), `: ${where}.`),
    cause && element("div", "cause", `${subject} ${cause.text}. `, cause.fn >= 0 && functionLink(cause.fn)),
    !cause &&
      length[round] > chart.deadlineNs &&
      element("div", "cause", "It is not among the rounds whose cause is known."),
    ...(selection && isSelected ? summariseSelection(selection) : []),
    track[round] >= 0 &&
      button(
        "",
        () => navigate({ ...atRound(state.loop, round), view: "timeline" }),
        "Show it in the timeline",
      ),
  ];
}

/** One outline for all the rounds, since there may be thousands.
 * @type {(lengths: number[], highest: number) => SVGElement} */
function barsOf(lengths, highest) {
  const svg = svgElement("svg", {
    viewBox: `0 0 ${lengths.length} 100`,
    preserveAspectRatio: "none",
    "aria-hidden": true,
  });
  const width = lengths.length > 200 ? 1 : 0.85;
  const bars = lengths.map(
    (ns, round) => `M${round} 100V${100 - Math.max(1.5, (100 * ns) / highest)}h${width}V100`,
  );
  svg.append(svgElement("path", { d: bars.join("") }));
  return svg;
}

/** @type {(bar: HTMLElement, chart: Loop, round: number) => void} */
function placeBar(bar, chart, round) {
  bar.style.left = `${(100 * (round + 0.45)) / roundCount(chart)}%`;
  bar.style.setProperty("--bar-width", `${90 / roundCount(chart)}%`);
}

/** @type {(plot: HTMLElement, loop: number) => void} */
function followPicking(plot, loop) {
  const chart = charts[loop];
  const late = lateRounds(chart);
  const last = roundCount(chart) - 1;
  const current = () => (state.loop === loop ? state.round : -1);
  /** @type {(round: number | undefined) => void} */
  const moveTo = (round) => {
    if (round !== undefined) update(atRound(loop, clamp(round, 0, last)));
  };
  plot.onclick = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    const barWidth = width / (last + 1);
    const under = clamp(Math.floor((clientX - left) / barWidth), 0, last);
    const near = late.filter(
      (round) => Math.abs(left + (round + 0.5) * barWidth - clientX) <= REACH_OF_LATE_BAR,
    );
    const isOnLateBar = late.includes(under) && barWidth >= REACH_OF_LATE_BAR / 2;
    navigate(atRound(loop, near.length > 0 && !isOnLateBar ? longestRound(chart, near) : under));
  };
  onKeys(plot, {
    arrowleft: () => moveTo(current() - 1),
    arrowright: () => moveTo(current() + 1),
    arrowup: () => moveTo(late.filter((round) => round < current()).pop()),
    arrowdown: () => moveTo(late.find((round) => round > current())),
    enter: () => moveTo(longestRound(chart, allRounds(chart))),
  });
}

/** @type {(loop: number) => void} */
function addChart(loop) {
  const chart = charts[loop];
  const { name, thread, rank, count, charted, stride, summary, deadlineNs, rounds } = chart;
  const highest = Math.max(1, ...rounds.length);
  const lateBars = lateRounds(chart).map((round) => {
    const bar = element("i", "late");
    placeBar(bar, chart, round);
    bar.style.height = percent(rounds.length[round], highest);
    return bar;
  });
  const deadline = element("span", "deadline");
  deadline.style.bottom = percent(deadlineNs, highest);
  const cursor = element("i", "picked");
  const plot = element(
    "div",
    "rounds",
    barsOf(rounds.length, highest),
    ...lateBars,
    deadlineNs < highest && deadline,
    cursor,
  );
  setAttributes(plot, {
    role: "slider",
    tabindex: 0,
    "aria-label": `Rounds of ${brief(name)}`,
    "aria-valuemin": 1,
    "aria-valuemax": roundCount(chart),
  });
  followPicking(plot, loop);
  const notes = [
    ` on ${brief(thread)}${rank === null ? "" : ` of rank ${rank}`}: ${summary}.`,
    charted < count && `Only the ${counted(charted, "longer call")} have bars.`,
    stride > 1 && `Each bar is the longest of ${grouped(stride)} rounds.`,
  ];
  const details = element("div", "details");
  details.setAttribute("role", "status");
  const caption = element("p", "caption", nameElement("code", "", name), notes.filter(Boolean).join(" "));
  const scale = element("span", "scale muted", duration(highest));
  byId("charts").append(element("div", "chart", caption, element("div", "scaled", scale, plot), details));
  chartViews.push({ plot, cursor, details });
}

/** @type {(least: number) => void} */
function drawCharts(least) {
  while (chartViews.length < Math.min(least, charts.length)) addChart(chartViews.length);
  byId("more-charts").hidden = chartViews.length === charts.length;
  for (const [loop, { plot, cursor, details }] of chartViews.entries()) {
    const isPicked = loop === state.loop && state.round in charts[loop].rounds.start;
    cursor.hidden = !isPicked;
    plot.toggleAttribute("data-focus", loop === Math.max(0, state.loop));
    setAttributes(plot, {
      "aria-valuenow": isPicked ? state.round + 1 : 1,
      "aria-valuetext": isPicked ? roundTitle(charts[loop], state.round) : "No round is picked",
    });
    if (isPicked) placeBar(cursor, charts[loop], state.round);
    fill(details, isPicked ? describeRound(charts[loop], state.round) : []);
  }
}

/** @type {() => import("./state.js").Match[]} */
export function loopMatches() {
  /** @type {(loop: number) => void} */
  const show = (loop) => {
    update({ loop, round: -1 });
    chartViews[loop].plot.scrollIntoView({ block: "center" });
  };
  const found = [...charts.keys()].filter(
    (loop) => matches(charts[loop].name) || matches(charts[loop].summary),
  );
  return found.map((loop) => ({ view: "loops", show: () => show(loop) }));
}

/** @type {() => void} */
export function showLoops() {
  byId("loops-section").hidden = charts.length === 0;
  byId("loops-status").textContent =
    charts.length < run.loops.count
      ? `${charts.length} of ${grouped(run.loops.count)}; the table Loops has the others`
      : "";
  byId("more-charts").textContent = `Show all ${charts.length} loops`;
  byId("more-charts").onclick = () => {
    const next = chartViews.length;
    drawCharts(charts.length);
    chartViews[next].plot.focus();
  };
  watch(["loop", "round", "selection"], () => drawCharts(Math.max(CHARTS_AT_FIRST, state.loop + 1)));
}
