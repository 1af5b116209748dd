// Elements and numbers. Names enter the page only as text nodes, never as markup.

/** @typedef {Node | string | null | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  fill(made, children);
  return made;
}

/** @type {(parent: Element, children: Child[]) => void} */
export function fill(parent, children) {
  parent.replaceChildren();
  for (const child of children) if (child) parent.append(child);
}

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(className: string, press: () => void, ...children: Child[]) => HTMLButtonElement} */
export function button(className, press, ...children) {
  return Object.assign(element("button", className, ...children), { type: "button", onclick: press });
}

/** @type {(target: HTMLElement, actions: Record<string, () => void>) => void} */
export function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    const action = actions[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}

/** Moves the keyboard's place in a widget that keeps the focus itself.
 * @type {(widget: HTMLElement, item: HTMLElement) => void} */
export function pointAt(widget, item) {
  const previous = widget.querySelector(".cursor");
  previous?.classList.remove("cursor");
  previous?.removeAttribute("id");
  item.classList.add("cursor");
  item.id = `${widget.id}-cursor`;
  widget.setAttribute("aria-activedescendant", item.id);
  if (widget.matches(":focus-visible")) item.scrollIntoView({ block: "nearest" });
}

/** With no lines it hides.
 * @type {(event: MouseEvent, lines: Child[]) => void} */
export function showTooltip(event, lines) {
  const tip = byId("tooltip");
  tip.hidden = lines.length === 0;
  fill(tip, lines);
  const fitsBelow = event.clientY + 16 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${event.clientY + (fitsBelow ? 16 : -tip.offsetHeight - 8)}px`;
}

/** @type {[number, string][]} */
export const UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];

/** With three significant digits.
 * @type {(ns: number) => string} */
export function duration(ns) {
  const [size, unit] = UNITS.find(([size]) => ns >= size * 0.9995) ?? UNITS[3];
  const value = ns / size;
  return `${value.toFixed(size === 1 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2)} ${unit}`;
}

export const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 1 }).format;

/** @type {(part: number, whole: number) => string} */
export const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;

/** @type {(value: number, least: number, most: number) => number} */
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

/** @type {(parts: [className: string, size: number][], whole: number) => HTMLElement} */
export function meter(parts, whole) {
  const bar = element("span", "meter");
  for (const [className, size] of parts) {
    bar.appendChild(element("i", className)).style.width = percent(size, whole);
  }
  return bar;
}
