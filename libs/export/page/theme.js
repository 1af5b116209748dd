// Light or dark: the system's choice, until the reader makes one.
import { byId } from "./dom.js";
import { state, update, watch } from "./state.js";

const THEME_KEY = "jtrace-theme";

/** A browser may refuse storage to a file. The choice then lasts until the page is closed.
 * @type {(use: (storage: Storage) => string | null | void) => string | null | void} */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

/** @type {() => void} */
export function showTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const follow = () => {
    const chosen = withStorage((storage) => storage.getItem(THEME_KEY));
    update({ dark: chosen ? chosen === "dark" : system.matches });
  };
  system.onchange = follow;
  follow();
  byId("theme").onclick = () => {
    update({ dark: !state.dark });
    withStorage((storage) => storage.setItem(THEME_KEY, state.dark ? "dark" : "light"));
  };
  watch(["dark"], () => {
    document.documentElement.dataset.theme = state.dark ? "dark" : "light";
    byId("theme").setAttribute("aria-pressed", `${state.dark}`);
  });
}
