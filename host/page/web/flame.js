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

/** @param {Shape} shape @param {number} index */
function frameOf([label, className, depth, left, width, share, , shade], index) {
  const made = element("div", `frame ${className}`, width * flameWidth >= LABEL_PIXELS ? label : "");
  made.style.cssText = `top:${depth * FRAME_HEIGHT}px;left:${100 * left}%;width:${100 * width}%;--shade:${shade / 100}`;
  made.setAttribute("role", "treeitem");
  made.setAttribute("aria-level", String(depth + 1));
  made.setAttribute("aria-label", `${label}, ${share}`);
  made.dataset.block = String(index);
  return made;
}

/** @param {number} index */
function wordsOf(index) {
  const { name, detail, causes } = /** @type {Block} */ (ask({ block: index }));
  return [element("span", "code", name), element("span", "quiet", ` ${detail}`), ...paragraphs("", causes)];
}

/** Makes it the block that the keys move from, and that the line above the graph tells of.
 * @param {number} index @param {boolean} takesFocus */
function rest(index, takesFocus) {
  const frame = /** @type {HTMLElement} */ (flame.children[index]);
  const last = flame.querySelector("[tabindex]");
  frame.tabIndex = 0;
  byId("block").replaceChildren(...wordsOf(index));
  if (takesFocus) frame.focus({ preventScroll: true });
  if (last !== frame) last?.removeAttribute("tabindex");
}

function drawFlame() {
  const hadFocus = flame.contains(document.activeElement);
  flameWidth ||= flame.clientWidth;
  shapes = ask({ flame: flameWidth });
  flame.replaceChildren(...shapes.map(frameOf));
  flame.style.height = `${(shapes[shapes.length - 1][2] + 1) * FRAME_HEIGHT}px`;
  hideTooltip();
  inputById("reset-zoom").disabled = !isZoomed();
  byId("invert").setAttribute("aria-pressed", String(state.inverted));
  const zoomed = shapes.findIndex((shape) => !shape[1].includes("ancestor"));
  rest(zoomed, hadFocus);
}

/** @param {Event} event */
const blockAt = ({ target }) => Number(target instanceof HTMLElement ? (target.dataset.block ?? -1) : -1);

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
  if (next >= 0) rest(next, true);
  flame.children[next]?.scrollIntoView({ block: "nearest" });
});
byId("invert").addEventListener("click", () => update({ inverted: !state.inverted }));
byId("reset-zoom").addEventListener("click", resetZoom);
addEventListener("resize", () => {
  if (flameWidth === flame.clientWidth) return;
  flameWidth = flame.clientWidth;
  drawFlame();
});

watch([...SAMPLE_KEYS, "inverted", "zoom", "zoomUp", "query", "chosen"], drawFlame);
