// Moving about the timeline, and picking in it: by pointer, wheel, keys and buttons.
import { byId, element, hideTooltip, inputById, showTooltip } from "./dom.js";
import { ask, header } from "./engine.js";
import { isSame, state, update, watch } from "./state.js";
import { drawRange, plotWidth, restOn, shownTime } from "./timeline.js";

const CLICK_PIXELS = 4;
/** A turn of the wheel by so many pixels doubles the time on show. */
const WHEEL_PIXELS = 240;
const LINE_PIXELS = 40;

const timeline = byId("timeline");

/** @param {MouseEvent} event */
const xOf = (event) => Math.max(0, Math.min(plotWidth(), event.clientX - byId("axis").getBoundingClientRect().left));

/** @param {number} x */
function timeAt(x) {
  const [from, to] = shownTime();
  return Math.round(from + (x / plotWidth()) * (to - from));
}

/** Shows `factor` times as much around a point, and then moves on. Both are parts of the width.
 * @param {number} factor @param {number} shift @param {number} around */
function move(factor, shift, around = 0.5) {
  const [from, to] = shownTime();
  const length = Math.ceil((to - from) * factor);
  if (factor < 1 && state.shown && length < 1000) return;
  const start = Math.max(0, Math.round(from + (to - from) * (around + shift) - length * around));
  update({ shown: [start, start + length] });
}

/** The middle of what is picked stays in place, if that is in view. @param {number} factor */
function zoomBy(factor) {
  const outline = byId("marks").querySelector(".outline");
  const middle = outline instanceof HTMLElement ? (outline.offsetLeft + outline.offsetWidth / 2) / plotWidth() : -1;
  move(factor, 0, middle > 0 && middle < 1 ? middle : 0.5);
}

/** By key. Each also has a button. @type {Record<string, () => void>} */
export const MOVES = { w: () => zoomBy(0.5), s: () => zoomBy(2), a: () => move(1, -0.25), d: () => move(1, 0.25) };

/** @param {MouseEvent} event @param {EventTarget | null} target
 * @returns {{lines: string[], change: import("./engine.js").Change | null} | null} */
function thingAt(event, target) {
  return target instanceof HTMLCanvasElement
    ? ask({ point: [Number(target.dataset.row), xOf(event), plotWidth()] })
    : null;
}

/** Where the drag under way began. @type {{x: number, target: EventTarget | null} | null} */
let drag = null;

/** @param {number} a @param {number} b */
const between = (a, b) => [timeAt(Math.min(a, b)), timeAt(Math.max(a, b))];

/** @param {MouseEvent} event */
const isOnPlots = (event) => event.clientX >= byId("axis").getBoundingClientRect().left;

timeline.addEventListener("pointerdown", (event) => {
  if (event.button !== 0 || !isOnPlots(event) || (event.target instanceof Element && event.target.closest("button")))
    return;
  drag = { x: xOf(event), target: event.target };
  if (event.target instanceof HTMLCanvasElement) restOn(event.target);
  timeline.setPointerCapture(event.pointerId);
});
timeline.addEventListener("pointermove", (event) => {
  if (drag) drawRange(between(drag.x, xOf(event)));
  const thing = event.pointerType === "touch" ? null : thingAt(event, event.target);
  if (thing) showTooltip(event.clientX, event.clientY, ...thing.lines.map((line) => element("div", "", line)));
  else hideTooltip();
});
timeline.addEventListener("pointerup", (event) => {
  if (!drag) return;
  const { x, target } = drag;
  drag = null;
  hideTooltip();
  const isClick = Math.abs(xOf(event) - x) < CLICK_PIXELS;
  update(isClick ? (thingAt(event, target)?.change ?? { item: null }) : { range: between(x, xOf(event)) });
  drawRange(state.range);
  if (isClick && state.item)
    (document.querySelector("#evidence .quote") ?? byId("evidence-title")).scrollIntoView({ block: "nearest" });
});
timeline.addEventListener("pointercancel", () => {
  drag = null;
  drawRange(state.range);
});
timeline.addEventListener("pointerleave", hideTooltip);
timeline.addEventListener(
  "wheel",
  (event) => {
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : LINE_PIXELS;
    const isSideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    // With nothing left to zoom out of, the wheel scrolls the page as usual.
    if (!isOnPlots(event) || (!state.shown && (isSideways || event.deltaY > 0))) return;
    event.preventDefault();
    hideTooltip();
    if (isSideways) move(1, ((event.deltaX || event.deltaY) * unit) / plotWidth());
    else move(2 ** Math.min(4, (event.deltaY * unit) / WHEEL_PIXELS), 0, xOf(event) / plotWidth());
  },
  { passive: false },
);
timeline.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (!(target instanceof HTMLCanvasElement && /^(Enter|Arrow.*)$/.test(key))) return;
  event.preventDefault();
  if (key === "Enter") return state.item && update({ goTo: state.item });
  if (key === "ArrowLeft" || key === "ArrowRight") {
    return update(ask({ step: [Number(target.dataset.row), key === "ArrowRight"] }) ?? {});
  }
  const canvases = [...timeline.querySelectorAll("canvas")];
  const next = canvases[canvases.indexOf(target) + (key === "ArrowUp" ? -1 : 1)] ?? target;
  restOn(next);
  next.focus();
});

for (const [key, action] of Object.entries(MOVES)) byId(`move-${key}`).addEventListener("click", action);
const isMagnified = () => state.range !== null && isSame(state.shown, state.range);
byId("magnify").addEventListener("click", () => update({ shown: isMagnified() ? null : state.range }));
byId("show-all").addEventListener("click", () => update({ shown: null }));
watch(["range", "shown"], () => {
  byId("magnify").setAttribute("aria-pressed", String(isMagnified()));
  inputById("magnify").disabled = state.range === null || isSame(state.range, header.window);
  for (const id of ["show-all", "move-s", "move-a", "move-d"]) inputById(id).disabled = state.shown === null;
});
