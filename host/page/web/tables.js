// Every table of the page. The engine gives its cells, and what a click on each row does.
import { button, byId, element, paragraphs, prose } from "./dom.js";
import { ask } from "./engine.js";
import { keepingFocus, refill } from "./focus.js";
import { SAMPLE_KEYS, state, update, watch } from "./state.js";

/** @typedef {import("./engine.js").Change} Change */
/** Its classes and its text. @typedef {[string, string]} Cell */
/** @typedef {{cells: Cell[], change: Change | null, isCurrent: boolean, class: string}} Row */
/** @typedef {{title: string, notes: string[], head: Cell[], rows: Row[], buttons: [string, Change][]}} Table */

const LARGE_SAMPLES = 50_000;

/** By panel, the keys that it depends on besides the filters. @type {Record<string, import("./state.js").Keys>} */
const PANELS = {
  functions: ["query", "chosen", "sort"],
  callers: ["query", "chosen"],
  callees: ["query", "chosen"],
  code: ["query", "chosen", "line", "instructions"],
  lines: ["query", "chosen", "line"],
  endings: ["chosen"],
  spans: [],
  slowest: ["item"],
  threads: [],
  waits: ["item"],
  heap: [],
};

/** @param {Cell} cell @param {Change | null} change */
function tableCell([className, text], change) {
  const made = element("td", className, ...(className.includes("prose") ? prose(text) : [text]));
  if (className === "share") made.style.setProperty("--share", text);
  if (!change || !className.includes("link")) return made;
  const follow = () => {
    update(change);
    if (!change.line) return;
    byId("code-section").scrollIntoView({ block: "nearest" });
    revealCurrentRow(byId("code"));
  };
  const link = button("", follow, text);
  link.value = JSON.stringify(change);
  made.replaceChildren(link);
  return made;
}

/** @param {Row} row */
function tableRow({ cells, change, isCurrent, class: className }) {
  const made = element("tr", className, ...cells.map((cell) => tableCell(cell, change)));
  made.setAttribute("aria-current", String(isCurrent));
  return made;
}

/** Scrolls the table, and never the page. @param {HTMLElement} table */
function revealCurrentRow(table) {
  const [box, row] = [table.closest(".scroll"), table.querySelector('[aria-current="true"]')];
  if (!box || !row) return;
  const [outer, inner] = [box.getBoundingClientRect(), row.getBoundingClientRect()];
  const isOutside = inner.top < outer.top + inner.height || inner.bottom > outer.bottom;
  if (isOutside) box.scrollTop += inner.top - outer.top - outer.height / 2;
}

/** The tables whose current row is to be shown once they are on screen. */
const revealer = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    revealer.unobserve(target);
    for (const table of target.querySelectorAll("table")) revealCurrentRow(table);
  }
});

/** @param {string} name @param {boolean} revealsRow */
function drawTable(name, revealsRow) {
  /** @type {Table | null} */
  const answer = ask({ panel: name });
  const table = /** @type {HTMLTableElement} */ (byId(name));
  const section = /** @type {HTMLElement} */ (table.closest("section"));
  section.hidden = answer === null;
  if (answer === null) return;
  const heads = answer.head.map(([className, text]) => element("th", className, text));
  if (heads.length) table.createTHead().replaceChildren(element("tr", "", ...heads));
  refill(table.tBodies[0], answer.rows.map(tableRow));
  table.hidden = answer.rows.length === 0;
  document.getElementById(`${name}-of`)?.replaceChildren(answer.title);
  document.getElementById(`${name}-notes`)?.replaceChildren(...paragraphs("", answer.notes));
  const buttons = answer.buttons.map(([text, change]) => button("small", () => update(change), text));
  document.getElementById(`${name}-buttons`)?.replaceChildren(...buttons);
  if (revealsRow || name === "code") revealer.observe(section);
}

/** On a large page, the tables that are not on screen wait until what is has been painted. */
const isLarge = Number(document.body.dataset.samples) > LARGE_SAMPLES;
/** @type {Set<Element>} */
const offScreen = new Set();
/** @type {Set<string>} */
const waiting = new Set();
const sighter = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) offScreen[isIntersecting ? "delete" : "add"](target);
});

function drawWaiting() {
  keepingFocus(() => {
    for (const name of waiting) drawTable(name, false);
  });
  waiting.clear();
  document.body.removeAttribute("aria-busy");
}

for (const [name, keys] of Object.entries(PANELS)) {
  const section = /** @type {HTMLElement} */ (byId(name).closest("section"));
  if (isLarge) sighter.observe(section);
  watch([...SAMPLE_KEYS, "more", ...keys], (changed) => {
    const revealsRow = changed.some((key) => key !== "sort" && keys.includes(key));
    if (!offScreen.has(section) || revealsRow) return drawTable(name, revealsRow);
    if (!waiting.size) requestAnimationFrame(() => setTimeout(drawWaiting, 1));
    waiting.add(name);
    document.body.setAttribute("aria-busy", "true");
  });
}

const sortButtons = [...byId("functions").querySelectorAll("th button")];
for (const [column, heading] of sortButtons.entries()) {
  heading.addEventListener("click", () => update({ sort: [column, column === state.sort[0] && !state.sort[1]] }));
}
watch(["sort"], () => {
  const [sorted, isReversed] = state.sort;
  const order = sorted >= 2 !== isReversed ? "ascending" : "descending";
  for (const [column, { parentElement }] of sortButtons.entries()) {
    parentElement?.setAttribute("aria-sort", column === sorted ? order : "none");
  }
});
