// Starts the views, and wires the controls that they share.
import { followAddress, navigate, readAddress, sectionOf } from "./address.js";
import { byId } from "./dom.js";
import { showFindings } from "./findings.js";
import { showLoops } from "./loops.js";
import { showMemory } from "./memory.js";
import { showOverview } from "./overview.js";
import { showPanel } from "./panel.js";
import { focusSearch, showSearch } from "./search.js";
import { selectionLabel } from "./selection.js";
import { state, watch } from "./state.js";
import { showTables } from "./tables.js";
import { showTheme } from "./theme.js";
import { showTimeFlame } from "./time_flame.js";
import { showTimeline } from "./timeline.js";
import { showTree } from "./tree.js";

/** @type {() => void} */
function showBar() {
  for (const link of byId("bar").querySelectorAll("a")) {
    const view = link.hash.replace("#view=", "");
    link.hidden = sectionOf(view)?.hidden ?? true;
    link.onclick = (event) => {
      event.preventDefault();
      navigate({ view });
    };
  }
  const clearSelection = () => navigate({ selection: null, span: -1, row: -1, round: -1 });
  byId("selection").onclick = clearSelection;
  watch(["selection"], () => {
    byId("selection").hidden = !state.selection;
    byId("selection").textContent = state.selection && `✕ ${selectionLabel(state.selection)}`;
  });
  document.onkeydown = (event) => {
    if (event.key === "Escape") clearSelection();
    if (event.key !== "/") return;
    event.preventDefault();
    focusSearch();
  };
}

showTheme();
readAddress();
// Until here the summary as text stands in, so a browser that cannot run this still shows the findings.
byId("bar").hidden = false;
byId("page").hidden = false;
byId("plain").removeAttribute("open");
showOverview();
showFindings();
showTimeFlame();
showTimeline();
showLoops();
showTree();
showPanel();
showMemory();
showTables();
showSearch();
showBar();
followAddress();
