// The flame graph. Only blocks wide enough to see are worked out, so its cost follows the screen.
import { byId, counted, element, hideTooltip, inputById, percent, showTooltip } from "./format.js";
import { amount, SAMPLE_KEYS, state, update, watch } from "./state.js";
import { sums } from "./sums.js";

const FRAME_HEIGHT = 20;
const NARROWEST_PIXELS = 2;
const LABEL_PIXELS = 28;
/** Zooming in shows what lies beyond. */
const MOST_BLOCKS = 5000;

/**
 * @typedef {object} Block
 * @property {number} fn
 * @property {Block | null} parent
 * @property {number} weight
 * @property {number} samples
 * @property {number[]} nodes its node; when inverted, pairs of a node and the leaf that led to it
 * @property {Block[]} [children]
 * @property {HTMLElement} [shown]
 */

const flame = byId("flame");
/** @type {Map<EventTarget | null, Block>} */
const blockOf = new Map();
/** The functions from the root to the block that fills the width. @type {number[]} */
let zoomPath = [];
/** @type {Block} */
let rootBlock;

/** @param {Block} parent @returns {Block[]} */
function calleeBlocks(parent) {
  const { nodeFunction, nodeEnd } = state.series;
  const blocks = [];
  for (let node = parent.nodes[0] + 1; node < nodeEnd[parent.nodes[0]]; node = nodeEnd[node]) {
    const [weight, samples] = [sums.nodeTotal[node], sums.nodeSamples[node]];
    if (weight > 0) blocks.push({ fn: nodeFunction[node], parent, weight, samples, nodes: [node] });
  }
  return blocks;
}

/** @param {Block} parent */
function callerBlocks(parent) {
  const { nodeFunction, nodeParent } = state.series;
  /** @type {Map<number, Block>} */
  const blocks = new Map();
  /** @param {number} node @param {number} leaf */
  const add = (node, leaf) => {
    if (node === 0 || sums.nodeSelf[leaf] === 0) return;
    const fn = nodeFunction[node];
    const block = blocks.get(fn) ?? { fn, parent, weight: 0, samples: 0, nodes: [] };
    blocks.set(fn, block);
    block.weight += sums.nodeSelf[leaf];
    block.samples += sums.nodeSelfSamples[leaf];
    block.nodes.push(node, leaf);
  };
  if (parent.parent === null) {
    for (let leaf = 1; leaf < nodeParent.length; leaf++) add(leaf, leaf);
  } else {
    for (let i = 0; i < parent.nodes.length; i += 2) add(nodeParent[parent.nodes[i]], parent.nodes[i + 1]);
  }
  return [...blocks.values()];
}

/** The heaviest first. @param {Block} block */
function childrenOf(block) {
  block.children ??= (state.inverted ? callerBlocks : calleeBlocks)(block).sort((a, b) => b.weight - a.weight);
  return block.children;
}

/** @param {Block} block */
function costOf(block) {
  const share = percent(block.weight, rootBlock.weight);
  const weight = block.weight === block.samples ? [] : [amount(block.weight)];
  return [share, ...weight, counted(block.samples, "sample")].join(" · ");
}

/** @param {Block} block @param {number} depth @param {number} left @param {number} width @param {number} pixels */
function placeBlock(block, depth, left, width, pixels) {
  const { name, kind } = state.series.functions[block.fn];
  const shown = element("div", `frame ${kind}`, width * pixels >= LABEL_PIXELS ? name : "");
  const shade = ((block.fn * 0.618034) % 1).toFixed(2);
  shown.style.cssText = `top:${depth * FRAME_HEIGHT}px;left:${100 * left}%;width:${100 * width}%;--shade:${shade}`;
  shown.setAttribute("role", "treeitem");
  shown.setAttribute("aria-level", String(depth + 1));
  shown.setAttribute("aria-label", `${name}, ${percent(block.weight, rootBlock.weight)}`);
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
  for (const fn of zoomPath) {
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
  inputById("reset-zoom").disabled = zoomed === rootBlock;
  byId("invert").setAttribute("aria-pressed", String(state.inverted));
  zoomed.shown?.setAttribute("tabindex", "0");
  if (hadFocus) zoomed.shown?.focus({ preventScroll: true });
  markMatches();
}

function markMatches() {
  for (const block of blockOf.values()) block.shown?.classList.toggle("match", state.matches?.[block.fn] ?? false);
}

/** @param {Block} block */
function zoomTo(block) {
  zoomPath = [];
  for (let step = block; step.parent; step = step.parent) zoomPath.unshift(step.fn);
  drawFlame();
  if (state.series.functions[block.fn].kind !== "group") update({ chosen: block.fn });
}

/** Returns whether there was a zoom to reset. */
export function resetZoom() {
  const wasZoomed = !inputById("reset-zoom").disabled;
  zoomTo(rootBlock);
  return wasZoomed;
}

/** @param {Block} block @param {number} x @param {number} y */
function describeBlock(block, x, y) {
  const { name, module } = state.series.functions[block.fn];
  const detail = module ? `${costOf(block)} · ${module}` : costOf(block);
  showTooltip(x, y, element("div", "code", name), element("div", "quiet", detail));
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

watch([...SAMPLE_KEYS, "inverted"], (changed) => {
  if (changed.includes("series") || changed.includes("inverted")) zoomPath = [];
  rootBlock = { fn: 0, parent: null, weight: sums.nodeTotal[0], samples: sums.nodeSamples[0], nodes: [0] };
  drawFlame();
});
watch(["matches"], markMatches);
