// The call tree.
import { byId, element, fill, meter, onKeys, pointAt, setAttributes, timeElement } from "./dom.js";
import { clamp } from "./format.js";
import { isKind, matchingFunctions, pathsTo, rootFrame } from "./frames.js";
import { nameOf } from "./model.js";
import { state, update, watch } from "./state.js";
import { metricName, sharesOf, weigh } from "./sums.js";
import { noSamples } from "./time_flame.js";

/**
 * @typedef {import("./frames.js").Frame} Frame
 * @typedef {{frame: Frame, key: string, depth: number, isOpen: boolean, view: HTMLElement}} TreeRow
 */

/** A branch starts open if it has this share of the time, while the tree has no more than so many rows. */
const OPEN_SHARE = 0.05;
const MOST_ROWS_AT_FIRST = 1000;
const MOST_TREE_MATCHES = 200;
/** In pixels, as is the next. */
const TREE_ROW_HEIGHT = 24;
const WIDEST_INDENT = 12;
/** The part of the names' column that indentation may take. */
const INDENT_SHARE = 0.3;

/** The branches that the reader opened or closed, by key. @type {Map<string, boolean>} */
const toggled = new Map();
/** @type {TreeRow[]} */
let treeRows = [];
let rowCursor = 0;

/** @type {(path: number[]) => string} */
const keyOf = (path) => [state.inverted ? "callers" : "callees", ...path].join("/");

/** @type {(row: Omit<TreeRow, "view">, index: number) => HTMLElement} */
function treeRowView({ frame, depth, isOpen }, index) {
  const hasChildren = frame.children().length > 0;
  const twisty = element("span", "twisty", hasChildren && (isOpen ? "▾" : "▸"));
  twisty.ariaHidden = "true";
  twisty.onclick = () => setOpen(index, !isOpen);
  const name = element("span", isKind(frame.fn, "call") ? "name call" : "name", twisty, nameOf(frame.fn));
  name.title = nameOf(frame.fn);
  const times = [frame.size, weigh(frame.own)].map((ns) =>
    ns > 0 ? timeElement("span", "", ns) : element("span", ""),
  );
  const view = element("div", "tree-row", name, ...times, meter(sharesOf(frame.all), rootFrame().size));
  view.style.setProperty("--depth", `${depth}`);
  setAttributes(view, {
    role: "treeitem",
    "aria-level": depth + 1,
    ...(hasChildren && { "aria-expanded": isOpen }),
  });
  view.onclick = () => moveToRow(index);
  return view;
}

/** @type {() => void} */
function drawTree() {
  const cursorKey = treeRows[rowCursor]?.key;
  treeRows = [];
  /** @type {(parent: Frame, above: string, depth: number) => {frame: Frame, key: string, depth: number}[]} */
  const below = (parent, above, depth) =>
    parent
      .children()
      .map((frame) => ({ frame, key: `${above}/${frame.fn}`, depth }))
      .reverse();
  const pending = below(rootFrame(), keyOf([]), 0);
  for (let next = pending.pop(); next; next = pending.pop()) {
    const { frame, key, depth } = next;
    const startsOpen = frame.size >= rootFrame().size * OPEN_SHARE && treeRows.length < MOST_ROWS_AT_FIRST;
    const row = { ...next, isOpen: frame.children().length > 0 && (toggled.get(key) ?? startsOpen) };
    treeRows.push({ ...row, view: treeRowView(row, treeRows.length) });
    if (row.isOpen) for (const child of below(frame, key, depth + 1)) pending.push(child);
  }
  const tree = byId("tree");
  const { scrollTop } = tree;
  fill(tree, treeRows.length ? treeRows.map((row) => row.view) : [noSamples()]);
  tree.scrollTop = scrollTop;
  tree.setAttribute("role", treeRows.length ? "tree" : "group");
  tree.removeAttribute("aria-activedescendant");
  const cursorIndex = treeRows.findIndex((row) => row.key === cursorKey);
  pointAtRow(Math.max(0, cursorIndex));
  byId("tree-status").textContent =
    `${metricName()}${state.selection ? " in the selection" : ""}${state.inverted ? ", inverted" : ""}`;
  markTree();
}

/** Indents the rows that are in view from the least deep of them, so that any depth leaves room for the names.
 * @type {() => void} */
function indentTree() {
  const tree = byId("tree");
  const first = Math.floor(tree.scrollTop / TREE_ROW_HEIGHT);
  const inView = treeRows.slice(first, first + Math.ceil(tree.clientHeight / TREE_ROW_HEIGHT) + 1);
  if (inView.length === 0) return;
  const depths = inView.map((row) => row.depth);
  const least = Math.min(...depths);
  const room = (inView[0].view.firstElementChild?.clientWidth ?? 0) * INDENT_SHARE;
  tree.style.setProperty("--least-depth", `${least}`);
  tree.style.setProperty("--indent", `${clamp(room / (Math.max(...depths) - least), 0, WIDEST_INDENT)}px`);
  byId("tree-depth").textContent = least > 0 ? `, from depth ${least + 1}` : "";
}

/** @type {() => void} */
function markTree() {
  for (const { frame, view } of treeRows) {
    view.classList.toggle("match", matchingFunctions()[frame.fn]);
    view.classList.toggle("chosen", frame.fn === state.chosen);
  }
}

/** @type {(index: number) => void} */
function pointAtRow(index) {
  rowCursor = index;
  if (treeRows[index]) pointAt(byId("tree"), treeRows[index].view);
  indentTree();
}

/** @type {(index: number) => void} */
function moveToRow(index) {
  if (!treeRows[index]) return;
  pointAtRow(index);
  update({ chosen: treeRows[index].frame.fn });
}

/** @type {(index: number, isOpen: boolean) => void} */
function setOpen(index, isOpen) {
  if (!treeRows[index]) return;
  toggled.set(treeRows[index].key, isOpen);
  rowCursor = index;
  drawTree();
}

/** Opens the branches above a row, and scrolls to it.
 * @type {(path: number[]) => void} */
function revealRow(path) {
  const indexOfRow = () => treeRows.findIndex((row) => row.key === keyOf(path));
  if (indexOfRow() < 0) {
    for (let depth = 1; depth < path.length; depth++) toggled.set(keyOf(path.slice(0, depth)), true);
    drawTree();
  }
  const index = indexOfRow();
  if (index < 0) return;
  byId("tree").scrollTop = (index + 0.5) * TREE_ROW_HEIGHT - byId("tree").clientHeight / 2;
  pointAtRow(index);
}

/** @type {() => void} */
function revealChosen() {
  if (state.chosen < 0 || treeRows[rowCursor]?.frame.fn === state.chosen) return;
  const zoomed = state.zoom.filter((step) => step >= 0);
  const [path] =
    zoomed[zoomed.length - 1] === state.chosen ? [zoomed] : pathsTo((fn) => fn === state.chosen, 1);
  if (path) revealRow(path);
}

/** @type {() => void} */
function closeOrLeave() {
  const row = treeRows[rowCursor];
  if (row?.isOpen) return setOpen(rowCursor, false);
  const parent = row?.key.slice(0, row.key.lastIndexOf("/"));
  moveToRow(treeRows.findIndex((other) => other.key === parent));
}

/** @type {() => import("./state.js").Match[]} */
export function treeMatches() {
  /** @type {(path: number[]) => void} */
  const show = (path) => {
    revealRow(path);
    update({ chosen: path[path.length - 1] });
  };
  return pathsTo((fn) => matchingFunctions()[fn], MOST_TREE_MATCHES).map((path) => ({
    view: "tree",
    show: () => show(path),
  }));
}

/** @type {() => void} */
export function showTree() {
  onKeys(byId("tree"), {
    arrowup: () => moveToRow(rowCursor - 1),
    arrowdown: () => moveToRow(rowCursor + 1),
    arrowleft: closeOrLeave,
    arrowright: () => (treeRows[rowCursor]?.isOpen ? moveToRow(rowCursor + 1) : setOpen(rowCursor, true)),
    enter: () => moveToRow(rowCursor),
  });
  byId("tree").onscroll = indentTree;
  addEventListener("resize", indentTree);
  watch(["metric", "inverted", "selection"], drawTree);
  watch(["metric", "inverted", "selection", "chosen"], revealChosen);
  watch(["search", "chosen"], markTree);
}
