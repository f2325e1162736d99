// The chosen function's source and instructions, as `annotate` gives them.
import { profile } from "./data.js";
import { bodyOf, byId, count, element, fileName, inputById, prose, shareCell } from "./format.js";
import { SAMPLE_KEYS, state, update, watch } from "./state.js";
import { subject, sums } from "./sums.js";

const { wholeRows, nearRows } = profile;

/** @typedef {import("./data.js").Listing} Listing */
/** @typedef {{own: number, total: number, label: string, text: string, className: string}} Entry */

/** The costs of a function's lines and of its instructions. @param {number} fn @param {Listing} listing */
function costsIn(fn, listing) {
  const { spots, spotSets } = state.series;
  const [lines, rows] = [listing.lines, listing.rows].map((list) => list.map(() => ({ own: 0, total: 0, set: -1 })));
  for (const [set, members] of spotSets.entries()) {
    for (const spot of sums.spotSet[set] > 0 ? members : []) {
      const [owner, line, row, isLeaf] = spots[spot];
      for (const cost of owner === fn ? [lines[line ?? -1], rows[row ?? -1]] : []) {
        // The leaf comes first, and a line counts once however deep the recursion.
        if (!cost || cost.set === set) continue;
        cost.set = set;
        cost.total += sums.spotSet[set];
        if (isLeaf) cost.own += sums.spotSet[set];
      }
    }
  }
  return { lines, rows };
}

/** @param {number} fn @param {Listing} listing @param {boolean} withInstructions @returns {Entry[]} */
function entriesOf(fn, listing, withInstructions) {
  const costs = costsIn(fn, listing);
  const sources = listing.lines.map(([file, number, text], line) => {
    const label = file === null ? "no line" : `${fileName(file)}:${number}`;
    return { ...costs.lines[line], label, text: text ?? "", className: "" };
  });
  if (!withInstructions) return sources;
  return listing.rows.flatMap(([label, text, line], row) => {
    const entry = { ...costs.rows[row], label, text, className: "instruction" };
    const startsLine = line !== null && listing.lines[line][0] !== null && line !== listing.rows[row - 1]?.[2];
    return startsLine ? [{ ...sources[line], own: 0, total: 0, className: "between" }, entry] : [entry];
  });
}

/** @param {Entry[]} entries */
function rowsOf(entries) {
  const isNear = (/** @type {number} */ index) =>
    entries.slice(Math.max(0, index - nearRows), index + nearRows + 1).some(({ total }) => total > 0);
  const [rows, most] = [/** @type {HTMLElement[]} */ ([]), entries.reduce((top, { total }) => Math.max(top, total), 0)];
  let skipped = 0;
  /** @param {Omit<Entry, "className">} entry @param {string} className */
  const add = ({ own, total, label, text }, className) => {
    const shares = [own, total].map((cost) => (cost ? shareCell(cost, sums.nodeTotal[0]) : element("td", "")));
    const cells = [element("td", "code quiet", label), element("td", "code wraps source", text)];
    rows.push(element("tr", className, ...shares, ...cells));
    if (total && total === most) rows.at(-1)?.setAttribute("aria-current", "true");
  };
  for (const [index, entry] of entries.entries()) {
    const isShown = entries.length <= wholeRows || isNear(index);
    if (!isShown) skipped++;
    if (skipped && (isShown || index === entries.length - 1)) {
      add({ own: 0, total: 0, label: "…", text: `${count(skipped)} without samples` }, "quiet");
      skipped = 0;
    }
    if (isShown) add(entry, entry.className);
  }
  return rows;
}

function drawCode() {
  const fn = subject();
  const isCode = fn !== null && ["user", "kernel"].includes(state.series.functions[fn].kind);
  const listing = isCode ? state.series.listings[fn] : undefined;
  const hasLines = listing?.lines.some(([file]) => file !== null) ?? false;
  const withInstructions = Boolean(listing?.rows.length) && (state.instructions || !hasLines);
  const rows = isCode && listing ? rowsOf(entriesOf(fn, listing, withInstructions)) : [];
  bodyOf("code").replaceChildren(...rows);
  byId("code").hidden = rows.length === 0;
  byId("code-of").textContent = fn === null ? "" : state.series.functions[fn].short;
  const absence = isCode ? ["The page has only the hottest functions' code. `stackwire annotate` shows any."] : [];
  byId("code-notes").replaceChildren(...(listing?.notes ?? absence).map((note) => element("p", "", ...prose(note))));
  inputById("instructions").disabled = !(hasLines && listing?.rows.length);
  byId("instructions").setAttribute("aria-pressed", String(withInstructions));
  const [box, hottest] = [byId("code-box"), byId("code").querySelector("[aria-current]")];
  if (hottest instanceof HTMLElement) box.scrollTop = hottest.offsetTop - box.clientHeight / 2;
}

byId("instructions").addEventListener("click", () => update({ instructions: !state.instructions }));
watch([...SAMPLE_KEYS, "chosen", "query", "instructions"], drawCode);
