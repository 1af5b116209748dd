// The search box. Typing marks what matches, and Enter steps through the matches of all views.
import { focusView, sectionOf } from "./address.js";
import { byId } from "./dom.js";
import { findingMatches } from "./findings.js";
import { grouped } from "./format.js";
import { loopMatches } from "./loops.js";
import { memoryMatches } from "./memory.js";
import { derived, state, update, watch } from "./state.js";
import { tableMatches } from "./tables.js";
import { flameMatches } from "./time_flame.js";
import { timelineMatches } from "./timeline.js";
import { treeMatches } from "./tree.js";

/** @type {(keyof import("./state.js").State)[]} */
const SEARCH_DEPENDS_ON = ["search", "selection", "metric", "inverted"];
/** A section that ends higher than this many pixels has been scrolled past. */
const SCROLLED_PAST = 150;

const searchBox = /** @type {HTMLInputElement} */ (byId("search"));

/** In the order of the page. */
const FINDERS = [
  findingMatches,
  flameMatches,
  timelineMatches,
  loopMatches,
  treeMatches,
  memoryMatches,
  tableMatches,
];

const allMatches = derived(SEARCH_DEPENDS_ON, () =>
  state.search === "" ? [] : FINDERS.flatMap((find) => find()),
);
let matchCursor = -1;

/** Like a browser's own search, the first step starts from where the reader is.
 * @type {(step: number) => void} */
function stepToMatch(step) {
  const found = allMatches();
  if (found.length === 0) {
    byId("search-status").textContent = state.search && "no match";
    return;
  }
  const nearest = found.findIndex(
    ({ view }) => (sectionOf(view)?.getBoundingClientRect().bottom ?? 0) > SCROLLED_PAST,
  );
  const next = matchCursor < 0 ? Math.max(0, nearest) + Math.min(0, step) : matchCursor + step;
  matchCursor = (next + found.length) % found.length;
  const { view, show } = found[matchCursor];
  sectionOf(view)?.scrollIntoView();
  update({ view });
  show();
  byId("search-status").textContent = `${grouped(matchCursor + 1)} of ${grouped(found.length)}`;
}

/** @type {() => void} */
export function focusSearch() {
  searchBox.focus({ preventScroll: true });
  searchBox.select();
}

/** @type {() => void} */
export function showSearch() {
  searchBox.oninput = () => update({ search: searchBox.value.trim() });
  searchBox.onkeydown = (event) => {
    event.stopPropagation();
    if (event.key === "Enter") stepToMatch(event.shiftKey ? -1 : 1);
    if (event.key !== "Escape" || matchCursor < 0) return;
    // It leaves for the match, and keeps the search.
    event.preventDefault();
    focusView(allMatches()[matchCursor].view);
  };
  watch(SEARCH_DEPENDS_ON, () => {
    matchCursor = -1;
    byId("search-status").textContent = state.search && "Enter steps";
    if (searchBox.value.trim() !== state.search) searchBox.value = state.search;
  });
}
