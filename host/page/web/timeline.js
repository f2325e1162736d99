// Paints the timeline. The engine has laid it out, in pixels.
import { button, byId, element } from "./dom.js";
import { ask, header } from "./engine.js";
import { SAMPLE_KEYS, state, update, watch } from "./state.js";

/**
 * The engine's `Strip` describes these.
 * @typedef {object} Strip
 * @property {number | null} row
 * @property {string} name
 * @property {string} note
 * @property {string} class
 * @property {number} indent
 * @property {import("./engine.js").Change | null} change
 * @property {boolean} isPicked
 * @property {boolean} isDimmed
 * @property {number} height
 * @property {Record<string, [number, number, number, number][]>} bars
 * @property {([number, number] | null)[]} line
 * @property {[number, number, string][]} labels
 * @property {[string, string][]} legend
 */

/** @typedef {[number, number, number][]} Triples */
/** @typedef {{ticks: [number, string][], strips: Strip[], boxes: Triples, arrows: Triples}} Picture */

const DEEPEST_INDENT = 8;
const strips = byId("strips");
/** While these stay the same, so do the elements, and with them the focus and a drag. */
let drawnNames = "";
/** The row that the Tab key stops at. */
let restingRow = -1;

export const shownTime = () => state.shown ?? header.window;
export const plotWidth = () => Math.max(1, byId("axis").clientWidth);

/** @param {number} row */
export const canvasOf = (row) => /** @type {HTMLCanvasElement | null} */ (strips.querySelector(`[data-row="${row}"]`));

/** @param {HTMLCanvasElement} canvas */
export function restOn(canvas) {
  for (const other of strips.querySelectorAll("canvas")) other.tabIndex = other === canvas ? 0 : -1;
  restingRow = Number(canvas.dataset.row);
}

/** @param {Strip} strip */
function stripElement({ row, name, note, class: className, indent, change, isPicked, isDimmed, height, legend }) {
  const words = [element("span", "", name), element("span", "quiet note", note)];
  const label = change ? button("lane-name", () => update(change), ...words) : element("div", "lane-name", ...words);
  label.style.marginLeft = `${8 * Math.min(indent, DEEPEST_INDENT)}px`;
  if (change && className === "lane") label.setAttribute("aria-pressed", String(isPicked));
  label.append(...legend.map(([colour, text]) => element("span", "legend", element("i", colour), text)));
  const made = element("div", `strip ${className}`, label);
  if (row === null) return made;
  const canvas = element("canvas", isDimmed ? "dimmed" : "");
  [canvas.dataset.row, canvas.style.height] = [String(row), `${height}px`];
  canvas.setAttribute("aria-label", `${name || "More of the thread"}: the arrow keys step through it`);
  made.append(canvas);
  return made;
}

/** @param {Strip[]} all */
function drawNames(all) {
  const names = JSON.stringify(all.map((it) => [it.row, it.name, it.note, it.isPicked, it.isDimmed]));
  if (names === drawnNames) return;
  const { activeElement } = document;
  const position = [...strips.querySelectorAll("button")].indexOf(/** @type {HTMLButtonElement} */ (activeElement));
  const wasOnRow = activeElement instanceof HTMLCanvasElement;
  drawnNames = names;
  strips.replaceChildren(...all.map(stripElement));
  const resting = canvasOf(restingRow) ?? strips.querySelector("canvas");
  if (resting) restOn(resting);
  (wasOnRow ? resting : strips.querySelectorAll("button")[position])?.focus({ preventScroll: true });
}

/** @param {CanvasRenderingContext2D} context @param {Strip} strip @param {(name: string) => string} colourOf */
function paintLine(context, { line, height, class: className }, colourOf) {
  const [stroke, area] = [new Path2D(), new Path2D()];
  for (const [index, point] of line.entries()) {
    if (!point) continue;
    const [x, y] = [point[0], height - point[1]];
    if (!line[index - 1]) {
      stroke.moveTo(x - 1, y);
      area.moveTo(x, height);
    }
    stroke.lineTo(x, y);
    area.lineTo(x, y);
    if (!line[index + 1]) area.lineTo(x, height);
  }
  [context.fillStyle, context.strokeStyle, context.lineWidth] = [colourOf("track-fill"), colourOf("track"), 1.5];
  if (className.includes("filled")) context.fill(area);
  context.stroke(stroke);
}

/** @param {Strip} strip @param {number} pixels @param {(name: string) => string} colourOf */
function paintStrip(strip, pixels, colourOf) {
  const [canvas, { height }] = [strip.row === null ? null : canvasOf(strip.row), strip];
  if (!canvas) return;
  [canvas.width, canvas.height] = [pixels * devicePixelRatio, height * devicePixelRatio];
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  for (const [colour, bars] of Object.entries(strip.bars)) {
    context.fillStyle = colourOf(colour);
    for (const [x, width, bottom, tall] of bars) context.fillRect(x, height - bottom - tall, width, tall);
  }
  if (strip.line.length) paintLine(context, strip, colourOf);
  [context.fillStyle, context.font] = [colourOf("text"), "11px system-ui, sans-serif"];
  for (const [x, width, text] of strip.labels) {
    const words = text.split(" ");
    while (words.length && context.measureText(words.join(" ")).width > width - 6) words.pop();
    context.fillText(words.join(" "), x + 4, 14);
  }
}

/** The outlines of what is picked, and an arrow from each thread to the one that it let go on. @param {Picture} picture */
function drawMarks({ boxes, arrows }) {
  const top = (/** @type {number} */ row) => canvasOf(row)?.offsetTop ?? 0;
  const height = (/** @type {number} */ row) => canvasOf(row)?.offsetHeight ?? 0;
  const middle = (/** @type {number} */ row) => top(row) + height(row) / 2;
  const outlines = boxes.map(([row, left, right]) => {
    const made = element("div", "outline");
    made.style.cssText = `top:${top(row)}px;height:${height(row)}px;left:${left - 1}px;width:${right - left + 2}px`;
    return made;
  });
  const shafts = arrows.map(([from, to, x]) => {
    const [start, end] = [middle(from), middle(to)];
    const made = element("div", `arrow ${end < start ? "up" : "down"}`);
    made.style.cssText = `top:${Math.min(start, end)}px;height:${Math.abs(end - start)}px;left:${x - 1}px`;
    return made;
  });
  byId("marks").replaceChildren(...outlines, ...shafts);
}

/** @param {number[] | null} range */
export function drawRange(range) {
  const [shade, [from, to]] = [byId("range"), shownTime()];
  const [left, right] = (range ?? []).map((time) => Math.max(-1, Math.min(101, (100 * (time - from)) / (to - from))));
  shade.hidden = range === null;
  shade.style.cssText = `left:${left}%;width:${right - left}%`;
}

export function drawTimeline() {
  const [pixels, style] = [plotWidth(), getComputedStyle(document.documentElement)];
  /** @type {Record<string, string>} */
  const colours = {};
  const colourOf = (/** @type {string} */ name) => {
    colours[name] ??= style.getPropertyValue(`--${name}`);
    return colours[name];
  };
  /** @type {Picture} */
  const picture = ask({ timeline: pixels });
  drawNames(picture.strips);
  for (const strip of picture.strips) paintStrip(strip, pixels, colourOf);
  const ticks = picture.ticks.map(([x, text]) => {
    const tick = element("span", "", text);
    tick.style.left = `${x}px`;
    return tick;
  });
  byId("axis").replaceChildren(...ticks);
  byId("states").hidden = !picture.strips.some((strip) => "running" in strip.bars || "blocked" in strip.bars);
  drawRange(state.range);
  drawMarks(picture);
}

byId("timeline").classList.toggle("wide", header.hasTracks);
addEventListener("resize", drawTimeline);
watch([...SAMPLE_KEYS, "shown", "item", "more"], drawTimeline);
