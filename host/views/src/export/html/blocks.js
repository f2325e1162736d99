// The flame graph's blocks, worked out only as they are asked for.
//
// A zoom in one direction picks the samples for the other, so inverting the graph keeps it.
import { state } from "./state.js";
import { summedUp, sums } from "./sums.js";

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

/** For each node, of the samples in the graph: its own when inverted, and else with all below it. */
let [nodeWeights, nodeCounts] = [sums.nodeSelf, sums.nodeSelfSamples];

/** The functions from a node to the root. @param {number} node */
function functionsAbove(node, most = Infinity) {
  const { nodeFunction, nodeParent } = state.series;
  const path = [];
  for (let step = node; step > 0 && path.length < most; step = nodeParent[step]) path.push(nodeFunction[step]);
  return path;
}

/** Whether a leaf's samples lie within the zoom of the other direction. @returns {(leaf: number) => boolean} */
function otherZoom() {
  const { nodeFunction, nodeEnd } = state.series;
  const { inverted, zoom, zoomUp } = state;
  if (!inverted) return (leaf) => !zoomUp.length || functionsAbove(leaf, zoomUp.length).join() === zoomUp.join();
  let [first, end] = [0, nodeEnd[0]];
  for (const fn of zoom) {
    let child = first + 1;
    while (child < end && nodeFunction[child] !== fn) child = nodeEnd[child];
    if (child < end) [first, end] = [child, nodeEnd[child]];
  }
  return (leaf) => leaf >= first && leaf < end;
}

/** @returns {Block} */
export function makeRoot() {
  const isKept = otherZoom();
  const own = [sums.nodeSelf, sums.nodeSelfSamples].map((all) =>
    all.map((sum, leaf) => (sum && isKept(leaf) ? sum : 0)),
  );
  const totals = own.map(summedUp);
  [nodeWeights, nodeCounts] = state.inverted ? own : totals;
  const fn = (state.inverted ? state.zoom : state.zoomUp).at(-1) ?? 0;
  return { fn, parent: null, weight: totals[0][0], samples: totals[1][0], nodes: [0] };
}

/** @param {Block} parent @returns {Block[]} */
function calleeBlocks(parent) {
  const { nodeFunction, nodeEnd } = state.series;
  const blocks = [];
  for (let node = parent.nodes[0] + 1; node < nodeEnd[parent.nodes[0]]; node = nodeEnd[node]) {
    const [weight, samples] = [nodeWeights[node], nodeCounts[node]];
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
    if (node === 0 || nodeWeights[leaf] === 0) return;
    const fn = nodeFunction[node];
    const block = blocks.get(fn) ?? { fn, parent, weight: 0, samples: 0, nodes: [] };
    blocks.set(fn, block);
    block.weight += nodeWeights[leaf];
    block.samples += nodeCounts[leaf];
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
export function childrenOf(block) {
  block.children ??= (state.inverted ? callerBlocks : calleeBlocks)(block).sort((a, b) => b.weight - a.weight);
  return block.children;
}

/** Tells whether a block, or any beyond it, is of a wanted function.
 * @param {(fn: number) => boolean} isWanted @returns {(block: Block) => boolean} */
export function leadsTo(isWanted) {
  const { nodeFunction, nodeParent } = state.series;
  const leads = new Uint8Array(nodeParent.length);
  if (state.inverted) {
    for (let node = 1; node < leads.length; node++)
      leads[node] = leads[nodeParent[node]] || +isWanted(nodeFunction[node]);
    return ({ nodes }) => nodes.some((node, index) => index % 2 === 0 && leads[node]);
  }
  for (let node = leads.length - 1; node > 0; node--) {
    leads[node] ||= +(nodeWeights[node] > 0 && isWanted(nodeFunction[node]));
    leads[nodeParent[node]] ||= leads[node];
  }
  return ({ nodes }) => leads[nodes[0]] > 0;
}

/** The functions from the root to the heaviest call of a wanted one. @param {(fn: number) => boolean} isWanted */
export function pathToHeaviest(isWanted) {
  let heaviest = 0;
  for (const [node, fn] of state.series.nodeFunction.entries()) {
    const isHeavier = sums.nodeTotal[node] > (heaviest && sums.nodeTotal[heaviest]);
    if (isHeavier && isWanted(fn)) heaviest = node;
  }
  return functionsAbove(heaviest).reverse();
}
