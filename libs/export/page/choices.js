// A row of buttons that each give one part of the state a value.
import { navigate } from "./address.js";
import { button, fill, withTitle } from "./dom.js";
import { state, watch } from "./state.js";

/**
 * @template {keyof import("./state.js").State} Part
 * @typedef {{value: import("./state.js").State[Part], name: string, title: string}} Choice
 */

/** The button with the current value shows as pressed.
 * @type {<Part extends keyof typeof state>(host: HTMLElement, part: Part, choices: Choice<Part>[]) => void} */
export function showChoices(host, part, choices) {
  const buttons = choices.map(({ value, name, title }) => {
    const choose = () => navigate({ [part]: value });
    return withTitle(button("", choose, name), title);
  });
  fill(host, buttons);
  watch([part], () => {
    for (const [index, { value }] of choices.entries())
      buttons[index].setAttribute("aria-pressed", `${value === state[part]}`);
  });
}
