// The flame graph. Only blocks wide enough to see are drawn, so its cost follows the screen.
import { childrenOf, leadsTo, makeRoot } from "./blocks.js";
import { causesOf } from "./endings.js";
import { byId, counted, element, hideTooltip, inputById, percent, showTooltip } from "./format.js";
import { amount, SAMPLE_KEYS, state, update, watch } from "./state.js";
import { sums } from "./sums.js";

/** @typedef {import("./blocks.js").Block} Block */

const FRAME_HEIGHT = 20;
const NARROWEST_PIXELS = 2;
const LABEL_PIXELS = 28;
/** Zooming in shows what lies beyond. */
const MOST_BLOCKS = 5000;

const flame = byId("flame");
/** @type {Map<EventTarget | null, Block>} */
const blockOf = new Map();
/** @type {Block} */
let rootBlock;

export const isZoomed = () => state.zoom.length + state.zoomUp.length > 0;
export const resetZoom = () => update({ zoom: [], zoomUp: [] });

/** Makes it the subject of every panel, and leaves a zoom that does not have it. @param {number} fn */
export function choose(fn) {
  const isInView = [...blockOf.values()].some((block) => block.fn === fn);
  update(isInView || !isZoomed() ? { chosen: fn } : { chosen: fn, zoom: [], zoomUp: [] });
}

/** @param {Block} block */
function costOf(block) {
  const share = percent(block.weight, sums.nodeTotal[0]);
  const weight = block.weight === block.samples ? [] : [amount(block.weight)];
  return [share, ...weight, counted(block.samples, "sample")].join(" · ");
}

/** @param {Block} block @param {number} depth @param {number} left @param {number} width @param {number} pixels */
function placeBlock(block, depth, left, width, pixels) {
  const { short, kind } = state.series.functions[block.fn];
  const shown = element("div", `frame ${kind}`, width * pixels >= LABEL_PIXELS ? short : "");
  const shade = ((block.fn * 0.618034) % 1).toFixed(2);
  shown.style.cssText = `top:${depth * FRAME_HEIGHT}px;left:${100 * left}%;width:${100 * width}%;--shade:${shade}`;
  shown.setAttribute("role", "treeitem");
  shown.setAttribute("aria-level", String(depth + 1));
  shown.setAttribute("aria-label", `${short}, ${percent(block.weight, sums.nodeTotal[0])}`);
  shown.tabIndex = -1;
  block.shown = shown;
  blockOf.set(shown, block);
  flame.append(shown);
  return shown;
}

function drawFlame() {
  const [pixels, hadFocus] = [flame.clientWidth, flame.contains(document.activeElement)];
  flame.replaceChildren();
  blockOf.clear();
  hideTooltip();
  let [zoomed, depth] = [rootBlock, 0];
  for (const fn of state.inverted ? state.zoomUp : state.zoom) {
    const next = childrenOf(zoomed).find((child) => child.fn === fn);
    if (!next) break;
    placeBlock(zoomed, depth++, 0, 1, pixels).classList.add("ancestor");
    zoomed = next;
  }
  const queue = [{ block: zoomed, depth, left: 0, width: 1 }];
  for (const place of queue) {
    placeBlock(place.block, place.depth, place.left, place.width, pixels);
    depth = place.depth;
    let left = place.left;
    for (const block of childrenOf(place.block)) {
      const width = block.weight / zoomed.weight;
      if (width * pixels < NARROWEST_PIXELS || queue.length >= MOST_BLOCKS) break;
      queue.push({ block, depth: depth + 1, left, width });
      left += width;
    }
  }
  flame.style.height = `${(depth + 1) * FRAME_HEIGHT}px`;
  inputById("reset-zoom").disabled = !isZoomed();
  byId("invert").setAttribute("aria-pressed", String(state.inverted));
  zoomed.shown?.setAttribute("tabindex", "0");
  if (hadFocus) zoomed.shown?.focus({ preventScroll: true });
  markBlocks();
}

/** A block that leads to a wanted one that is not drawn stands in for it.
 * @param {string} className @param {((fn: number) => boolean) | null} isWanted */
function mark(className, isWanted) {
  const leads = isWanted && leadsTo(isWanted);
  for (const block of blockOf.values()) {
    const isIt = isWanted?.(block.fn) ?? false;
    const hides = !isIt && leads !== null && childrenOf(block).some((it) => !it.shown?.isConnected && leads(it));
    block.shown?.classList.toggle(className, isIt);
    block.shown?.classList.toggle(`hides-${className}`, hides);
  }
}

function markBlocks() {
  const { matches } = sums;
  mark("match", matches && ((fn) => matches[fn]));
  mark("chosen", state.chosen === null ? null : (fn) => fn === state.chosen);
}

/** @param {Block} block */
function zoomTo(block) {
  const path = [];
  for (let step = block; step.parent; step = step.parent) path.unshift(step.fn);
  const chosen = state.series.functions[block.fn].kind === "group" ? null : block.fn;
  update(state.inverted ? { zoomUp: path, chosen } : { zoom: path, chosen });
}

/** @param {Block} block @param {number} x @param {number} y */
function describeBlock(block, x, y) {
  const { name, module } = state.series.functions[block.fn];
  const detail = module ? `${costOf(block)} · ${module}` : costOf(block);
  showTooltip(x, y, element("div", "code", name), element("div", "quiet", detail), ...causesOf(block.fn));
}

/** @param {Block} block @param {string} key */
function neighbourOf(block, key) {
  const level = block.shown?.getAttribute("aria-level");
  const row = [...flame.querySelectorAll(`[aria-level="${level}"]`)].map((shown) => blockOf.get(shown));
  if (key === "ArrowLeft") return row[row.indexOf(block) - 1];
  if (key === "ArrowRight") return row[row.indexOf(block) + 1];
  return key === "ArrowUp" ? block.parent : childrenOf(block).find((child) => child.shown?.isConnected);
}

flame.addEventListener("click", (event) => {
  const block = blockOf.get(event.target);
  if (block) zoomTo(block);
});
flame.addEventListener("pointermove", (event) => {
  const block = blockOf.get(event.target);
  if (block) describeBlock(block, event.clientX, event.clientY);
  else hideTooltip();
});
flame.addEventListener("pointerleave", hideTooltip);
flame.addEventListener("focusout", hideTooltip);
flame.addEventListener("keydown", (event) => {
  const block = blockOf.get(event.target);
  if (!block || !/^(Enter| |Arrow.*)$/.test(event.key)) return;
  event.preventDefault();
  if (!event.key.startsWith("Arrow")) return zoomTo(block);
  const next = neighbourOf(block, event.key);
  if (!next?.shown) return;
  next.shown.focus();
  const { left, bottom } = next.shown.getBoundingClientRect();
  describeBlock(next, left, bottom - FRAME_HEIGHT / 2);
});
byId("invert").addEventListener("click", () => update({ inverted: !state.inverted }));
byId("reset-zoom").addEventListener("click", resetZoom);
addEventListener("resize", () => rootBlock && drawFlame());

watch([...SAMPLE_KEYS, "inverted", "zoom", "zoomUp"], () => {
  rootBlock = makeRoot();
  drawFlame();
});
watch(["query", "chosen"], markBlocks);
