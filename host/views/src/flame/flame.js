// Zoom and search for a flame graph in SVG.
(() => {
  const [WIDTH, MARGIN, CHARACTER] = [1200, 12, 6.7];
  const SPAN = WIDTH - 2 * MARGIN;
  // Positions are written to three decimals.
  const ROUNDING = 0.002;

  /** @param {ParentNode} parent @param {string} selector */
  const find = (parent, selector) => /** @type {SVGElement} */ (parent.querySelector(selector));
  const [searchLabel, detail] = [find(document, "#search"), find(document, "#detail")];

  const blocks = [...document.querySelectorAll("#frames g")].map((group) => {
    const [rect, label] = [find(group, "rect"), find(group, "text")];
    const title = find(group, "title").textContent ?? "";
    const [x, y, width] = ["x", "y", "width"].map((name) => Number(rect.getAttribute(name)));
    return { group, rect, label, title, name: title.replace(/ \(\d(?!.* \(\d).*$/, ""), x, y, width };
  });

  /** @param {typeof blocks[0]} focus */
  function zoom(focus) {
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

  /** @param {string} text */
  function search(text) {
    let [covered, end] = [0, 0];
    for (const block of [...blocks].sort((a, b) => a.x - b.x)) {
      const matches = text !== "" && block.name.toLowerCase().includes(text.toLowerCase());
      block.group.classList.toggle("match", matches);
      if (!matches) continue;
      covered += Math.max(0, block.x + block.width - Math.max(end, block.x));
      end = Math.max(end, block.x + block.width);
    }
    searchLabel.textContent = text ? `Matched ${((100 * covered) / SPAN).toFixed(1)}%` : "Search (/)";
  }

  const ask = () => search(prompt("Function name") ?? "");
  for (const block of blocks) {
    block.group.addEventListener("click", () => zoom(block));
    block.group.addEventListener("mouseover", () => (detail.textContent = block.title));
  }
  searchLabel.addEventListener("click", ask);
  addEventListener("keydown", (event) => {
    if (event.key === "/") {
      event.preventDefault();
      ask();
    } else if (event.key === "Escape") {
      zoom(blocks[0]);
      search("");
    }
  });
  search("");
})();
