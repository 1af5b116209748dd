// Where a table's cell leads: to a function, a track or a span.
import { navigate } from "./address.js";
import { atRow, goToFunction, goToFunctionInRun, goToSpan, longestSpan } from "./links.js";
import { atHolder } from "./memory.js";
import { run, spans } from "./model.js";
import { derived } from "./state.js";
import { timelineRows } from "./tracks.js";

/**
 * @typedef {import("./model.js").Table} Table
 * @typedef {Record<string, import("./model.js").Cell>} Fields A row's cells, by the keys of their columns.
 */

const FUNCTION_COLUMNS = ["caller", "callee", "waiter", "holder", "waker", "start_function"];
/** The tables whose column `name` has functions, and those in which it has threads. In the others it may have spans. */
const FUNCTION_TABLES = ["wall_sum", "critical_path", "loop_sum", "func_sum", "func_slow"];
const THREAD_TABLES = ["thread_sum"];

const functionsByName = derived([], () => {
  /** @type {Map<string, number[]>} */
  const byName = new Map();
  for (const [fn, { name, row }] of run.functions.entries())
    if (row) byName.set(name, [...(byName.get(name) ?? []), fn]);
  return byName;
});

/** The texts that are a span's name or detail. */
const spanTexts = derived(
  [],
  () => new Map([...new Set([...spans.name, ...spans.detail])].map((text) => [run.texts[text], text])),
);

/** -1 unless the row tells which of the functions with that name it means.
 * @type {(key: string, fields: Fields) => number} */
function functionIn(key, fields) {
  /** @type {(source: import("./model.js").Cell | undefined) => string} */
  const fileOf = (source) => `${source ?? ""}`.replace(/:\d+$/, "");
  const module = key === "name" ? `${fields.module ?? ""}`.split("/").pop() : "";
  const file = fileOf(fields[`${key}_source`] ?? (key === "name" || key === "caller" ? fields.source : ""));
  let found = functionsByName().get(`${fields[key]}`) ?? [];
  if (module) found = found.filter((fn) => run.functions[fn].module === module);
  if (file && found.length > 1) found = found.filter((fn) => fileOf(run.functions[fn].row?.source) === file);
  return found.length === 1 ? found[0] : -1;
}

/** The timeline's rows that a cell may mean. Hosts may give out the same ids.
 * @type {(table: Table, key: string, fields: Fields) => import("./tracks.js").Row[]} */
function rowsIn(table, key, fields) {
  if (key === "rank")
    return timelineRows.filter(({ process }) => run.processes[process].rank === fields.rank).slice(0, 1);
  if (key === "pid") {
    const rows = timelineRows.filter(({ process }) => run.processes[process].pid === fields.pid);
    return rows.filter((row, index) => rows[index - 1]?.process !== row.process);
  }
  const isOwnThread = key === "thread" || (key === "name" && THREAD_TABLES.includes(table.name));
  const tid = fields[isOwnThread ? "tid" : key.replace(/_thread$/, "_tid")];
  const namesThread = isOwnThread || /(^|_)(tid|thread)$/.test(key);
  return namesThread && tid ? timelineRows.filter(({ track }) => run.tracks[track]?.tid === tid) : [];
}

/** Where a cell may mean several rows, the search steps through them.
 * @type {(rows: import("./tracks.js").Row[], key: string, fields: Fields) => () => void} */
function linkToRows(rows, key, fields) {
  if (rows.length === 1) return () => navigate(atRow(rows[0]));
  const search = key === "pid" ? `pid ${fields.pid}` : `${run.tracks[rows[0].track].tid}`;
  return () => navigate({ ...atRow(rows[0]), search });
}

/** The name or the detail of the spans that a cell stands for, if it may stand for any.
 * @type {(key: string, fields: Fields) => import("./model.js").Cell} */
function spanTextIn(key, fields) {
  if (key === "name") return fields.short_name ?? fields.name;
  return ["lock", "object", "callee"].includes(key) ? fields[key] : null;
}

/** Null for a cell that leads nowhere.
 * @type {(table: Table, key: string, fields: Fields) => (() => void) | null} */
export function linkOfCell(table, key, fields) {
  if (fields[key] === null || fields[key] === "") return null;
  const rows = rowsIn(table, key, fields);
  if (rows.length > 0) return linkToRows(rows, key, fields);
  if (table.name === "memory_sum" && key === "caller") {
    const holder = run.functions.findIndex(
      ({ name, module }) => name === fields.caller && module === fields.module,
    );
    return holder < 0 ? null : () => navigate(atHolder(holder, "live"));
  }
  const isFunction =
    FUNCTION_COLUMNS.includes(key) || (key === "name" && FUNCTION_TABLES.includes(table.name));
  const fn = isFunction ? functionIn(key, fields) : -1;
  if (fn >= 0) return () => (run.tables.includes(table) ? goToFunctionInRun(fn) : goToFunction(fn));
  const name = spanTextIn(key, fields);
  const text = typeof name === "string" && table.name !== "wall_sum" ? spanTexts().get(name) : undefined;
  if (text === undefined) return null;
  return () => goToSpan(longestSpan((span) => spans.name[span] === text || spans.detail[span] === text));
}
