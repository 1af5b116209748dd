// Sortable tables: those that follow the selection, then the reports of the whole run.
import { navigate } from "./address.js";
import { linkOfCell } from "./cell_links.js";
import { button, byId, element, fill, timeElement, withTitle } from "./dom.js";
import { grouped, naturalOrder, percent } from "./format.js";
import { run } from "./model.js";
import { selectedTables } from "./selected_tables.js";
import { matches, state, update, watch } from "./state.js";

/**
 * @typedef {import("./model.js").Table} Table
 * @typedef {import("./model.js").Cell} Cell
 */

const FIRST_ROWS = 200;

/** The table that shows all its rows. */
let wholeTable = "";
/** By table. @type {Map<string, {index: number, isDescending: boolean}>} */
const orders = new Map();

/** @type {(key: string) => boolean} */
const isId = (key) => /(^|_)(pid|tid|rank)$/.test(key);

/** @type {() => Table[]} */
const allTables = () => [...selectedTables(), ...run.tables];

/** @type {(a: Cell, b: Cell) => number} */
function compareCells(a, b) {
  if (typeof a === "string" || typeof b === "string") return naturalOrder(`${a ?? ""}`, `${b ?? ""}`);
  return (a ?? -Number.MAX_VALUE) - (b ?? -Number.MAX_VALUE);
}

/** @type {(table: Table) => Cell[][]} */
function matchingRows({ columns, rows }) {
  /** @type {(cell: Cell, index: number) => boolean} */
  const isMatch = (cell, index) => {
    const { key, title } = columns[index];
    if (cell === null || title === "") return false;
    return typeof cell === "string"
      ? matches(cell)
      : isId(key) && matches(`${key} ${cell}`) && /\d/.test(state.search);
  };
  return rows.filter((row) => !state.search || row.some(isMatch));
}

/** @type {(cell: Cell, key: string, follow: (() => void) | null) => HTMLElement} */
function tableCell(cell, key, follow) {
  const text = `${cell ?? "–"}`;
  const content = follow ? button("link cell-link", follow, text) : text;
  if (typeof cell === "string") return withTitle(element("td", "name", content), cell);
  if (cell === null || isId(key)) return element("td", "number", content);
  if (!key.endsWith("_ns")) return element("td", "number", grouped(cell));
  return timeElement("td", cell === 0 ? "number muted" : "number", cell);
}

/** @type {(table: Table, index: number, isText: boolean) => HTMLElement} */
function tableHeading(table, index, isText) {
  const order = orders.get(table.name);
  const { key, title } = table.columns[index];
  const sort = () => {
    orders.set(table.name, { index, isDescending: order?.index === index ? !order.isDescending : !isText });
    drawTable(table);
    /** @type {HTMLElement} */ (byId("table").querySelector("[aria-sort] button")).focus();
  };
  const heading = element("th", isText ? "" : "number", button("link", sort, title));
  heading.dataset.key = key;
  if (order?.index === index)
    heading.setAttribute("aria-sort", order.isDescending ? "descending" : "ascending");
  return heading;
}

/** @type {(table: Table) => void} */
function drawTable(table) {
  const { columns } = table;
  const order = orders.get(table.name);
  const isText = columns.map((_, index) => table.rows.some((row) => typeof row[index] === "string"));
  const rows = matchingRows(table);
  if (order)
    rows.sort((a, b) => compareCells(a[order.index], b[order.index]) * (order.isDescending ? -1 : 1));
  const barred =
    order?.index ?? columns.findIndex(({ key }) => ["total_ns", "inside_ns", "path_ns"].includes(key));
  const hasBars = barred >= 0 && !isText[barred] && !isId(columns[barred].key);
  const largest = rows.reduce((most, row) => Math.max(most, Number(row[barred])), 0);
  const shown = [...columns.keys()].filter((index) => columns[index].title !== "");
  shown.sort((a, b) => Number(columns[b].key === "name") - Number(columns[a].key === "name"));

  const lines = rows.slice(0, wholeTable === table.name ? rows.length : FIRST_ROWS).map((row) => {
    const fields = Object.fromEntries(columns.map(({ key }, index) => [key, row[index]]));
    const cells = shown.map((index) => {
      const { key } = columns[index];
      const follow = isText[index] || isId(key) ? linkOfCell(table, key, fields) : null;
      const cell = tableCell(row[index], key, follow);
      if (!hasBars || index !== barred) return cell;
      cell.classList.add("sorted");
      cell.style.setProperty("--share", percent(Math.max(0, Number(row[index])), largest));
      return cell;
    });
    return element("tr", "", ...cells);
  });
  const body = element("tbody", "");
  fill(body, lines);
  const headings = shown.map((index) => tableHeading(table, index, isText[index]));
  fill(byId("table"), [element("thead", "", element("tr", "", ...headings)), body]);
  drawTableNotes(table, rows.length, lines.length);
}

/** @type {(table: Table, matching: number, drawn: number) => void} */
function drawTableNotes(table, matching, drawn) {
  const showAll = () => {
    wholeTable = table.name;
    drawTable(table);
    byId("table-scroller").focus();
  };
  const notes = [
    state.search && `${grouped(matching)} of ${grouped(table.rows.length)} rows match the search.`,
    state.selection &&
      (run.tables.includes(table) ? "This table is of the whole run." : "This table is of the selection."),
    ...table.notes,
  ];
  const more = drawn < matching && button("", showAll, `Show all ${grouped(matching)} rows`);
  fill(byId("table-notes"), [more, ...notes.map((note) => note && element("p", "", note))]);
}

/** @type {() => void} */
function drawTables() {
  const tables = allTables();
  const shown = tables.find((table) => table.name === state.table) ?? tables[0];
  const tabs = tables.map((table, index) => {
    const open = () => {
      navigate({ table: table.name });
      byId("tabs").querySelectorAll("button")[index].focus();
    };
    const tab = button("", open, table.title);
    tab.setAttribute("aria-pressed", `${table === shown}`);
    return Object.assign(tab, { name: table.name });
  });
  // The page must not get shorter while the reader types, or it would scroll.
  const section = byId("tables-section");
  section.style.minHeight = state.search ? `${section.offsetHeight}px` : "";
  fill(byId("tabs"), tabs);
  drawTable(shown);
}

/** @type {() => import("./state.js").Match[]} */
export const tableMatches = () =>
  allTables()
    .filter((table) => matchingRows(table).length > 0)
    .map((table) => ({ view: "tables", show: () => update({ table: table.name }) }));

/** @type {() => void} */
export const showTables = () => watch(["selection", "search", "table"], drawTables);
