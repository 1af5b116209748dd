// A flame graph of any amount, root on top. Frames that are too narrow to see share one box, which zooms like a frame.
import { element, fill, onKeys, pointAt, setAttributes, showTooltip } from "./dom.js";
import { counted, percent } from "./format.js";
import { isKind, matchingFunctions } from "./frames.js";
import { nameOf } from "./model.js";
import { state } from "./state.js";

/**
 * @typedef {import("./dom.js").Child} Child
 * @typedef {number[]} Zoom The way down from the root. A step is a function, or minus the number of the widest children
 *   to leave out. So it outlasts a change of metric or selection.
 */
/**
 * @template Frame
 * @typedef {object} Subject
 * @property {HTMLElement} host
 * @property {HTMLElement} details Tells the numbers of the frame that has the cursor.
 * @property {(size: number) => string} format
 * @property {(frame: Frame) => [className: string, size: number][]} shares A frame has the colour of its largest.
 * @property {(frame: Frame) => Child[]} describe
 * @property {(frame: Frame) => Child} action Goes beside the details.
 * @property {(zoom: Zoom, fn: number) => void} onZoom
 */
/**
 * @template Frame
 * @typedef {object} Box
 * @property {Frame | null} frame Null for a box of narrow frames.
 * @property {Frame[]} members The frames that go below it.
 * @property {number} size
 * @property {number[]} steps From its parent.
 * @property {Box<Frame> | null} parent
 * @property {Box<Frame>[]} children
 * @property {number} depth
 * @property {number} width As a part of the graph's.
 * @property {HTMLElement} view
 */

const FRAME_HEIGHT = 23;
const LEAST_FRAME_PIXELS = 3;
const LEAST_LABEL_PIXELS = 24;
const MOST_FRAMES = 3000;
/** Below the zoomed box, so that zooming into many equal frames gets somewhere. */
const FRAMES_ALWAYS_SHOWN = 20;
/** Below the zoomed box too. Further down, `MOST_FRAMES` may leave out frames that would be wide enough. */
const LEVELS_ALWAYS_SHOWN = 6;
const LEVELS_SHOWN_ABOVE = 3;

/** @template {{fn: number, size: number, children: () => Frame[]}} Frame */
export class FlameGraph {
  /** @param {Subject<Frame>} subject */
  constructor(subject) {
    this.subject = subject;
    /** Each level from left to right. @type {Box<Frame>[]} */
    this.boxes = [];
    /** @type {Box<Frame> | undefined} */
    this.cursor = undefined;
    this.pixels = 1;
    onKeys(subject.host, {
      arrowup: () => this.moveTo(this.cursor?.parent),
      arrowdown: () => this.moveTo(this.cursor?.children[0]),
      arrowleft: () => this.moveAlong(-1),
      arrowright: () => this.moveAlong(1),
      enter: () => this.zoomTo(this.cursor),
      0: () => this.zoomTo(this.boxes[0]),
    });
    subject.host.onmouseleave = (event) => showTooltip(event, []);
  }

  /** @param {Frame} root @param {Zoom} zoom */
  draw(root, zoom) {
    this.boxes = [];
    this.pixels = this.subject.host.clientWidth || 1000;
    let zoomed = this.addFrame(root, null, 0, 1);
    for (const step of zoom) {
      const child = zoomed.members.find((frame) => frame.fn === step);
      if (!child && (step >= 0 || -step >= zoomed.members.length)) break;
      zoomed.view.classList.add("above");
      zoomed = child ? this.addFrame(child, zoomed, 0, 1) : this.addRest(zoomed, -step, 0, 1);
    }
    this.addBelow(zoomed);
    const frames = element("div", "frames");
    fill(
      frames,
      this.boxes.map((box) => box.view),
    );
    const levels = this.boxes.reduce((most, box) => Math.max(most, box.depth + 1), 0);
    frames.style.height = `${levels * FRAME_HEIGHT}px`;
    fill(this.subject.host, [frames]);
    this.subject.host.setAttribute("role", "tree");
    this.subject.host.scrollTop = (zoomed.depth - LEVELS_SHOWN_ABOVE) * FRAME_HEIGHT;
    this.moveTo(zoomed);
    this.mark();
  }

  /** @param {HTMLElement} reason */
  drawNothing(reason) {
    this.boxes = [];
    this.cursor = undefined;
    fill(this.subject.host, [reason]);
    fill(this.subject.details, []);
    this.subject.host.setAttribute("role", "group");
    this.subject.host.removeAttribute("aria-activedescendant");
  }

  mark() {
    for (const { frame, members, view } of this.boxes) {
      const isMatch = (frame ? [frame] : members).some(({ fn }) => matchingFunctions()[fn]);
      view.classList.toggle("match", isMatch);
      view.classList.toggle("chosen", state.chosen >= 0 && frame?.fn === state.chosen);
    }
  }

  /** Puts the cursor on the frame at the end of a path, and returns whether that is drawn wide enough to be read.
   * @param {number[]} path */
  pointAtPath(path) {
    /** @param {Box<Frame>} box */
    const isIt = (box) =>
      box.frame?.fn === path[path.length - 1] && `${zoomOf(box).filter((step) => step >= 0)}` === `${path}`;
    const box = this.boxes.find(isIt);
    this.moveTo(box);
    return box !== undefined && box.width * this.pixels >= LEAST_LABEL_PIXELS;
  }

  /** @private @param {Box<Frame>} zoomed */
  addBelow(zoomed) {
    const visible = (zoomed.size * LEAST_FRAME_PIXELS) / this.pixels;
    const leastFarBelow = leastSize(zoomed.members, visible, zoomed.size / 20);
    const pending = [{ box: zoomed, left: 0 }];
    // The loop also visits what it appends, so it goes level by level.
    for (const { box, left } of pending) {
      const least = box.depth - zoomed.depth < LEVELS_ALWAYS_SHOWN ? visible : leastFarBelow;
      const alwaysShown = box === zoomed ? FRAMES_ALWAYS_SHOWN : 0;
      /** @type {(frame: Frame, index: number) => boolean} */
      const isNarrow = (frame, index) =>
        frame.size < least && index >= alwaysShown && !isKind(frame.fn, "part");
      const firstNarrow = box.members.findIndex(isNarrow);
      const restSize = sizeOf(box.members.filter(isNarrow));
      let next = left;
      for (const [index, frame] of box.members.entries()) {
        const width = frame.size / zoomed.size;
        if (!isNarrow(frame, index))
          pending.push({ box: this.addFrame(frame, box, next, width), left: next });
        if (index === firstNarrow && restSize >= visible)
          this.addRest(box, index, next, restSize / zoomed.size);
        next += width;
      }
    }
  }

  /** @private @param {Frame} frame @param {Box<Frame> | null} parent @param {number} left @param {number} width */
  addFrame(frame, parent, left, width) {
    const shares = this.subject.shares(frame);
    const [largest] = shares.reduce((best, share) => (share[1] > best[1] ? share : best));
    const content = { frame, members: frame.children(), size: frame.size, steps: parent ? [frame.fn] : [] };
    const box = this.addBox(content, nameOf(frame.fn), parent, left, width);
    let reached = 0;
    const stops = shares.map(([colour, size]) => {
      reached += size;
      return `var(--${colour}) 0 ${percent(reached, frame.size)}`;
    });
    box.view.style.setProperty("--shares", `linear-gradient(90deg,${stops})`);
    box.view.classList.add(isKind(frame.fn, "part") ? "part" : largest);
    box.view.classList.toggle("call", isKind(frame.fn, "call"));
    return box;
  }

  /** @private @param {Box<Frame>} parent @param {number} skipped @param {number} left @param {number} width */
  addRest(parent, skipped, left, width) {
    const members = restOf(parent.members, skipped);
    const content = { frame: null, members, size: sizeOf(members), steps: skipped === 0 ? [] : [-skipped] };
    const box = this.addBox(content, counted(members.length, "smaller function"), parent, left, width);
    box.view.classList.add("rest");
    return box;
  }

  /** @private
   * @param {Pick<Box<Frame>, "frame" | "members" | "size" | "steps">} content
   * @param {string} label @param {Box<Frame> | null} parent @param {number} left @param {number} width */
  addBox(content, label, parent, left, width) {
    const view = element("div", "frame", width * this.pixels >= LEAST_LABEL_PIXELS && label);
    /** @type {Box<Frame>} */
    const box = { ...content, parent, children: [], depth: parent ? parent.depth + 1 : 0, width, view };
    view.style.cssText = `left:${100 * left}%;width:${100 * width}%;top:${box.depth * FRAME_HEIGHT}px`;
    const description = `${label}, ${this.subject.format(box.size)}`;
    setAttributes(view, { role: "treeitem", "aria-level": box.depth + 1, "aria-label": description });
    view.onclick = (event) => {
      showTooltip(event, []);
      this.zoomTo(box);
    };
    view.onmousemove = (event) => showTooltip(event, this.describe(box));
    parent?.children.push(box);
    this.boxes.push(box);
    return box;
  }

  /** @private @param {Box<Frame>} box */
  describe({ frame, members, size }) {
    if (frame) return this.subject.describe(frame);
    return [
      element("div", "title", counted(members.length, "smaller function")),
      element("div", "", `${this.subject.format(size)} between them. Zoom in to see them.`),
    ];
  }

  /** @private @param {Box<Frame> | null | undefined} box */
  moveTo(box) {
    if (!box) return;
    this.cursor = box;
    pointAt(this.subject.host, box.view);
    fill(this.subject.details, [
      element("div", "", ...this.describe(box)),
      box.frame && this.subject.action(box.frame),
    ]);
  }

  /** @private @param {number} step */
  moveAlong(step) {
    const level = this.boxes.filter((box) => box.depth === this.cursor?.depth);
    if (this.cursor) this.moveTo(level[level.indexOf(this.cursor) + step]);
  }

  /** @private @param {Box<Frame> | undefined} box */
  zoomTo(box) {
    if (box) this.subject.onZoom(zoomOf(box), box.frame?.fn ?? -1);
  }
}

/** @type {<Frame>(box: Box<Frame>) => Zoom} */
function zoomOf(box) {
  const zoom = [];
  for (let at = box; at.parent; at = at.parent) zoom.push(...at.steps);
  return zoom.reverse();
}

/** @type {(frames: {size: number}[]) => number} */
const sizeOf = (frames) => frames.reduce((sum, frame) => sum + frame.size, 0);

/** Time in no function keeps its own frames.
 * @type {<Frame extends {fn: number}>(frames: Frame[], skipped: number) => Frame[]} */
const restOf = (frames, skipped) => frames.slice(skipped).filter((frame) => !isKind(frame.fn, "part"));

/** The size from which frames are drawn, so that there are not too many.
 * @type {<Frame extends {size: number, children: () => Frame[]}>(frames: Frame[], least: number, most: number) => number} */
function leastSize(frames, least, most) {
  const wide = frames.filter((frame) => frame.size >= least);
  // The outer loop also visits what the inner one appends.
  for (const frame of wide) for (const child of frame.children()) if (child.size >= least) wide.push(child);
  wide.sort((a, b) => b.size - a.size);
  return wide.length > MOST_FRAMES ? Math.min(wide[MOST_FRAMES].size + 1, most) : least;
}
