// The call tree, and the callers and callees of the chosen function.
import { button, byId, duration, element, fill, onKeys, pointAt } from "./dom.js";
import {
  byFunction,
  describeFunction,
  nameOf,
  neighboursOf,
  noSamples,
  rootFrame,
  sums,
  timeMeter,
  weigh,
} from "./profile.js";
import { matches, state, update, watch } from "./state.js";

/** @typedef {{frame: import("./profile.js").Frame, path: string, isOpen: boolean, view: HTMLElement}} TreeRow */

/** A branch starts open if it has this share of the time. */
const OPEN_SHARE = 0.05;
const MOST_NEIGHBOURS = 50;

/** The branches that the reader opened or closed, by path. @type {Map<string, boolean>} */
const toggled = new Map();
/** @type {TreeRow[]} */
let treeRows = [];
let rowCursor = 0;

/** @type {(parent: import("./profile.js").Frame, above: string, depth: number) => void} */
function addTreeRows(parent, above, depth) {
  const whole = weigh(sums.all[0]);
  for (const frame of parent.children()) {
    const [path, index, hasChildren] = [`${above}/${frame.fn}`, treeRows.length, frame.children().length > 0];
    const isOpen = hasChildren && (toggled.get(path) ?? weigh(frame.all) >= whole * OPEN_SHARE);
    const twisty = element("span", "twisty", hasChildren && (isOpen ? "▾" : "▸"));
    twisty.style.marginLeft = `${Math.min(depth, 24) * 12}px`;
    twisty.onclick = () => setOpen(index, !isOpen);
    const times = [frame.all, frame.own].map((times) =>
      element("span", "", weigh(times) >= 1 && duration(weigh(times))),
    );
    const view = element(
      "div",
      "tree-row",
      element("span", "name", twisty, nameOf(frame.fn)),
      ...times,
      timeMeter(frame.all, whole),
    );
    view.title = nameOf(frame.fn);
    view.setAttribute("role", "treeitem");
    view.setAttribute("aria-level", `${depth + 1}`);
    if (hasChildren) view.setAttribute("aria-expanded", `${isOpen}`);
    view.onclick = () => moveToRow(index);
    treeRows.push({ frame, path, isOpen, view });
    if (isOpen) addTreeRows(frame, path, depth + 1);
  }
}

/** @type {() => void} */
function drawTree() {
  treeRows = [];
  addTreeRows(rootFrame(), state.inverted ? "callers" : "callees", 0);
  fill(byId("tree"), treeRows.length ? treeRows.map((row) => row.view) : [noSamples()]);
  rowCursor = Math.max(0, Math.min(rowCursor, treeRows.length - 1));
  if (treeRows.length) pointAt(byId("tree"), treeRows[rowCursor].view);
  const kind = state.metric === "cpu" ? "CPU" : state.metric;
  byId("tree-status").textContent =
    `${kind} time${state.selection ? " in the selection" : ""}${state.inverted ? ", inverted" : ""}`;
  markTree();
}

/** @type {() => void} */
function markTree() {
  for (const { frame, view } of treeRows) {
    view.classList.toggle("match", matches(nameOf(frame.fn)));
    view.classList.toggle("chosen", frame.fn === state.chosen);
  }
}

/** @type {(index: number) => void} */
function moveToRow(index) {
  if (!treeRows[index]) return;
  rowCursor = index;
  pointAt(byId("tree"), treeRows[index].view);
  update({ chosen: treeRows[index].frame.fn });
}

/** @type {(index: number, isOpen: boolean) => void} */
function setOpen(index, isOpen) {
  if (!treeRows[index]) return;
  toggled.set(treeRows[index].path, isOpen);
  drawTree();
}

/** @type {() => void} */
function closeOrLeave() {
  const row = treeRows[rowCursor];
  if (row?.isOpen) return setOpen(rowCursor, false);
  const parent = row?.path.slice(0, row.path.lastIndexOf("/"));
  moveToRow(treeRows.findIndex((other) => other.path === parent));
}

/** With no function chosen, it shows the one with the most time of its own.
 * @type {() => void} */
function drawNeighbours() {
  const [panel, functions] = [byId("neighbours"), byFunction()];
  if (treeRows.length === 0) return fill(panel, []);
  const hottest = functions.reduce(
    (best, { charged }, fn) => (weigh(charged) > weigh(functions[best].charged) ? fn : best),
    0,
  );
  const shown = state.chosen < 0 ? hottest : state.chosen;
  const { all, own } = functions[shown];
  /** @type {(title: string, others: Map<number, import("./profile.js").Times>) => HTMLElement} */
  const list = (title, others) => {
    const ranked = [...others]
      .filter(([, times]) => weigh(times) > 0)
      .sort((a, b) => weigh(b[1]) - weigh(a[1]));
    const rows = ranked.slice(0, MOST_NEIGHBOURS).map(([fn, times]) => {
      const go = () => {
        update({ chosen: fn });
        panel.querySelector("button")?.focus({ preventScroll: true });
      };
      const cells = [button("link name", go, nameOf(fn)), element("span", "", duration(weigh(times)))];
      return element("div", "neighbour", ...cells, timeMeter(times, weigh(all)));
    });
    const rest =
      ranked.length === 0 ? "none" : ranked.length > rows.length && `${ranked.length - rows.length} more`;
    return element(
      "div",
      title.toLowerCase(),
      element("h3", "", title),
      ...rows,
      element("p", "muted", rest),
    );
  };
  const { callers, callees } = neighboursOf(shown);
  fill(panel, [...describeFunction(shown, all, own), list("Callers", callers), list("Callees", callees)]);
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
  watch(["metric", "inverted", "selection"], drawTree);
  watch(["search", "chosen"], markTree);
  watch(["metric", "selection", "chosen"], drawNeighbours);
}
