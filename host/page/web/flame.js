// The flame graph. The engine gives only the blocks that are wide enough to see.
import { byId, element, hideTooltip, inputById, paragraphs, showTooltip } from "./dom.js";
import { ask } from "./engine.js";
import { SAMPLE_KEYS, state, update, watch } from "./state.js";

/** As the engine's `Shape`. @typedef {[string, string, number, number, number, string, number | null, number]} Shape */
/** @typedef {{name: string, detail: string, causes: string[], change: import("./engine.js").Change}} Block */

const FRAME_HEIGHT = 20;
const LABEL_PIXELS = 28;

const flame = byId("flame");
/** @type {Shape[]} */
let shapes = [];
let flameWidth = 0;

export const isZoomed = () => state.zoom.length + state.zoomUp.length > 0;
export const resetZoom = () => update({ zoom: [], zoomUp: [] });

/** @param {number} index */
function frameOf(index) {
  const [label, className, depth, left, width, share, , shade] = shapes[index];
  const made = element("div", `frame ${className} shade${shade}`, width * flameWidth >= LABEL_PIXELS ? label : "");
  made.style.cssText = `top:${depth * FRAME_HEIGHT}px;left:${100 * left}%;width:${100 * width}%`;
  made.setAttribute("role", "treeitem");
  made.setAttribute("aria-level", String(depth + 1));
  made.setAttribute("aria-label", `${label}, ${share}`);
  made.dataset.block = String(index);
  return made;
}

/** Narrow blocks are many, and an element for each would be slow. So they share a path for each colour.
 * @param {Shape[]} narrow */
function outlinesOf(narrow) {
  const make = (/** @type {string} */ tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  /** @type {Record<string, string>} */
  const outlines = {};
  for (const [, className, depth, left, width, , , shade] of narrow) {
    const [x, pixels] = [Math.round(left * flameWidth), Math.round((left + width) * flameWidth)];
    outlines[`${className} shade${shade}`] ??= "";
    outlines[`${className} shade${shade}`] += `M${x} ${depth * FRAME_HEIGHT}H${pixels - 1}v${FRAME_HEIGHT - 1}H${x}z`;
  }
  const picture = make("svg");
  for (const [className, outline] of Object.entries(outlines)) {
    const path = picture.appendChild(make("path"));
    path.setAttribute("class", className);
    path.setAttribute("d", outline);
  }
  return picture;
}

/** @param {number} index */
function wordsOf(index) {
  const { name, detail, causes } = /** @type {Block} */ (ask({ block: index }));
  return [element("span", "code", name), element("span", "quiet", ` ${detail}`), ...paragraphs("", causes)];
}

/** Makes it the block that the keys move from, and that the line above the graph tells of.
 * @param {number} index @param {boolean} takesFocus */
function rest(index, takesFocus) {
  const known = flame.querySelector(`[data-block="${index}"]`);
  const frame = known instanceof HTMLElement ? known : flame.appendChild(frameOf(index));
  const last = flame.querySelector("[tabindex]");
  frame.tabIndex = 0;
  byId("block").replaceChildren(...wordsOf(index));
  if (takesFocus) frame.focus({ preventScroll: true });
  if (last !== frame) last?.removeAttribute("tabindex");
  return frame;
}

function drawFlame() {
  const hadFocus = flame.contains(document.activeElement);
  flameWidth ||= flame.clientWidth;
  shapes = ask({ flame: flameWidth });
  const zoomed = shapes.findIndex((shape) => !shape[1].includes("ancestor"));
  /** @param {Shape} shape */
  const isPlain = ([, className, , , width, , parent]) =>
    width * flameWidth < LABEL_PIXELS && parent !== zoomed && !className.includes(" ");
  const frames = shapes.flatMap((shape, index) => (isPlain(shape) ? [] : [frameOf(index)]));
  flame.replaceChildren(outlinesOf(shapes.filter(isPlain)), ...frames);
  flame.style.height = `${(shapes[shapes.length - 1][2] + 1) * FRAME_HEIGHT}px`;
  hideTooltip();
  inputById("reset-zoom").disabled = !isZoomed();
  byId("invert").setAttribute("aria-pressed", String(state.inverted));
  rest(zoomed, hadFocus);
}

/** -1 if there is none. @param {Event} event */
function blockAt(event) {
  if (event.target instanceof HTMLElement && event.target.dataset.block) return Number(event.target.dataset.block);
  if (!(event instanceof MouseEvent)) return -1;
  const box = flame.getBoundingClientRect();
  const [x, row] = [(event.clientX - box.left) / box.width, Math.floor((event.clientY - box.top) / FRAME_HEIGHT)];
  return shapes.findIndex(([, , depth, left, width]) => depth === row && x >= left && x < left + width);
}

/** Blocks come a row at a time, from the left. @param {number} index @param {string} key */
function neighbourOf(index, key) {
  if (key === "ArrowUp") return shapes[index][6] ?? -1;
  if (key === "ArrowDown") return shapes.findIndex((shape) => shape[6] === index);
  const next = index + (key === "ArrowLeft" ? -1 : 1);
  return shapes[next]?.[2] === shapes[index][2] ? next : -1;
}

flame.addEventListener("click", (event) => {
  if (blockAt(event) < 0) return;
  rest(blockAt(event), true);
  update(ask({ block: blockAt(event) }).change);
});
flame.addEventListener("pointermove", (event) => {
  if (blockAt(event) < 0 || event.pointerType === "touch") hideTooltip();
  else showTooltip(event.clientX, event.clientY, ...wordsOf(blockAt(event)));
});
flame.addEventListener("pointerleave", hideTooltip);
flame.addEventListener("keydown", (event) => {
  if (blockAt(event) < 0 || !/^(Enter| |Arrow.*)$/.test(event.key)) return;
  event.preventDefault();
  if (!event.key.startsWith("Arrow")) return update(ask({ block: blockAt(event) }).change);
  const next = neighbourOf(blockAt(event), event.key);
  if (next >= 0) rest(next, true).scrollIntoView({ block: "nearest" });
});
byId("invert").addEventListener("click", () => update({ inverted: !state.inverted }));
byId("reset-zoom").addEventListener("click", resetZoom);
addEventListener("resize", () => {
  if (flameWidth === flame.clientWidth) return;
  flameWidth = flame.clientWidth;
  drawFlame();
});

watch([...SAMPLE_KEYS, "inverted", "zoom", "zoomUp", "query", "chosen"], drawFlame);
