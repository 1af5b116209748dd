// Sortable tables: two that follow the selection, then the reports of the whole run.
import { button, byId, duration, element, fill, grouped, percent } from "./dom.js";
import { run, spans } from "./model.js";
import { byFunction, wallOf } from "./profile.js";
import { matches, selectedShare, state, watch } from "./state.js";

/**
 * @typedef {import("./model.js").Table} Table
 * @typedef {import("./model.js").Cell} Cell
 */

const FIRST_ROWS = 200;
const ID_COLUMNS = ["pid", "tid", "rank"];

let shownTable = "wall_sum";
let showsAllRows = false;
/** By table. @type {Map<string, {index: number, isDescending: boolean}>} */
const orders = new Map();

/** @type {(titles: Record<string, string>) => import("./model.js").Column[]} */
const columnsOf = (titles) => Object.entries(titles).map(([key, title]) => ({ key, title }));

/** @type {() => Table} */
function functionTable() {
  const timed = [...byFunction().entries()].filter(
    ([fn, { all }]) => wallOf(all) > 0 && !run.functions[fn].isCall && !run.functions[fn].isCut,
  );
  timed.sort(([, a], [, b]) => b.all.cpu + b.all.wait - a.all.cpu - a.all.wait);
  const rows = timed.map(([fn, { all, charged }]) => {
    const { name, source, module } = run.functions[fn];
    return [
      name,
      ...[wallOf(all), wallOf(charged), all.cpu, all.wait, all.idle].map(Math.round),
      source,
      module,
    ];
  });
  const times = { total_ns: "Total", self_ns: "Self", cpu_ns: "CPU", wait_ns: "Wait", idle_ns: "Idle" };
  const columns = columnsOf({ name: "Name", ...times, source: "Source", module: "Module" });
  return {
    name: "wall_sum",
    title: "Functions",
    columns,
    rows,
    notes: ["Sampled. Self includes library calls, and the other columns all callees."],
  };
}

/** @type {() => Table} */
function selectedSpanTable() {
  /** @type {Map<string, [name: string, kind: string, count: number, ns: number]>} */
  const rows = new Map();
  spans.track.forEach((track, span) => {
    const share = selectedShare(track, spans.start[span], spans.length[span]);
    if (share === 0) return;
    const key = `${spans.name[span]} ${spans.kind[span]}`;
    const row = rows.get(key) ?? [run.texts[spans.name[span]], run.texts[spans.kind[span]], 0, 0];
    row[2] += 1;
    row[3] += Math.round(share * spans.length[span]);
    rows.set(key, row);
  });
  const columns = columnsOf({ name: "Name", kind: "Kind", calls: "Count", total_ns: "Time Inside" });
  const notes = run.thinning ? ["Spans that were thinned out of the timeline are not counted here."] : [];
  return {
    name: "spans",
    title: "Selected Spans",
    columns,
    rows: [...rows.values()].sort((a, b) => b[3] - a[3]),
    notes,
  };
}

/** @type {(a: Cell, b: Cell) => number} */
function compareCells(a, b) {
  if (typeof a === "string" || typeof b === "string") return `${a ?? ""}`.localeCompare(`${b ?? ""}`);
  return (a ?? -Number.MAX_VALUE) - (b ?? -Number.MAX_VALUE);
}

/** @type {(cell: Cell, key: string) => HTMLElement} */
function tableCell(cell, key) {
  if (typeof cell === "string") return Object.assign(element("td", "name", cell), { title: cell });
  if (cell === null || ID_COLUMNS.includes(key)) return element("td", "number", `${cell ?? "–"}`);
  if (!key.endsWith("_ns")) return element("td", "number", grouped(cell));
  const shown = element("td", cell === 0 ? "number muted" : "number", cell === 0 ? "0" : duration(cell));
  return Object.assign(shown, { title: `${grouped(cell)} ns` });
}

/** @type {(table: Table) => void} */
function drawTable(table) {
  const order = orders.get(table.name);
  const isText = table.columns.map((_, index) => table.rows.some((row) => typeof row[index] === "string"));
  const rows = table.rows.filter(
    (row) => !state.search || row.some((cell) => typeof cell === "string" && matches(cell)),
  );
  if (order)
    rows.sort((a, b) => compareCells(a[order.index], b[order.index]) * (order.isDescending ? -1 : 1));
  const barred = order?.index ?? table.columns.findIndex((column) => column.key === "total_ns");
  const hasBars = barred >= 0 && !isText[barred] && !ID_COLUMNS.includes(table.columns[barred].key);
  const largest = rows.reduce((most, row) => Math.max(most, Number(row[barred])), 0);
  const indexes = [...table.columns.keys()];
  indexes.sort((a, b) => Number(table.columns[b].key === "name") - Number(table.columns[a].key === "name"));

  const headings = indexes.map((index, place) => {
    const sort = () => {
      orders.set(table.name, {
        index,
        isDescending: order?.index === index ? !order.isDescending : !isText[index],
      });
      drawTable(table);
      byId("table").querySelectorAll("button")[place].focus();
    };
    const title = table.columns[index].title.replace(" (ns)", "");
    const heading = element("th", isText[index] ? "" : "number", button("link", sort, title));
    if (order?.index === index)
      heading.setAttribute("aria-sort", order.isDescending ? "descending" : "ascending");
    return heading;
  });
  const lines = rows.slice(0, showsAllRows ? rows.length : FIRST_ROWS).map((row) => {
    const cells = row.map((cell, index) => tableCell(cell, table.columns[index].key));
    if (hasBars) {
      cells[barred].classList.add("sorted");
      cells[barred].style.setProperty("--share", percent(Math.max(0, Number(row[barred])), largest));
    }
    return element("tr", "", ...indexes.map((index) => cells[index]));
  });
  const body = element("tbody", "");
  fill(body, lines);
  fill(byId("table"), [element("thead", "", element("tr", "", ...headings)), body]);

  const showAll = () => {
    showsAllRows = true;
    drawTable(table);
  };
  const notes = [
    state.search && `${grouped(rows.length)} of ${grouped(table.rows.length)} rows match the search.`,
    state.selection &&
      (run.tables.includes(table) ? "This table is of the whole run." : "This table is of the selection."),
    ...table.notes,
  ];
  const more = lines.length < rows.length && button("", showAll, `Show all ${grouped(rows.length)} rows`);
  fill(byId("table-notes"), [more, ...notes.map((note) => note && element("p", "", note))]);
}

/** @type {() => void} */
function drawTables() {
  const following = [functionTable(), ...(state.selection ? [selectedSpanTable()] : [])];
  const tables = [...following.filter((table) => state.selection || table.rows.length), ...run.tables];
  const shown = tables.find((table) => table.name === shownTable) ?? tables[0];
  const tabs = tables.map((table, index) => {
    const open = () => {
      shownTable = table.name;
      showsAllRows = false;
      drawTables();
      byId("tabs").querySelectorAll("button")[index].focus();
    };
    const tab = button("", open, table.title.replace(" Summary", ""));
    tab.setAttribute("aria-pressed", `${table === shown}`);
    return Object.assign(tab, { name: table.name });
  });
  fill(byId("tabs"), tabs);
  drawTable(shown);
}

/** @type {() => void} */
export const showTables = () => watch(["selection", "search"], drawTables);
