// The chosen function, beside the call tree: its row of `wall_sum`, its callers and callees, and its text.
import { navigate } from "./address.js";
import { button, byId, element, fill, meter, nameElement, timeElement } from "./dom.js";
import { factLine } from "./format.js";
import { isKind, neighboursOf } from "./frames.js";
import { goToSpan, longestSpanIn } from "./links.js";
import { nameOf, run } from "./model.js";
import { state, watch } from "./state.js";
import { functionRows, meaningOf, metricName, rowOf, sharesOf, wallOf, weigh } from "./sums.js";

/** @typedef {import("./model.js").Times} Times */

const MOST_NEIGHBOURS = 50;

/** With no function chosen, it is the one with the most time of its own.
 * @type {() => number} */
function shownFunction() {
  if (state.chosen >= 0) return state.chosen;
  const rows = [...functionRows()].filter(([fn]) => isKind(fn, "code"));
  if (rows.length === 0) return -1;
  const [fn] = rows.reduce((best, row) => (weigh(row[1].own) > weigh(best[1].own) ? row : best));
  return fn;
}

/** @type {(fn: number) => HTMLElement} */
function functionFigures(fn) {
  const { all, own } = rowOf(fn);
  const self = isKind(fn, "call") ? {} : { Self: wallOf(own) };
  const figures = Object.entries({
    Total: wallOf(all),
    ...self,
    CPU: all.cpu,
    Wait: all.wait,
    Idle: all.idle,
  });
  return element(
    "dl",
    "figures",
    ...figures.map(([name, ns]) => element("div", "", element("dt", "", name), timeElement("dd", "", ns))),
  );
}

/** @type {(title: string, others: Map<number, Times>, whole: number) => HTMLElement} */
function neighbourList(title, others, whole) {
  const ranked = [...others]
    .filter(([, times]) => weigh(times) > 0)
    .sort((a, b) => weigh(b[1]) - weigh(a[1]));
  const rows = ranked.slice(0, MOST_NEIGHBOURS).map(([fn, times]) => {
    const go = () => {
      navigate({ chosen: fn });
      const next = byId("panel").querySelector(`.${title.toLowerCase()} button`);
      (next instanceof HTMLElement ? next : byId("panel")).focus({ preventScroll: true });
    };
    const link = button(isKind(fn, "call") ? "link name call" : "link name", go, nameOf(fn));
    link.title = nameOf(fn);
    return element(
      "div",
      "neighbour",
      link,
      timeElement("span", "", weigh(times)),
      meter(sharesOf(times), whole),
    );
  });
  const rest =
    ranked.length === 0 ? "none" : ranked.length > rows.length && `${ranked.length - rows.length} more`;
  return element("div", title.toLowerCase(), element("h3", "", title), ...rows, element("p", "muted", rest));
}

/** @type {(listing: import("./model.js").Listing) => HTMLElement} */
function listingView({ file, warning, lines }) {
  const rows = lines.map(({ number, selfNs, totalNs, percent, text }, index) => {
    const row = element(
      "tr",
      index > 0 && lines[index - 1].number + 1 < number ? "after-gap" : "",
      element("td", "number", totalNs > 0 && `${percent.toFixed(1)}%`),
      selfNs > 0 ? timeElement("td", "number", selfNs) : element("td", ""),
      element("td", "number muted", number > 0 && `${number}`),
      element("td", "text", text ?? (number === 0 && "(no line)")),
    );
    row.style.setProperty("--share", `${percent}%`);
    return row;
  });
  const headings = ["Share", "Self", "Line", "Text"].map((title) =>
    element("th", title === "Text" ? "" : "number", title),
  );
  const table = element(
    "table",
    "",
    element("thead", "", element("tr", "", ...headings)),
    element("tbody", "", ...rows),
  );
  return element(
    "div",
    "listing",
    element("h3", "", `${file || "Source"}, over the whole run`),
    warning && element("p", "notice", warning),
    file && Object.assign(element("div", "scrolls", table), { tabIndex: 0 }),
  );
}

/** @type {() => void} */
function drawPanel() {
  const fn = shownFunction();
  fill(byId("listings"), run.listings.filter((listing) => fn >= 0 && listing.fn === fn).map(listingView));
  if (fn < 0) return fill(byId("panel"), []);
  const { name, module } = run.functions[fn];
  const meaning = meaningOf(fn);
  const { source, all } = rowOf(fn);
  const { callers, callees } = neighboursOf(fn);
  const span = longestSpanIn(fn);
  fill(byId("panel"), [
    nameElement("div", "title", name),
    element("div", "muted place", meaning ? `Time ${meaning}.` : factLine([source, module])),
    functionFigures(fn),
    weigh(all) < wallOf(all) &&
      element("p", "hint", `These have all kinds of time. The tree and the lists have only ${metricName()}.`),
    span >= 0 && button("", () => goToSpan(span), "Its longest call in the timeline"),
    !meaning && neighbourList("Callers", callers, weigh(all)),
    !meaning && neighbourList("Callees", callees, weigh(all)),
  ]);
}

/** @type {() => void} */
export const showPanel = () => watch(["metric", "selection", "chosen"], drawPanel);
