// Sums over the samples that pass the filters.
import { matcherFor } from "../../flame/search.js";
import { profile } from "./data.js";
import { SAMPLE_KEYS, state, watch } from "./state.js";

const NOTHING = new Float64Array(0);

/** Weights, except for the counts of samples. */
export const sums = {
  nodeSelf: NOTHING,
  nodeTotal: NOTHING,
  nodeSelfSamples: NOTHING,
  nodeSamples: NOTHING,
  functionSelf: NOTHING,
  functionTotal: NOTHING,
  line: NOTHING,
  spotSet: NOTHING,
  endingSamples: NOTHING,
  /** For each function, whether the search matches it. @type {boolean[] | null} */
  matches: null,
};

/** Each node's figure with those of all below it. @param {Float64Array} own */
export function summedUp(own) {
  const [totals, { nodeParent }] = [own.slice(), state.series];
  for (let node = totals.length - 1; node > 0; node--) totals[nodeParent[node]] += totals[node];
  return totals;
}

/** @param {number} lane */
export const isLaneCounted = (lane) =>
  state.lane === null ? state.everyone || profile.lanes[lane].isOfJob : lane === state.lane;

function sumSamples() {
  const { site, lane, time, weight, siteNode, siteLine, siteEnding, siteSpots, nodeParent } = state.series;
  const [from, to] = state.range ?? [-Infinity, Infinity];
  const [siteWeight, siteSamples] = [0, 1].map(() => new Float64Array(siteNode.length));
  const isCounted = profile.lanes.map((_, index) => isLaneCounted(index));
  for (let i = 0; i < time.length && time[i] <= to; i++) {
    if (time[i] < from || !isCounted[lane[i]]) continue;
    siteWeight[site[i]] += weight[i];
    siteSamples[site[i]]++;
  }
  const [nodeSelf, nodeSelfSamples] = [0, 1].map(() => new Float64Array(nodeParent.length));
  const { lines, spotSets, endings } = state.series;
  const [line, spotSet, ending] = [lines, spotSets, endings].map((list) => new Float64Array(list.length + 1));
  for (let i = 0; i < siteNode.length; i++) {
    nodeSelf[siteNode[i]] += siteWeight[i];
    nodeSelfSamples[siteNode[i]] += siteSamples[i];
    line[siteLine[i]] += siteWeight[i];
    spotSet[siteSpots[i]] += siteWeight[i];
    ending[siteEnding[i]] += siteSamples[i];
  }
  const [nodeTotal, nodeSamples] = [nodeSelf, nodeSelfSamples].map(summedUp);
  Object.assign(sums, { nodeSelf, nodeTotal, nodeSelfSamples, nodeSamples, spotSet });
  Object.assign(sums, { line: line.subarray(1), endingSamples: ending.subarray(1) });
}

/** A recursive function counts only at its outermost call. */
function sumFunctions() {
  const { functions, nodeFunction, nodeEnd } = state.series;
  const [functionSelf, functionTotal, coveredUntil] = [0, 1, 2].map(() => new Float64Array(functions.length));
  for (let node = 1; node < nodeEnd.length; node++) {
    const fn = nodeFunction[node];
    functionSelf[fn] += sums.nodeSelf[node];
    if (node < coveredUntil[fn]) continue;
    functionTotal[fn] += sums.nodeTotal[node];
    coveredUntil[fn] = nodeEnd[node];
  }
  Object.assign(sums, { functionSelf, functionTotal });
}

/** The weight of the samples with a matching function on their stack. @param {boolean[]} matches */
export function matchedWeight(matches) {
  const { nodeFunction, nodeEnd } = state.series;
  let weight = 0;
  for (let node = 1; node < nodeEnd.length; ) {
    const matched = matches[nodeFunction[node]];
    if (matched) weight += sums.nodeTotal[node];
    node = matched ? nodeEnd[node] : node + 1;
  }
  return weight;
}

/** A function's callers and callees with their weights, the heaviest first. @param {number} fn */
export function callsOf(fn) {
  const { functions, nodeFunction, nodeParent, nodeEnd } = state.series;
  /** @param {(node: number) => number} otherEnd -1 if the call into this node does not count */
  const collect = (otherEnd) => {
    const [weights, coveredUntil] = [0, 1].map(() => new Float64Array(functions.length));
    for (let node = 1; node < nodeEnd.length; node++) {
      const other = otherEnd(node);
      if (other < 0 || node < coveredUntil[other]) continue;
      weights[other] += sums.nodeTotal[node];
      coveredUntil[other] = nodeEnd[node];
    }
    const calls = [...weights.entries()].filter(([other, weight]) => weight > 0 && functions[other].kind !== "group");
    return calls.sort((a, b) => b[1] - a[1]);
  };
  return {
    callers: collect((node) => (nodeFunction[node] === fn ? nodeFunction[nodeParent[node]] : -1)),
    callees: collect((node) => (nodeFunction[nodeParent[node]] === fn ? nodeFunction[node] : -1)),
  };
}

/** The function that the panels are about: the chosen one, or else the hottest that the search finds. */
export function subject() {
  if (state.chosen !== null) return state.chosen;
  const { functionSelf: own, functionTotal: total } = sums;
  let hottest = null;
  for (const [fn, { kind }] of state.series.functions.entries()) {
    if (kind === "group" || total[fn] === 0 || sums.matches?.[fn] === false) continue;
    if (hottest === null || (own[fn] - own[hottest] || total[fn] - total[hottest]) > 0) hottest = fn;
  }
  return hottest;
}

watch(["series", "query"], () => {
  const isMatch = matcherFor(state.query);
  const fits = (/** @type {import("./data.js").Fn} */ { name, short }) => isMatch?.(name) || isMatch?.(short);
  Object.assign(sums, { matches: isMatch && state.series.functions.map((fn) => fn.kind !== "group" && fits(fn)) });
});
watch(SAMPLE_KEYS, () => {
  sumSamples();
  sumFunctions();
});
