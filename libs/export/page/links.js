// The steps from one view to another.
import { navigate } from "./address.js";
import { button, withTitle } from "./dom.js";
import { brief } from "./format.js";
import { chargedStackOf, endOf, functionAt, nameOf, run, spans } from "./model.js";
import { overlap, tracksIn } from "./selection.js";
import { state } from "./state.js";
import { busyOf, rowOf, weigh } from "./sums.js";
import { trackRows } from "./tracks.js";
import { stretchAround } from "./viewport.js";

/** @typedef {Partial<import("./state.js").State>} Change */

/** To its callers, under a metric by which it has time.
 * @type {(fn: number) => void} */
export function goToFunction(fn) {
  const { all } = rowOf(fn);
  const fallback = busyOf(all) > 0 ? "busy" : "wall";
  const metric = weigh(all) > 0 ? state.metric : fallback;
  navigate({ view: "tree", chosen: fn, metric });
}

/** For a link that speaks of the whole run.
 * @type {(fn: number) => void} */
export function goToFunctionInRun(fn) {
  const all = run.functions[fn].row?.all;
  navigate({
    view: "tree",
    chosen: fn,
    selection: null,
    zoom: [],
    metric: all && busyOf(all) === 0 ? "wall" : "busy",
  });
}

/** @type {(fn: number, text?: string) => HTMLElement} */
export function functionLink(fn, text = nameOf(fn)) {
  const go = () => goToFunction(fn);
  return withTitle(button("link", go, brief(text)), text);
}

/** @type {(span: number) => Change} */
export const atSpan = (span) => ({
  view: "timeline",
  span,
  row: -1,
  shown: stretchAround(spans.start[span], endOf(span)),
});

/** @type {(span: number) => void} */
export const goToSpan = (span) => navigate(atSpan(span));

/** At the life of a row's thread, or of its process's threads.
 * @type {(row: import("./tracks.js").Row) => Change} */
export function atRow({ index, track, process }) {
  const tracks = track < 0 ? run.tracks.filter((other) => other.process === process) : [run.tracks[track]];
  const times = tracks.flatMap(({ lives }) => lives.flat()).sort((a, b) => a - b);
  const shown = times.length ? stretchAround(times[0], times[times.length - 1]) : null;
  return { view: "timeline", span: -1, row: index, shown };
}

/** Selects what another thread did while one waited for it.
 * @type {(track: number, stretch: import("./state.js").Stretch) => void} */
export function goToOtherThread(track, [from, to]) {
  const selection = {
    tracks: [track],
    stretch: /** @type {import("./state.js").Stretch} */ ([from, Math.max(to, from + 1)]),
  };
  navigate({
    view: "timeline",
    selection,
    span: -1,
    row: trackRows[track].index,
    shown: stretchAround(from, to),
  });
}

/** -1 if there is none.
 * @type {(isWanted: (span: number) => boolean) => number} */
export function longestSpan(isWanted) {
  let longest = -1;
  for (let span = 0; span < spans.start.length; span++) {
    if ((longest < 0 || spans.length[span] > spans.length[longest]) && isWanted(span)) longest = span;
  }
  return longest;
}

/** The longest selected call of a function, or made by it.
 * @type {(fn: number) => number} */
export function longestSpanIn(fn) {
  const tracks = new Set(tracksIn(state.selection));
  const stretch = state.selection?.stretch ?? null;
  const { name, kind } = run.functions[fn];
  const text = run.texts.indexOf(name);
  // A call has only a name, so it is known to be of this function only if no other has that name.
  const isOnlyOne = run.functions.every(
    (other, index) => index === fn || other.name !== name || other.kind !== kind,
  );
  return longestSpan((span) => {
    const isCallOfIt = isOnlyOne && spans.name[span] === text && run.tracks[spans.track[span]].tid !== null;
    const isMadeByIt = spans.stack[span] !== 0 && functionAt(chargedStackOf(spans.stack[span])) === fn;
    return (
      (isCallOfIt || isMadeByIt) &&
      tracks.has(spans.track[span]) &&
      overlap(spans.start[span], endOf(span), stretch) > 0
    );
  });
}
