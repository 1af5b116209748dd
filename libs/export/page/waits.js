// What leads from one track to another: wakers, lock holders, launches and the critical path.
import { columns, endOf, rangeOf, run, spans } from "./model.js";
import { overlap } from "./selection.js";
import { isSpanOf } from "./tracks.js";

/**
 * @typedef {import("./state.js").Stretch} Stretch
 * @typedef {object} OtherThread What another thread had to do with a span.
 * @property {number} track -1 if that is not known, or a filter left it out.
 * @property {number} fn
 * @property {string} place The function with its line, or empty.
 * @property {Stretch} stretch It ends when that thread woke this one, or let go of the lock.
 *
 * @typedef {{track: number, ns: number, longest: {wait: number, ns: number, stretch: Stretch}}} Partner A thread that
 *   another waited for.
 */

/** A thread that ended waits for this part of a span is selected with it. */
const PARTNER_SHARE = 0.1;

/** All three are in the order of their spans. */
const wakes = columns(run.wakes);
const holds = columns(run.holds);
const launches = columns(run.launches);
/** In order of time. */
export const legs = columns(run.path.legs);

/** @type {(span: number) => (OtherThread & {reason: string}) | null} */
export function wakerOf(span) {
  const { first, end } = rangeOf(wakes.span, span);
  if (first === end) return null;
  const last = end - 1;
  return {
    track: wakes.track[last],
    fn: wakes.fn[last],
    place: run.texts[wakes.place[last]],
    stretch: [spans.start[span], Math.max(wakes.time[last], spans.start[span])],
    reason: run.texts[wakes.reason[last]],
  };
}

/** In the order in which they let go.
 * @type {(span: number) => OtherThread[]} */
export function holdersOf(span) {
  const { first, end } = rangeOf(holds.span, span);
  return Array.from({ length: end - first }, (_, offset) => ({
    track: holds.track[first + offset],
    fn: holds.fn[first + offset],
    place: run.texts[holds.place[first + offset]],
    stretch: [holds.start[first + offset], holds.end[first + offset]],
  }));
}

/** @type {(span: number) => {track: number, time: number} | null} */
export function launchOf(span) {
  const { first, end } = rangeOf(launches.span, span);
  return first === end ? null : { track: launches.track[first], time: launches.time[first] };
}

/** Who kept a wait going, each with its part of the wait.
 * @type {(wait: number) => {track: number, stretch: Stretch}[]} */
function causesOf(wait) {
  const holders = holdersOf(wait);
  const waker = wakerOf(wait);
  if (holders.length > 0 || !waker) return holders;
  return [{ track: waker.track, stretch: [spans.start[wait], endOf(wait)] }];
}

/** The threads that a track waited for in a stretch, those with most of that time first.
 * @type {(track: number, stretch: Stretch | null, counts?: (wait: number) => boolean) => Partner[]} */
export function partnersOf(track, stretch, counts = () => true) {
  /** @type {Map<number, Partner>} */
  const partners = new Map();
  const { first, end } = rangeOf(spans.track, track);
  for (let wait = first; wait < end; wait++) {
    if (overlap(spans.start[wait], endOf(wait), stretch) === 0 || !counts(wait)) continue;
    for (const cause of causesOf(wait)) {
      const ns = overlap(...cause.stretch, stretch);
      if (ns === 0 || cause.track < 0 || cause.track === track) continue;
      const part = { wait, ns, stretch: cause.stretch };
      const partner = partners.get(cause.track) ?? { track: cause.track, ns: 0, longest: part };
      partner.ns += ns;
      if (ns > partner.longest.ns) partner.longest = part;
      partners.set(cause.track, partner);
    }
  }
  return [...partners.values()].sort((a, b) => b.ns - a.ns);
}

/** A stretch of one thread, with the threads whose work it waited for. That wait is idle time, so without them the
 * views would show next to nothing. A wait for a lock is busy time, and shows by itself.
 * @type {(track: number, stretch: Stretch) => import("./state.js").Selected} */
export function selectionWithPartners(track, stretch) {
  const partners = partnersOf(track, stretch, (wait) => !isSpanOf(wait, "lock"));
  const major = partners.filter(({ ns }) => ns >= (stretch[1] - stretch[0]) * PARTNER_SHARE);
  return { tracks: [track, ...major.map((partner) => partner.track)], stretch };
}
