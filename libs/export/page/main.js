// Starts the views, and wires the controls that they share.
import { byId } from "./dom.js";
import { showFlame } from "./flame.js";
import { showOverview } from "./overview.js";
import { state, update, watch } from "./state.js";
import { showTables } from "./tables.js";
import { showTimeline } from "./timeline.js";
import { showTree } from "./tree.js";

const system = matchMedia("(prefers-color-scheme: dark)");
system.onchange = () => update({ dark: system.matches });
update({ dark: system.matches });
byId("theme").onclick = () => update({ dark: !state.dark });
watch(["dark"], () => {
  document.documentElement.dataset.theme = state.dark ? "dark" : "light";
  byId("theme").setAttribute("aria-pressed", `${state.dark}`);
});

const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
searchBox.oninput = () => update({ search: searchBox.value.trim().toLowerCase() });

byId("selection").onclick = () => update({ selection: null });
watch(["selection"], () => {
  Object.assign(byId("selection"), { hidden: !state.selection, textContent: `✕ ${state.selection?.label}` });
});

document.onkeydown = (event) => {
  if (event.target === searchBox) return;
  if (event.key === "Escape") update({ selection: null });
  if (event.key !== "/") return;
  event.preventDefault();
  searchBox.select();
  searchBox.focus();
};

// Until here the summary as text stands in, so a browser that cannot run this still shows the findings.
byId("bar").hidden = false;
byId("page").hidden = false;
byId("plain").removeAttribute("open");
showOverview();
showFlame();
showTimeline();
showTree();
showTables();
