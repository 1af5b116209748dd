// The two tables that follow the selection.
import { endOf, nameOf, rangeOf, run, spans } from "./model.js";
import { overlap, tracksIn } from "./selection.js";
import { derived, state } from "./state.js";
import { functionRows, meaningOf, selectedParts, wallOf } from "./sums.js";
import { kindOf } from "./tracks.js";

/** @typedef {import("./model.js").Table} Table */

/** @type {(titles: Record<string, string>) => import("./model.js").Column[]} */
const columnsOf = (titles) => Object.entries(titles).map(([key, title]) => ({ key, title }));

/** @type {() => Table} */
function functionTable() {
  const rows = [...functionRows()].map(([fn, { all, own, source }]) => {
    const { name, module } = run.functions[fn];
    return [name, wallOf(all), wallOf(own), all.cpu, all.wait, all.idle, source, module];
  });
  const times = { total_ns: "Total", self_ns: "Self", cpu_ns: "CPU", wait_ns: "Wait", idle_ns: "Idle" };
  const notes = [...selectedParts().keys()].map((fn) => `${nameOf(fn)} is time ${meaningOf(fn)}.`);
  return {
    name: "wall_sum",
    title: "Functions",
    columns: columnsOf({ name: "Name", ...times, source: "Source", module: "Module" }),
    rows,
    notes: ["Sampled. Self includes library calls, and the other columns all callees.", ...notes],
  };
}

/** @type {(selection: import("./state.js").Selected) => Table} */
function spanTable(selection) {
  const [from, to] = selection.stretch ?? [0, Infinity];
  /** @type {Map<number, {name: string, kinds: Set<string>, calls: number, total: number, inside: number}>} */
  const sums = new Map();
  for (const track of tracksIn(selection)) {
    /** By key, how far the track's time has been counted. @type {Map<number, number>} */
    const reached = new Map();
    const { first, end } = rangeOf(spans.track, track);
    for (let span = first; span < end && spans.start[span] < to; span++) {
      const start = spans.start[span];
      if (start < from && endOf(span) <= from) continue;
      // A range, a call and a kernel may have the same name, so the key also holds the kind, in three bits.
      const { group, nests, name: kind } = kindOf(span);
      const key = spans.name[span] * 8 + group * 2 + Number(nests);
      const sum = sums.get(key) ?? {
        name: run.texts[spans.name[span]],
        kinds: new Set(),
        calls: 0,
        total: 0,
        inside: 0,
      };
      sums.set(key, sum);
      sum.kinds.add(kind);
      if (start >= from) {
        sum.calls++;
        sum.total += spans.length[span] - spans.uncounted[span];
      }
      const counted = Math.max(start, reached.get(key) ?? 0);
      if (endOf(span) <= counted) continue;
      sum.inside += overlap(counted, endOf(span), selection.stretch);
      reached.set(key, endOf(span));
    }
  }
  const rows = [...sums.values()].sort((a, b) => b.inside - a.inside);
  return {
    name: "spans",
    title: "Selected Spans",
    columns: columnsOf({
      name: "Name",
      kind: "Kind",
      inside_ns: "Time Inside",
      calls: "Began Inside",
      total_ns: "Their Total",
    }),
    rows: rows.map(({ name, kinds, inside, calls, total }) => [
      name,
      [...kinds].join(", "),
      inside,
      calls,
      total,
    ]),
    notes: [
      "Time Inside is how long one was open in the selection, so recursion counts once. The other two are as in jtrace stats, without the calls that were only counted.",
      ...(run.isThinned ? ["Spans that were thinned out of the timeline are not counted here."] : []),
    ],
  };
}

export const selectedTables = derived(["selection"], () => {
  if (state.selection) return [functionTable(), spanTable(state.selection)];
  return [functionTable()].filter((table) => table.rows.length > 0);
});
