// The heading, the findings and the last lines.
import { button, byId, duration, element, fill, grouped, meter } from "./dom.js";
import { run } from "./model.js";
import { update } from "./state.js";

/** @type {(finding: import("./model.js").Finding) => HTMLElement} */
function findingRow({ kind, name, ns, lines }) {
  const [first, ...rest] = lines;
  const at = name === "" ? -1 : first.indexOf(name);
  const sentence =
    at < 0 ? [first] : [first.slice(0, at), element("code", "", name), first.slice(at + name.length)];
  const tone = ["cpu", "slow", "kernel"].includes(kind) ? "cpu" : "wait";
  const show = () => {
    update({ chosen: run.functions.findIndex((place) => place.name === name), selection: null });
    byId("tree-section").scrollIntoView();
  };
  const cells = [
    element("span", "kind", kind),
    element("span", "", ...sentence, ...rest.map((line) => element("small", "", line))),
    element("b", "", duration(ns)),
    meter([[tone, ns]], Math.max(...run.findings.map((finding) => finding.ns))),
  ];
  return element("li", "", button(`finding ${tone}`, show, ...cells));
}

/** @type {() => void} */
export function showOverview() {
  const hosts = run.hosts.length > 3 ? `${grouped(run.hosts.length)} hosts` : run.hosts.join(", ");
  const started = new Date(run.startedMs).toLocaleString(undefined, {
    dateStyle: "medium",
    timeStyle: "short",
  });
  byId("command").textContent = run.command;
  byId("origin").textContent = [hosts, run.processor, started, run.statuses.join(", ")]
    .filter(Boolean)
    .join(" · ");
  const figures = [
    ["Wall time", duration(run.durationNs)],
    ["CPU time", duration(run.cpuNs)],
    ["Threads", grouped(run.tracks.filter((track) => track.tid !== null).length)],
    ...(run.runs > 1 ? [["Runs", grouped(run.runs)]] : []),
  ];
  fill(
    byId("figures"),
    figures.map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value))),
  );
  const rows = run.findings.map(findingRow);
  fill(byId("finding-list"), rows.length ? rows : [element("li", "empty", "Nothing stands out.")]);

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
