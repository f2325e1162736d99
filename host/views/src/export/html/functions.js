// The table of functions, and the callers and callees of the chosen one.
import { button, byId, counted, element, percent, refill, shareCell } from "./format.js";
import { amount, SAMPLE_KEYS, state, update, watch } from "./state.js";
import { callsOf, sums } from "./sums.js";

const FUNCTION_ROWS = 200;
const CALL_ROWS = 50;

/** Each column's natural order. @type {Record<string, (a: number, b: number) => number>} */
const ORDERS = {
  self: (a, b) => sums.functionSelf[b] - sums.functionSelf[a] || ORDERS.total(a, b),
  total: (a, b) => sums.functionTotal[b] - sums.functionTotal[a],
  name: (a, b) => state.series.functions[a].name.localeCompare(state.series.functions[b].name),
  module: (a, b) =>
    state.series.functions[a].module.localeCompare(state.series.functions[b].module) || ORDERS.self(a, b),
};
let [sortKey, isReversed, rowLimit] = ["self", false, FUNCTION_ROWS];

/** @param {string} id */
export const bodyOf = (id) => /** @type {HTMLTableElement} */ (byId(id)).tBodies[0];

/** @param {number} fn @param {number[]} weights */
function functionRow(fn, ...weights) {
  const { name, module } = state.series.functions[fn];
  const shares = weights.map((weight) => shareCell(weight, sums.nodeTotal[0]));
  const link = button("code", () => update({ chosen: fn }), name);
  link.title = name;
  return element("tr", "", ...shares, element("td", "", link), element("td", "module quiet", module));
}

function drawFunctions() {
  const { functions } = state.series;
  const isListed = (/** @type {number} */ fn) => sums.functionTotal[fn] > 0 && functions[fn].kind !== "group";
  const listed = [...functions.keys()].filter((fn) => isListed(fn) && (state.matches?.[fn] ?? true));
  listed.sort(ORDERS[sortKey]);
  if (isReversed) listed.reverse();
  const chosen = state.chosen ?? listed[0];
  const rows = listed.slice(0, rowLimit).map((fn) => {
    const row = functionRow(fn, sums.functionSelf[fn], sums.functionTotal[fn]);
    row.setAttribute("aria-current", String(fn === chosen));
    return row;
  });
  refill(bodyOf("functions"), rows);
  byId("more-functions").hidden = rows.length === listed.length;
  byId("more-functions").textContent = `Show more (${counted(listed.length - rows.length, "function")} left)`;
  for (const heading of byId("functions").querySelectorAll("th")) {
    const isAscending = ["name", "module"].includes(sortKey) !== isReversed;
    const isSorted = heading.querySelector("button")?.dataset.sort === sortKey;
    heading.setAttribute("aria-sort", isSorted ? (isAscending ? "ascending" : "descending") : "none");
  }
  drawCalls(chosen);
}

/** @param {number | undefined} fn */
function drawCalls(fn) {
  const calls = fn === undefined ? { callers: [], callees: [] } : callsOf(fn);
  for (const [id, list] of Object.entries(calls)) {
    const rows = list.slice(0, CALL_ROWS).map(([other, weight]) => functionRow(other, weight));
    refill(bodyOf(id), rows.length ? rows : [element("tr", "", element("td", "quiet", "Nothing"))]);
  }
  const cost = (/** @type {number} */ weight) => `${amount(weight)} (${percent(weight, sums.nodeTotal[0])})`;
  byId("chosen").textContent = fn === undefined ? "No function" : state.series.functions[fn].name;
  byId("chosen-cost").textContent =
    fn === undefined
      ? ""
      : `${cost(sums.functionSelf[fn])} in itself, ${cost(sums.functionTotal[fn])} with all that it calls`;
}

for (const heading of byId("functions").querySelectorAll("button")) {
  heading.addEventListener("click", () => {
    isReversed = heading.dataset.sort === sortKey && !isReversed;
    sortKey = heading.dataset.sort ?? sortKey;
    drawFunctions();
  });
}
byId("more-functions").addEventListener("click", () => {
  rowLimit *= 4;
  drawFunctions();
});

watch([...SAMPLE_KEYS, "matches", "chosen"], drawFunctions);
