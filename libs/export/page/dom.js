// Elements. Names enter the page only as text nodes, never as markup.
import { brief, clamp, duration, grouped, MOST_LETTERS_IN_A_TITLE, percent } from "./format.js";

/** @typedef {Node | string | null | undefined | false} Child */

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

/** @type {<Target extends HTMLElement>(target: Target, title: string) => Target} */
export function withTitle(target, title) {
  target.title = title;
  return target;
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
  scrollWithin(widget, item.offsetTop, item.offsetTop + item.offsetHeight);
}

/** Scrolls a box as little as it takes to show a part of its content. The page itself stays where it is.
 * @type {(box: HTMLElement, top: number, bottom: number) => void} */
export function scrollWithin(box, top, bottom) {
  box.scrollTop = clamp(box.scrollTop, Math.min(top, bottom - box.clientHeight), top);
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

/** @type {(parts: [className: string, size: number][], whole: number) => HTMLElement} */
export function meter(parts, whole) {
  const bar = element("span", "meter");
  for (const [className, size] of parts) {
    bar.appendChild(element("i", className)).style.width = percent(size, whole);
  }
  return bar;
}

/** A rounded time, with the exact one as its title.
 * @type {(tag: keyof HTMLElementTagNameMap, className: string, ns: number) => HTMLElement} */
export function timeElement(tag, className, ns) {
  return withTitle(element(tag, className, ns === 0 ? "0" : duration(ns)), `${grouped(ns)} ns`);
}

/** A name that may be very long, with all of it as its title.
 * @type {(tag: keyof HTMLElementTagNameMap, className: string, name: string) => HTMLElement} */
export const nameElement = (tag, className, name) =>
  withTitle(element(tag, className, brief(name, MOST_LETTERS_IN_A_TITLE)), name);

/** @type {(target: Element, attributes: Record<string, string | number | boolean>) => void} */
export function setAttributes(target, attributes) {
  for (const [name, value] of Object.entries(attributes)) target.setAttribute(name, `${value}`);
}

/** @type {(tag: keyof SVGElementTagNameMap, attributes: Record<string, string | number | boolean>) => SVGElement} */
export function svgElement(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  setAttributes(made, attributes);
  return made;
}

/** @type {(children: Child[], between: string) => Child[]} */
export const joined = (children, between) =>
  children.filter(Boolean).flatMap((child, index) => (index === 0 ? [child] : [between, child]));
