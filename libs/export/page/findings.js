// The findings, each with its saving, and where each leads.
import { navigate, sectionOf } from "./address.js";
import { button, byId, element, fill, meter, nameElement, timeElement } from "./dom.js";
import { brief } from "./format.js";
import { goToFunctionInRun, goToSpan, longestSpan } from "./links.js";
import { atRoundOf } from "./loops.js";
import { atHolder } from "./memory.js";
import { run, spans } from "./model.js";
import { matches, watch } from "./state.js";

/** @typedef {import("./model.js").Finding} Finding */

/** By kind: its name, and the table that it leads to if it has no function.
 * @type {Record<string, {name: string, table?: string, isComputing?: boolean}>} */
const FINDING_KINDS = {
  cpu: { name: "CPU", isComputing: true },
  stage: { name: "Stage", isComputing: true },
  imbalance: { name: "Uneven", isComputing: true },
  spin: { name: "Spin", table: "thread_sum", isComputing: true },
  slow: { name: "Slow call", isComputing: true },
  late: { name: "Late", table: "loop_sum" },
  lock: { name: "Lock", table: "lock_sum" },
  file: { name: "File", table: "file_sum" },
  import: { name: "Import", table: "import_sum" },
  sync: { name: "GPU wait", table: "cuda_api_sum" },
  launch: { name: "Launches", table: "cuda_gpu_kern_sum" },
  allocation: { name: "Allocation", table: "cuda_api_sum" },
  copy: { name: "Copy", table: "cuda_gpu_mem_time_sum" },
  gpu: { name: "Idle GPU", table: "cuda_gpu_kern_sum" },
  kernel: { name: "Kernel", table: "cuda_gpu_kern_sum", isComputing: true },
  rank: { name: "Rank", table: "rank_sum" },
  mpi: { name: "MPI", table: "mpi_sum" },
  sleep: { name: "Sleep" },
  wait: { name: "Wait" },
  killed: { name: "Killed" },
  leak: { name: "Leak" },
  growth: { name: "Growth" },
  peak: { name: "Peak" },
  cache: { name: "Cache" },
};

/** @type {(finding: Finding) => boolean} */
const isAboutMemory = ({ ns }) => ns === 0;

/** @type {(finding: Finding) => void} */
function goToMemory({ kind, fn }) {
  const memoryChart = run.memory.charts.findIndex((chart) =>
    kind === "killed" ? chart.isKilled : chart.grows,
  );
  navigate(fn < 0 ? { view: "memory", memoryChart } : atHolder(fn, kind === "peak" ? "peak" : "live"));
}

/** @type {(finding: Finding) => void} */
function follow(finding) {
  const { kind, name, fn } = finding;
  if (isAboutMemory(finding)) return goToMemory(finding);
  const round = kind === "late" || kind === "slow" ? atRoundOf(finding) : null;
  if (round) {
    navigate({ ...round, view: "loops", chosen: fn, metric: "busy", zoom: [] });
    return sectionOf("loops")
      ?.querySelector("[data-focus]")
      ?.closest(".chart")
      ?.scrollIntoView({ block: "nearest" });
  }
  /** @type {(span: number) => boolean} */
  const isItsWork = (span) =>
    run.tracks[spans.track[span]].tid === null && (kind === "gpu" || run.texts[spans.name[span]] === name);
  const work = kind === "kernel" || kind === "gpu" ? longestSpan(isItsWork) : -1;
  if (work >= 0) goToSpan(work);
  else if (fn >= 0) goToFunctionInRun(fn);
  else navigate({ view: "tables", table: FINDING_KINDS[kind]?.table ?? "wall_sum", selection: null });
}

/** Sets the function's name apart, and shortens it if it is very long.
 * @type {(line: string, name: string) => import("./dom.js").Child[]} */
function sentenceWith(line, name) {
  const at = name === "" ? -1 : line.indexOf(name);
  return at < 0 ? [line] : [line.slice(0, at), nameElement("code", "", name), line.slice(at + name.length)];
}

/** @type {(finding: Finding) => HTMLElement} */
function savingOf({ saving, savesNothing }) {
  if (!saving) return element("span", "saving muted", savesNothing && "saves no wall time");
  const figure = element(
    "span",
    "",
    element("small", "muted", `${run.savingsMeaning} `),
    element("b", "", saving.time),
    ` ${saving.percent.toFixed(0)}%`,
  );
  return element("span", "saving", figure, meter([["gain", saving.percent]], 100));
}

/** @type {(finding: Finding) => HTMLElement} */
function findingView(finding) {
  const { kind, name, ns, lines, advice } = finding;
  const known = FINDING_KINDS[kind] ?? { name: kind };
  const text = element(
    "span",
    "told",
    element("span", "sentence", ...sentenceWith(lines.join(", "), name)),
    element("small", "advice", name ? advice.split(name).join(brief(name)) : advice),
  );
  const cells = [
    element("span", "kind", known.name),
    text,
    isAboutMemory(finding) ? element("span", "cost") : timeElement("span", "cost", ns),
    savingOf(finding),
  ];
  const timeTone = known.isComputing ? "cpu" : "wait";
  const tone = isAboutMemory(finding) ? "heap" : timeTone;
  return button(`finding ${tone}`, () => follow(finding), ...cells);
}

const findingViews = run.findings.map(findingView);

/** @type {(finding: Finding) => boolean} */
const isMatchingFinding = ({ lines }) => lines.some(matches);

/** @type {() => import("./state.js").Match[]} */
export function findingMatches() {
  /** @type {(shown: HTMLElement) => void} */
  const show = (shown) => {
    for (const view of findingViews) view.toggleAttribute("data-focus", view === shown);
    shown.scrollIntoView({ block: "nearest" });
  };
  return findingViews
    .filter((_, index) => isMatchingFinding(run.findings[index]))
    .map((view) => ({ view: "findings", show: () => show(view) }));
}

/** @type {() => void} */
export function showFindings() {
  const items = findingViews.map((view) => element("li", "", view));
  fill(byId("finding-list"), items.length ? items : [element("li", "empty", "Nothing stands out.")]);
  byId("finding-list").classList.toggle(
    "has-savings",
    run.findings.some(({ saving, savesNothing }) => saving || savesNothing),
  );
  byId("findings-status").textContent = items.length ? run.findingsPreamble : "";
  watch(["search"], () => {
    for (const [index, view] of findingViews.entries())
      view.classList.toggle("match", isMatchingFinding(run.findings[index]));
  });
}
