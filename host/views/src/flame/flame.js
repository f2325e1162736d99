// Zoom and search for a flame graph in SVG.
import { matcherFor } from "./search.js";

const [WIDTH, MARGIN, CHARACTER, ROW] = [1200, 12, 6.7, 17];
const SPAN = WIDTH - 2 * MARGIN;
// Positions are written to three decimals.
const ROUNDING = 0.002;

/** @param {ParentNode} parent @param {string} selector */
const select = (parent, selector) => /** @type {SVGElement} */ (parent.querySelector(selector));
const [header, searchLabel, reset, detail] = ["#header", "#search", "#reset", "#detail"].map((id) =>
  select(document, id),
);

/** @typedef {{group: Element, rect: Element, label: Element, title: string, name: string, x: number, y: number, width: number}} Block */

/** @type {Block[]} */
const blocks = [...document.querySelectorAll("#frames g")].map((group) => {
  const rect = select(group, "rect");
  const title = select(group, "title").textContent ?? "";
  const [x, y, width] = ["x", "y", "width"].map((name) => Number(rect.getAttribute(name)));
  const label = select(group, "text") ?? group.appendChild(document.createElementNS(group.namespaceURI, "text"));
  label.setAttribute("y", String(y + 12));
  return { group, rect, label, title, name: title.replace(/ \(\d(?!.* \(\d).*$/, ""), x, y, width };
});

/** @param {{x: number, width: number}} focus */
function zoom(focus) {
  reset.setAttribute("display", focus.width < SPAN - ROUNDING ? "inline" : "none");
  for (const { group, rect, label, name, x, width } of blocks) {
    const from = Math.max(x, focus.x);
    const overlap = Math.min(x + width, focus.x + focus.width) - from;
    group.setAttribute("display", overlap > ROUNDING ? "inline" : "none");
    if (overlap <= ROUNDING) continue;
    const left = MARGIN + ((from - focus.x) / focus.width) * SPAN;
    const shown = (overlap / focus.width) * SPAN;
    const room = Math.floor((shown - 6) / CHARACTER);
    rect.setAttribute("x", String(left));
    rect.setAttribute("width", String(shown));
    label.setAttribute("x", String(left + 3));
    label.textContent = room < 3 ? "" : name.length > room ? `${name.slice(0, room - 1)}…` : name;
  }
}

/** As index.rs packs them.
 * @typedef {{event: string, names: (string | null)[], functions: number[], parents: number[], weights: number[]}} Tree */

/** @returns {Promise<Tree[]>} */
function readIndex() {
  const bytes = Uint8Array.from(atob(select(document, "#index").textContent ?? ""), (it) => it.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

/** Marks the matches, and the blocks whose matches are left out. Returns their share.
 * @param {Tree} tree @param {number} number @param {((name: string) => boolean) | null} isMatch */
function markMatches({ names, functions, parents, weights }, number, isMatch) {
  const matches = names.map((name) => name !== null && Boolean(isMatch?.(name)));
  const isCovered = new Uint8Array(functions.length);
  /** @type {(Element | null)[]} */
  const nearest = [];
  let [covered, whole] = [0, 0];
  for (const [node, fn] of functions.entries()) {
    const parent = node - parents[node];
    const block = document.getElementById(`n${number}-${node}`);
    isCovered[node] = isCovered[parent] || +matches[fn];
    nearest[node] = block ?? nearest[parent];
    block?.classList.toggle("match", matches[fn]);
    block?.classList.remove("hides-match");
    if (matches[fn] && !block) nearest[node]?.classList.add("hides-match");
    covered += isCovered[node] * weights[node];
    whole += weights[node];
  }
  return `${((100 * covered) / (whole || 1)).toFixed(2)}%`;
}

let query = "";
/** @type {Promise<Tree[]> | undefined} */
let index;

/** @param {string} typed */
async function search(typed) {
  query = typed;
  searchLabel.textContent = "Searching";
  index ??= readIndex();
  const [trees, isMatch] = [await index, matcherFor(query)];
  const shares = trees.map((tree, number) => markMatches(tree, number, isMatch));
  searchLabel.textContent = isMatch ? `Matched ${shares[0] ?? "0.00%"}` : "Search (/)";
  const ofEach = shares.map((share, number) => `${share} of ${trees[number].event}`);
  if (isMatch && trees.length > 1) detail.textContent = `Matched ${ofEach.join(", ")}`;
}

/** The block that the keys move from. The widest comes first. */
let current = blocks[0];

/** @param {Block | undefined} block */
function describe(block) {
  if (!block) return;
  current.group.classList.remove("current");
  block.group.classList.add("current");
  [current, detail.textContent] = [block, block.title];
}

/** @param {string} key */
function neighbour(key) {
  const { x, y, width } = current;
  const shown = blocks.filter((it) => it.group.getAttribute("display") !== "none");
  const row = shown.filter((it) => it.y === y).sort((a, b) => a.x - b.x);
  if (key === "ArrowLeft" || key === "ArrowRight") return row[row.indexOf(current) + (key === "ArrowLeft" ? -1 : 1)];
  const isAbove = (/** @type {Block} */ it) => it.y === y + (key === "ArrowUp" ? -ROW : ROW);
  return shown.find((it) => isAbove(it) && Math.min(x + width, it.x + it.width) - Math.max(x, it.x) > ROUNDING);
}

const ask = () => search(prompt("Part of a function's name, or /a pattern/", query) ?? query);
const unzoom = () => zoom({ x: MARGIN, width: SPAN });
for (const block of blocks) {
  block.group.addEventListener("click", () => zoom(block));
  for (const type of ["mouseover", "click"]) block.group.addEventListener(type, () => describe(block));
}
searchLabel.addEventListener("click", ask);
reset.addEventListener("click", unzoom);
addEventListener("scroll", () => header.setAttribute("transform", `translate(0 ${Math.max(0, scrollY)})`));
addEventListener("keydown", (event) => {
  if (event.key === "/") {
    event.preventDefault();
    ask();
  } else if (event.key === "Escape") {
    if (query) search("");
    else unzoom();
  } else if (event.key.startsWith("Arrow")) {
    event.preventDefault();
    describe(neighbour(event.key) ?? current);
    current.rect.scrollIntoView({ block: "center" });
  } else if (event.key === "Enter") zoom(current);
});
searchLabel.textContent = "Search (/)";
