// Zoom and search for a flame graph in SVG.
import { matcherFor } from "./search.js";

const [WIDTH, MARGIN, CHARACTER] = [1200, 12, 6.7];
const SPAN = WIDTH - 2 * MARGIN;
// Positions are written to three decimals.
const ROUNDING = 0.002;

/** @param {ParentNode} parent @param {string} selector */
const select = (parent, selector) => /** @type {SVGElement} */ (parent.querySelector(selector));
const [header, searchLabel, reset, detail] = ["#header", "#search", "#reset", "#detail"].map((id) =>
  select(document, id),
);

const blocks = [...document.querySelectorAll("#frames g")].map((group) => {
  const rect = select(group, "rect");
  const title = select(group, "title").textContent ?? "";
  const [x, y, width] = ["x", "y", "width"].map((name) => Number(rect.getAttribute(name)));
  const label = select(group, "text") ?? group.appendChild(document.createElementNS(group.namespaceURI, "text"));
  label.setAttribute("y", String(y + 12));
  return { group, rect, label, title, name: title.replace(/ \(\d(?!.* \(\d).*$/, ""), x, width };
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

let query = "";

/** @param {string} typed */
function search(typed) {
  query = typed;
  const isMatch = matcherFor(query);
  let [covered, end] = [0, 0];
  for (const block of [...blocks].sort((a, b) => a.x - b.x)) {
    const matches = isMatch !== null && !block.group.classList.contains("group") && isMatch(block.name);
    block.group.classList.toggle("match", matches);
    if (!matches) continue;
    covered += Math.max(0, block.x + block.width - Math.max(end, block.x));
    end = Math.max(end, block.x + block.width);
  }
  searchLabel.textContent = isMatch ? `Matched ${((100 * covered) / SPAN).toFixed(1)}%` : "Search (/)";
}

const ask = () => search(prompt("Part of a function's name, or /a pattern/", query) ?? query);
const unzoom = () => zoom({ x: MARGIN, width: SPAN });
for (const block of blocks) {
  block.group.addEventListener("click", () => zoom(block));
  block.group.addEventListener("mouseover", () => (detail.textContent = block.title));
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
  }
});
search("");
