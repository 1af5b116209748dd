// Paints the part of the timeline that is in view.
import { byId, clamp, UNITS } from "./dom.js";
import { run, samples, spans } from "./model.js";
import { matches, state } from "./state.js";
import {
  ACTIVITY_HEIGHT,
  endOf,
  firstEndingAfter,
  firstTime,
  kindOf,
  LANE_HEIGHT,
  lastTime,
  RULER_HEIGHT,
  timelineHeight,
  timelineRows,
} from "./tracks.js";

export const LABEL_WIDTH = 160;
const LETTER_WIDTH = 6.7;
const FAINTEST = 0.4;
/** In pixels. Narrower bars would show the gaps between samples. */
const BAR_WIDTH = 3;

export const canvas = /** @type {HTMLCanvasElement} */ (byId("timeline"));
const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));

/** @type {{from: number, to: number, span: number, dragged: [number, number] | null}} */
export const viewport = { from: firstTime, to: lastTime, span: -1, dragged: null };

let plotWidth = 1;
/** @type {Map<string, string>} */
const styles = new Map();

/** @type {(name: string) => string} */
function styled(name) {
  const value = styles.get(name) ?? getComputedStyle(canvas).getPropertyValue(`--${name}`);
  styles.set(name, value);
  return value;
}

/** @type {(time: number) => number} */
const xOf = (time) => LABEL_WIDTH + ((time - viewport.from) * plotWidth) / (viewport.to - viewport.from);

/** @type {(x: number) => number} */
export const timeAt = (x) => viewport.from + ((x - LABEL_WIDTH) * (viewport.to - viewport.from)) / plotWidth;

/** @type {(time: number) => number} */
const visibleX = (time) => clamp(xOf(time), LABEL_WIDTH, LABEL_WIDTH + plotWidth);

/** With as many digits as it takes to tell two times `step` apart.
 * @type {(time: number, step: number) => string} */
export function instant(time, step) {
  const [size, unit] = UNITS.find(([size]) => Math.max(time, step) >= size) ?? UNITS[3];
  return `${(time / size).toFixed(clamp(Math.ceil(Math.log10(size / step) - 1e-9), 0, Math.log10(size)))} ${unit}`;
}

/** @type {(colour: string, x: number, y: number, width: number, height: number) => void} */
function paintBox(colour, x, y, width, height) {
  pen.fillStyle = styled(colour);
  pen.fillRect(x, y, width, height);
}

/** @type {(colour: string, text: string, x: number, y: number, width: number) => void} */
function paintText(colour, text, x, y, width) {
  const room = Math.floor(width / LETTER_WIDTH);
  pen.fillStyle = styled(colour);
  if (room >= Math.min(text.length, 5))
    pen.fillText(text.length <= room ? text : `${text.slice(0, room - 1)}…`, x, y);
}

/** Bars of the shares of time that were CPU and wait.
 * @type {(row: import("./tracks.js").Row) => void} */
function paintActivity(row) {
  const [cpu, wait] = [new Float32Array(plotWidth + 1), new Float32Array(plotWidth + 1)];
  for (const sample of row.samples) {
    const [start, length] = [samples.start[sample], samples.length[sample]];
    if (start > viewport.to) break;
    const [left, right] = [start, start + length].map((time) => (visibleX(time) - LABEL_WIDTH) / BAR_WIDTH);
    for (let x = Math.floor(left); x < right; x++) {
      const share = (Math.min(right, x + 1) - Math.max(left, x)) / (length || 1);
      cpu[x] += share * samples.cpu[sample];
      wait[x] += share * samples.wait[sample];
    }
  }
  const [{ start, end }, foot] = [run.tracks[row.track], row.top + 4 + ACTIVITY_HEIGHT];
  paintBox("sunk", visibleX(start), row.top + 4, visibleX(end) - visibleX(start), ACTIVITY_HEIGHT);
  /** @type {(colour: string, shareAt: (x: number) => number) => void} */
  const area = (colour, shareAt) => {
    pen.fillStyle = styled(colour);
    pen.beginPath();
    for (let x = 0; x < plotWidth / BAR_WIDTH; x++) {
      const height = Math.min(1, shareAt(x)) * ACTIVITY_HEIGHT;
      if (height > 0) pen.rect(LABEL_WIDTH + x * BAR_WIDTH, foot - height, BAR_WIDTH, height);
    }
    pen.fill();
  };
  area("wait", (x) => cpu[x] + wait[x]);
  area("cpu", (x) => cpu[x]);
}

/** Spans narrower than a pixel share it. It takes the colour of the longest, as strong as they fill it.
 * @type {(lane: import("./tracks.js").Lane, isMatch: boolean[]) => void} */
function paintLane(lane, isMatch) {
  let pixel = { x: -1, filled: 0, longest: 0, colour: "" };
  const paintPixel = () => {
    pen.globalAlpha = pixel.colour === "match" ? 1 : Math.min(1, FAINTEST + pixel.filled);
    if (pixel.x >= 0) paintBox(pixel.colour, pixel.x, lane.top, 1, LANE_HEIGHT - 1);
    pen.globalAlpha = 1;
  };
  for (let place = firstEndingAfter(lane, viewport.from); place < lane.spans.length; place++) {
    const span = lane.spans[place];
    if (spans.start[span] > viewport.to) break;
    const left = visibleX(spans.start[span]);
    const width = visibleX(endOf(span)) - left;
    const isFound = isMatch[spans.name[span]] || isMatch[spans.detail[span]];
    const colour = isFound ? "match" : `span-${kindOf(span)[0]}`;
    if (width >= 1) {
      paintBox(colour, left, lane.top, width - Number(width > 4), LANE_HEIGHT - 1);
      paintText("text", run.texts[spans.name[span]], left + 3, lane.top + LANE_HEIGHT / 2, width - 5);
      continue;
    }
    if (Math.floor(left) !== pixel.x) {
      paintPixel();
      pixel = { x: Math.floor(left), filled: 0, longest: 0, colour };
    }
    pixel.filled += width;
    if (isFound || width > pixel.longest) Object.assign(pixel, { colour, longest: isFound ? 1 : width });
  }
  paintPixel();
  if (lane.track === spans.track[viewport.span] && lane.spans.includes(viewport.span)) {
    const [left, right] = [visibleX(spans.start[viewport.span]), visibleX(endOf(viewport.span))];
    pen.strokeStyle = styled("text");
    pen.strokeRect(
      Math.floor(left) - 0.5,
      lane.top - 0.5,
      Math.max(2, Math.round(right - left)),
      LANE_HEIGHT,
    );
  }
}

/** @type {(row: import("./tracks.js").Row, isMatch: boolean[], isVisible: (top: number, bottom: number) => boolean) => void} */
function paintRow(row, isMatch, isVisible) {
  const width = LABEL_WIDTH + plotWidth;
  if (row.track < 0) {
    paintBox("sunk", 0, row.top, width, row.bottom - row.top);
    paintText("muted", row.name, 8, row.top + 11, width);
  } else {
    const tid = `${run.tracks[row.track].tid ?? ""}`;
    const hasTwoLines = row.bottom - row.top >= 38;
    if (state.selection?.track === row.track)
      paintBox("accent-soft", 0, row.top, LABEL_WIDTH, row.bottom - row.top);
    paintText("text", row.name, 8, row.top + 13, LABEL_WIDTH - 12);
    if (hasTwoLines) paintText("muted", tid, 8, row.top + 29, LABEL_WIDTH - 12);
    if (row.samples.length) paintActivity(row);
    for (const lane of row.lanes) if (isVisible(lane.top, lane.top + LANE_HEIGHT)) paintLane(lane, isMatch);
  }
  paintBox("line", 0, row.bottom - 1, width, 1);
}

/** @type {() => void} */
function paintRuler() {
  paintBox("sunk", 0, 0, LABEL_WIDTH + plotWidth, RULER_HEIGHT);
  paintBox("line", 0, RULER_HEIGHT - 1, LABEL_WIDTH + plotWidth, 1);
  const least = Math.max(1, ((viewport.to - viewport.from) * 110) / plotWidth);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => power * factor >= least) ?? 10);
  for (let tick = Math.ceil(viewport.from / step); tick * step <= viewport.to; tick++) {
    const x = Math.floor(xOf(tick * step));
    paintBox("idle", x, RULER_HEIGHT - 8, 1, 8);
    paintText("muted", instant(tick * step, step), x + 4, RULER_HEIGHT / 2, 110);
  }
}

/** Veils the time outside the selection.
 * @type {(height: number) => void} */
function paintSelection(height) {
  const stretch = viewport.dragged ?? (state.selection && [state.selection.from, state.selection.to]);
  if (!stretch || stretch[1] === Infinity) return;
  const [left, right] = [visibleX(Math.min(...stretch)), visibleX(Math.max(...stretch))];
  pen.globalAlpha = 0.4;
  paintBox("card", LABEL_WIDTH, RULER_HEIGHT, left - LABEL_WIDTH, height);
  paintBox("card", right, RULER_HEIGHT, plotWidth, height);
  pen.globalAlpha = 1;
  paintBox("accent", left, RULER_HEIGHT - 3, Math.max(1, right - left), 3);
}

/** @type {() => void} */
export function paint() {
  const { clientWidth: width, scrollTop } = byId("scroller");
  const height = Math.min(timelineHeight, byId("scroller").clientHeight);
  plotWidth = Math.max(1, width - LABEL_WIDTH);
  canvas.style.height = `${height}px`;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  styles.clear();
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${styled("mono")}`;
  pen.textBaseline = "middle";
  const isMatch = run.texts.map(matches);
  /** @type {(top: number, bottom: number) => boolean} */
  const isVisible = (top, bottom) => bottom > scrollTop && top < scrollTop + height;
  pen.translate(0, -scrollTop);
  for (const row of timelineRows) if (isVisible(row.top, row.bottom)) paintRow(row, isMatch, isVisible);
  pen.translate(0, scrollTop);
  paintRuler();
  paintSelection(height);
  paintBox("line", LABEL_WIDTH - 1, 0, 1, height);
}
