// Keeps the state in the address, so that a link can name a view and Back returns to the one before.
import { byId } from "./dom.js";
import { run, spans } from "./model.js";
import { INITIAL, state, update, watch } from "./state.js";

/** @typedef {import("./state.js").State} State */

/** Browsers limit how often the address may change. */
const SAVE_AFTER_MS = 200;
const METRIC_NAMES = /** @type {const} */ (["busy", "wall", "cpu", "wait"]);
const BYTES_NAMES = /** @type {const} */ (["live", "peak", "allocated"]);
const PLAIN_PARTS = /** @type {const} */ ([
  "view",
  "metric",
  "inverted",
  "search",
  "zoom",
  "shown",
  "span",
  "row",
  "hidesPath",
  "loop",
  "round",
  "bytes",
  "bytesZoom",
  "memoryChart",
  "table",
]);

let saveTimer = 0;

/** @type {() => string} */
function addressOfState() {
  const fields = new URLSearchParams();
  for (const part of PLAIN_PARTS)
    if (`${state[part]}` !== `${INITIAL[part]}`) fields.set(part, `${state[part]}`);
  if (state.chosen >= 0) {
    fields.set("function", run.functions[state.chosen].name);
    fields.set("module", run.functions[state.chosen].module);
  }
  if (state.selection?.tracks) fields.set("tracks", `${state.selection.tracks}`);
  if (state.selection?.stretch) fields.set("stretch", `${state.selection.stretch}`);
  return `#${fields}`.replaceAll("%2C", ",");
}

/** What a link gets wrong keeps its initial value.
 * @type {() => Omit<State, "dark">} */
function stateOfAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  // An empty text would be read as the number 0, whereas "x" gives no number.
  /** @type {(name: string) => number[]} */
  const numbers = (name) => (fields.get(name) || "x").split(",").map(Number).filter(Number.isSafeInteger);
  /** @type {(name: string, count: number) => number} */
  const index = (name, count) => numbers(name).find((number) => number >= 0 && number < count) ?? -1;
  /** @type {(name: string) => import("./state.js").Stretch | null} */
  const stretchIn = (name) => {
    const [from, to] = numbers(name);
    return from >= 0 && from < to ? [from, to] : null;
  };
  const tracks = numbers("tracks").filter((track) => track in run.tracks);
  const stretch = stretchIn("stretch");
  /** @type {(known: import("./model.js").NamedFunction) => boolean} */
  const isChosen = ({ name, module }) =>
    name === fields.get("function") && module === (fields.get("module") ?? module);
  return {
    view: fields.get("view") ?? INITIAL.view,
    metric: METRIC_NAMES.find((metric) => metric === fields.get("metric")) ?? INITIAL.metric,
    inverted: fields.get("inverted") === "true",
    search: fields.get("search") ?? INITIAL.search,
    selection: tracks.length || stretch ? { tracks: tracks.length ? tracks : null, stretch } : null,
    chosen: run.functions.findIndex(isChosen),
    zoom: numbers("zoom"),
    shown: stretchIn("shown"),
    span: index("span", spans.track.length),
    row: index("row", Infinity),
    hidesPath: fields.get("hidesPath") === "true",
    loop: index("loop", run.loops.charts.length),
    round: index("round", Infinity),
    bytes: BYTES_NAMES.find((metric) => metric === fields.get("bytes")) ?? INITIAL.bytes,
    bytesZoom: numbers("bytesZoom"),
    memoryChart: index("memoryChart", run.memory.charts.length),
    table: fields.get("table") ?? INITIAL.table,
  };
}

/** @type {(method: "pushState" | "replaceState") => void} */
function saveAddress(method) {
  clearTimeout(saveTimer);
  try {
    history[method]({ isOurs: true }, "", addressOfState());
  } catch {
    // Viewers that show the page in a sandbox, as mail programs do, have no history.
  }
}

/** @type {(view: string) => HTMLElement | null} */
export const sectionOf = (view) => byId(`${view}-section`);

/** @type {(view: string) => void} */
export function focusView(view) {
  const section = sectionOf(view);
  const target = section?.querySelector("[data-focus]") ?? section;
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/** A change that Back undoes. With a `view`, it also takes the reader and the keyboard's focus there.
 * @type {(change: Partial<State>) => void} */
export function navigate(change) {
  const before = addressOfState();
  saveAddress("replaceState");
  update(change);
  if (addressOfState() !== before) saveAddress("pushState");
  if (!change.view) return;
  sectionOf(change.view)?.scrollIntoView();
  focusView(change.view);
}

/** Call it before the views are drawn.
 * @type {() => void} */
export const readAddress = () => update(stateOfAddress());

/** Call it once they are.
 * @type {() => void} */
export function followAddress() {
  sectionOf(state.view)?.scrollIntoView();
  addEventListener("popstate", (event) => {
    readAddress();
    // The browser itself scrolls back to where the reader has been before.
    if (!event.state?.isOurs) sectionOf(state.view)?.scrollIntoView();
  });
  watch([...PLAIN_PARTS, "chosen", "selection"], () => {
    clearTimeout(saveTimer);
    if (addressOfState() !== (location.hash || "#"))
      saveTimer = setTimeout(saveAddress, SAVE_AFTER_MS, "replaceState");
  });
}
