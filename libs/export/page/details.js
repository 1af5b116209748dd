// What the timeline says of a span, a row and the selection, with the steps that lead on from them.
import { button, element, joined, nameElement } from "./dom.js";
import {
  brief,
  counted,
  duration,
  factLine,
  instant,
  MOST_LETTERS_IN_A_TITLE,
  stretchText,
} from "./format.js";
import { isKind } from "./frames.js";
import { functionLink, goToOtherThread, goToSpan } from "./links.js";
import { endOf, functionsOf, nameOf, run, spans } from "./model.js";
import { selectionLabel, statsCommand, trackName, tracksOfProcess } from "./selection.js";
import { state } from "./state.js";
import { busiest, selectedParts, selectedStacks, timesByStack } from "./sums.js";
import { isSpanOf, kindOf } from "./tracks.js";
import { holdersOf, launchOf, partnersOf, wakerOf } from "./waits.js";

/**
 * @typedef {import("./dom.js").Child} Child
 * @typedef {import("./waits.js").OtherThread} OtherThread
 */

const CALLERS_NAMED = 5;
const MOST_NAMED = 3;
const MOST_HOLDERS = 6;
/** A smaller part of a lock wait that has no holder is not worth a line. */
const LEAST_UNPLACED_SHARE = 0.05;

/** @type {Record<string, string>} */
const WAITED_FOR = {
  work: "work",
  room: "room",
  result: "a result",
  lock: "the lock",
  barrier: "a barrier",
  end: "its end",
  signal: "a signal",
};

/** @type {(stack: number) => Child} */
export function describeStack(stack) {
  const functions = functionsOf(stack);
  const named = functions
    .slice(0, CALLERS_NAMED)
    .filter((fn) => !isKind(fn, "cut"))
    .map((fn) => functionLink(fn));
  const hasMore = functions.length > named.length;
  return stack !== 0 && element("div", "muted stack", "in ", ...joined([...named, hasMore && "…"], " ← "));
}

/** @type {(track: number, stretch: import("./state.js").Stretch) => Child} */
const threadLink = (track, stretch) =>
  track < 0
    ? "a thread that is not shown"
    : button("link step", () => goToOtherThread(track, stretch), trackName(track));

/** @type {(other: OtherThread) => Child} */
const placeLink = ({ fn, place }) => (fn < 0 ? brief(place) : functionLink(fn, place));

/** @type {(ranked: [fn: number, ns: number][], most: number) => Child[]} */
const timedLinks = (ranked, most) =>
  joined(
    ranked.slice(0, most).map(([fn, ns]) => element("span", "", functionLink(fn), ` ${duration(ns)}`)),
    ", ",
  );

/** @type {(other: OtherThread) => Child[]} */
function meanwhile({ track, stretch }) {
  const ranked = track < 0 ? [] : busiest(timesByStack({ tracks: [track], stretch }));
  return ranked.length > 0 ? [". Its most time meanwhile: ", ...timedLinks(ranked, 1)] : [];
}

/** @type {(span: number, holders: OtherThread[]) => Child[]} */
function describeHolders(span, holders) {
  // Readers share a lock, and a crowd's turns are joined. Then a holder's time and its end are known, but not its start.
  const areInTurn = holders.every(
    ({ stretch }, index) => index === 0 || stretch[0] >= holders[index - 1].stretch[1],
  );
  /** @type {(holder: OtherThread) => number} */
  const lengthOf = ({ stretch }) => stretch[1] - stretch[0];
  const longest = [...holders].sort((a, b) => lengthOf(b) - lengthOf(a)).slice(0, MOST_HOLDERS);
  const named = areInTurn ? holders.filter((holder) => longest.includes(holder)) : longest;
  const lines = named.map((holder) => {
    const [from, to] = holder.stretch;
    const when = areInTurn
      ? [`, ${stretchText(from, to)}`, ...meanwhile(holder)]
      : [` of the wait, last at ${instant(to, (to - from) / 1000)}`];
    const who = [
      placeLink(holder) || "an unknown function",
      " on ",
      threadLink(holder.track, holder.stretch),
    ];
    return element("div", "holder", "Held by ", ...who, ` for ${duration(to - from)}`, ...when, ".");
  });
  if (holders.length > lines.length) {
    const more = counted(holders.length - lines.length, "more holder");
    lines.push(element("div", "muted", `And ${more}, with less time.`));
  }
  const unplaced = spans.length[span] - holders.reduce((sum, holder) => sum + lengthOf(holder), 0);
  if (holders.length > 0 && unplaced > spans.length[span] * LEAST_UNPLACED_SHARE) {
    const note = `The holders of the other ${duration(unplaced)} are only in the table Lock Waits.`;
    lines.push(element("div", "muted", note));
  }
  return lines;
}

/** @type {(span: number) => Child[]} */
function describeCauses(span) {
  const holders = holdersOf(span);
  if (holders.length > 0) return describeHolders(span, holders);
  const launch = launchOf(span);
  if (launch) {
    const delay = Math.max(0, spans.start[span] - launch.time);
    const launcher = threadLink(launch.track, [launch.time, launch.time + delay]);
    return [element("div", "waker", "Launched by ", launcher, `, ${duration(delay)} earlier.`)];
  }
  const waker = wakerOf(span);
  const isWait = isSpanOf(span, "idle") || isSpanOf(span, "lock");
  if (!waker) return isWait ? [element("div", "muted", "The page knows of no thread that ended it.")] : [];
  const who = [threadLink(waker.track, waker.stretch), ...(waker.place ? [" in ", placeLink(waker)] : [])];
  const when = instant(waker.stretch[1], Math.max(1, spans.length[span] / 1000));
  const deed =
    waker.reason === "lock" ? "Last held by " : `Waited for ${WAITED_FOR[waker.reason]}, and was woken by `;
  return [element("div", "waker", deed, ...who, ` at ${when}`, ...meanwhile(waker), ".")];
}

/** @type {(span: number) => Child[]} */
export function describeSpan(span) {
  const start = spans.start[span];
  const when = isSpanOf(span, "mark")
    ? `at ${instant(start, 1000)}`
    : `${duration(spans.length[span])}, ${stretchText(start, endOf(span))}`;
  const facts = [
    kindOf(span).name,
    brief(run.texts[spans.detail[span]], MOST_LETTERS_IN_A_TITLE),
    when,
    spans.isUnfinished[span] === 1 && "never ended",
    `on ${trackName(spans.track[span])}`,
  ];
  return [
    nameElement("div", "title", run.texts[spans.name[span]]),
    element("div", "facts", factLine(facts)),
    describeStack(spans.stack[span]),
    ...describeCauses(span),
  ];
}

/** @type {(row: import("./tracks.js").Row) => Child[]} */
export function describeRow({ track, process }) {
  const { program, pid, rank, host, commands } = run.processes[process];
  const facts = [
    `pid ${pid}`,
    rank !== null && `rank ${rank}`,
    brief(host),
    counted(tracksOfProcess(process).length, "track"),
  ];
  const lines = commands.map((command, index) =>
    element("div", "muted command", index > 0 && "then ", command),
  );
  return [
    nameElement("div", "title", track < 0 ? program : trackName(track)),
    element("div", "facts", factLine(facts)),
    ...lines.slice(-MOST_NAMED),
  ];
}

/** Where the selected time went, and whom the first selected thread waited for.
 * @type {(selection: import("./state.js").Selected) => Child[]} */
export function summariseSelection({ tracks, stretch }) {
  const ranked = busiest(selectedStacks(), selectedParts());
  const partners = tracks ? partnersOf(tracks[0], stretch).slice(0, MOST_NAMED) : [];
  const waits = partners.map(({ track, ns, longest }) =>
    element(
      "span",
      "",
      button("link", () => goToSpan(longest.wait), duration(ns)),
      " for ",
      threadLink(track, longest.stretch),
    ),
  );
  return [
    ranked.length > 0 && element("div", "busiest", "Most time: ", ...timedLinks(ranked, MOST_NAMED), "."),
    tracks &&
      waits.length > 0 &&
      element("div", "partners", `${trackName(tracks[0])} waited `, ...joined(waits, ", "), "."),
  ];
}

/** @type {() => Child[]} */
export function describeSelection() {
  if (!state.selection) return [];
  const command = statsCommand(state.selection);
  return [
    element("div", "", element("b", "", "Selected: "), selectionLabel(state.selection)),
    ...summariseSelection(state.selection),
    command && element("code", "command", command),
  ];
}

/** @type {(stack: number) => Child[]} */
export const describeSample = (stack) => [
  nameElement("div", "title", nameOf(functionsOf(stack)[0])),
  element("div", "", "sampled"),
  describeStack(stack),
];
