// The table of functions, and the callers and callees of the chosen one.
import { causesOf } from "./endings.js";
import { choose } from "./flame.js";
import { keepingFocus, refill } from "./focus.js";
import { bodyOf, button, byId, counted, element, percent, shareCell } from "./format.js";
import { amount, SAMPLE_KEYS, state, watch } from "./state.js";
import { callsOf, subject, sums } from "./sums.js";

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

/** @param {number} fn */
export function functionLink(fn) {
  const { name, short } = state.series.functions[fn];
  const link = button("code", () => choose(fn), short);
  [link.title, link.value] = [name, String(fn)];
  return link;
}

/** @param {number} fn @param {number[]} weights */
function functionRow(fn, ...weights) {
  const shares = weights.map((weight) => shareCell(weight, sums.nodeTotal[0]));
  const module = element("td", "module quiet", state.series.functions[fn].module);
  return element("tr", "", ...shares, element("td", "", functionLink(fn)), module);
}

function drawFunctions() {
  const { functions } = state.series;
  const isListed = (/** @type {number} */ fn) => sums.functionTotal[fn] > 0 && functions[fn].kind !== "group";
  const listed = [...functions.keys()].filter((fn) => isListed(fn) && (sums.matches?.[fn] ?? true));
  listed.sort(ORDERS[sortKey]);
  if (isReversed) listed.reverse();
  const [shown, current] = [listed.slice(0, rowLimit), subject()];
  byId("more-functions").hidden = shown.length === listed.length;
  byId("more-functions").textContent = `Show more (${counted(listed.length - shown.length, "function")} left)`;
  if (current !== null && !shown.includes(current)) shown.push(current);
  const rows = shown.map((fn) => {
    const row = functionRow(fn, sums.functionSelf[fn], sums.functionTotal[fn]);
    row.setAttribute("aria-current", String(fn === current));
    return row;
  });
  refill(bodyOf("functions"), rows);
  for (const heading of byId("functions").querySelectorAll("th")) {
    const isAscending = ["name", "module"].includes(sortKey) !== isReversed;
    const isSorted = heading.querySelector("button")?.dataset.sort === sortKey;
    heading.setAttribute("aria-sort", isSorted ? (isAscending ? "ascending" : "descending") : "none");
  }
}

/** Scrolls the table, and never the page. */
function revealCurrentRow() {
  const [box, row] = [byId("functions-box"), byId("functions").querySelector('[aria-current="true"]')];
  const [outer, inner] = [box.getBoundingClientRect(), row?.getBoundingClientRect()];
  const isOutside = inner && (inner.top < outer.top + inner.height || inner.bottom > outer.bottom);
  if (isOutside) box.scrollTop += inner.top - outer.top - outer.height / 2;
}

function drawCalls() {
  const fn = subject();
  const calls = fn === null ? { callers: [], callees: [] } : callsOf(fn);
  for (const [id, list] of Object.entries(calls)) {
    const rows = list.slice(0, CALL_ROWS).map(([other, weight]) => functionRow(other, weight));
    refill(bodyOf(id), rows.length ? rows : [element("tr", "", element("td", "quiet", "Nothing"))]);
  }
  byId("chosen").textContent = fn === null ? "No function" : state.series.functions[fn].short;
  byId("chosen").title = fn === null ? "" : state.series.functions[fn].name;
  if (fn === null) return byId("chosen-cost").replaceChildren();
  const [own, total] = [sums.functionSelf[fn], sums.functionTotal[fn]].map(
    (weight) => `${amount(weight)} (${percent(weight, sums.nodeTotal[0])})`,
  );
  byId("chosen-cost").replaceChildren(`${own} in itself, ${total} with all that it calls`, ...causesOf(fn));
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
  keepingFocus(drawFunctions);
});

watch([...SAMPLE_KEYS, "query", "chosen"], () => {
  drawFunctions();
  revealCurrentRow();
  drawCalls();
});
