// The heading, the notes and the last lines.
import { byId, element, fill, timeElement } from "./dom.js";
import { brief, duration, factLine, grouped, size } from "./format.js";
import { run } from "./model.js";

/** @type {() => void} */
function showHeading() {
  const hosts = run.hosts.length > 3 ? `${grouped(run.hosts.length)} hosts` : brief(run.hosts.join(", "));
  const started = new Date(run.startedMs).toLocaleString(undefined, {
    dateStyle: "medium",
    timeStyle: "short",
  });
  Object.assign(byId("command"), { textContent: run.command, title: run.command });
  byId("origin").textContent = factLine([hosts, run.processor, started, run.statuses.join(", ")]);
  /** @type {(count: number) => HTMLElement} */
  const countElement = (count) => element("dd", "", grouped(count));
  const processes = new Set(run.tracks.map((track) => track.process)).size;
  const isPartOfTime = duration(run.recordedNs) !== duration(run.durationNs);
  /** @type {[string, HTMLElement | false][]} */
  const figures = [
    [isPartOfTime ? "Whole run" : "Wall time", timeElement("dd", "", run.durationNs)],
    ["In this page", isPartOfTime && timeElement("dd", "", run.recordedNs)],
    ["CPU time", timeElement("dd", "", run.cpuNs)],
    ["Peak memory", run.peakResidentBytes !== null && element("dd", "", size(run.peakResidentBytes))],
    ["Threads", countElement(run.tracks.filter((track) => track.tid !== null).length)],
    ["Processes", processes > run.files.length && countElement(processes)],
    ["Runs", run.files.length > 1 && countElement(run.files.length)],
  ];
  fill(
    byId("figures"),
    figures.map(([name, value]) => value && element("div", "", element("dt", "", name), value)),
  );
  const filters = run.filters.map((filter) => filter.join(" ")).join(" ");
  byId("filters").hidden = filters === "";
  fill(byId("filters"), [
    "This page holds only the part of the run that was chosen with ",
    element("code", "", filters),
    ".",
  ]);
}

/** @type {() => void} */
export function showOverview() {
  showHeading();
  /** @type {(line: string) => boolean} */
  const isNote = (line) => line.startsWith("Note: ");
  fill(
    byId("warnings"),
    run.verdict.filter(isNote).map((line) => element("p", "notice", line)),
  );
  const last = [...run.verdict.filter((line) => !isNote(line)), `Made by jtrace ${run.version}.`];
  fill(
    byId("verdict"),
    last.map((line) => element("p", "", line)),
  );
}
