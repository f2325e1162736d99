// The toolbar and the keys that work everywhere.
import "./evidence.js";
import "./header.js";
import "./range.js";
import "./tables.js";
import { restoreView } from "./address.js";
import { button, byId, inputById } from "./dom.js";
import { ask, header } from "./engine.js";
import { isZoomed, resetZoom } from "./flame.js";
import { goTo } from "./focus.js";
import { MOVES } from "./gestures.js";
import { SAMPLE_KEYS, state, update, watch } from "./state.js";
import { drawTimeline } from "./timeline.js";

/**
 * @typedef {object} Toolbar
 * @property {[string, import("./engine.js").Change][]} filters
 * @property {string} selected
 * @property {string} whole
 * @property {string | null} broken
 * @property {string | null} matched
 * @property {import("./engine.js").Change | null} toMatch
 */

const [searchBox, seriesBox] = [inputById("search"), inputById("series")];

function drawToolbar() {
  /** @type {Toolbar} */
  const { filters, selected, whole, broken, matched, toMatch } = ask({ panel: "toolbar" });
  byId("filters").replaceChildren(...filters.map(([label, change]) => button("filter", () => update(change), label)));
  for (const [id, text] of Object.entries({ selected, whole, matched, "why-broken": broken }))
    byId(id).textContent = text;
  byId("why-broken").hidden = broken === null;
  byId("go-to-match").hidden = toMatch === null;
  byId("everyone").setAttribute("aria-pressed", String(state.everyone));
  if (searchBox.value !== state.query) searchBox.value = state.query;
  seriesBox.value = String(state.series);
}

function goToMatch() {
  update(ask({ panel: "toolbar" }).toMatch ?? {});
  byId("flame").querySelector('[tabindex="0"]')?.scrollIntoView({ block: "center" });
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  byId("theme").textContent = isDark ? "Light" : "Dark";
  if (document.body.dataset.ready) drawTimeline();
}

/** Each press undoes one thing: the search, then the zoom, then all else. */
function stepBack() {
  if (state.query) update({ query: "" });
  else if (isZoomed()) resetZoom();
  else update({ range: null, shown: null, lane: null, chosen: null, line: null, item: null });
}

/** @param {KeyboardEvent} event */
function takeKey(event) {
  if (event.key === "Escape") {
    // The digits are text in a field, so Escape also leaves it.
    if (event.target === searchBox && !state.query) return byId("toolbar").focus();
    event.preventDefault();
    return stepBack();
  }
  if (event.target === searchBox && event.key === "Enter") return goToMatch();
  const isTyping = event.target instanceof HTMLInputElement || event.target === seriesBox;
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const panel = [...document.querySelectorAll("section")].find(
    (it) => it.getAttribute("aria-keyshortcuts") === event.key,
  );
  const movement = { "+": "w", "=": "w", "-": "s" }[event.key] ?? event.key;
  if (panel && !panel.hidden) goTo(panel);
  else if (Object.hasOwn(MOVES, movement)) MOVES[movement]();
  else if (event.key === "i") update({ inverted: !state.inverted });
  else if (event.key === "/") {
    searchBox.select();
    searchBox.focus();
  } else return;
  event.preventDefault();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
byId("theme").addEventListener("click", () => setTheme(document.documentElement.dataset.theme !== "dark"));
searchBox.addEventListener("input", () => update({ query: searchBox.value }));
byId("go-to-match").addEventListener("click", goToMatch);
byId("why-broken").addEventListener("click", () => goTo(byId("endings-section")));
byId("everyone").hidden = !header.hasOthers;
byId("everyone").addEventListener("click", () => update({ everyone: !state.everyone }));
seriesBox.append(...header.series.map((name, index) => new Option(name, String(index))));
seriesBox.addEventListener("change", () => update({ series: Number(seriesBox.value), zoom: [], zoomUp: [] }));
addEventListener("keydown", takeKey);
watch([...SAMPLE_KEYS, "query", "inverted"], drawToolbar);
watch(["range", "shown"], () => {
  byId("window-command").textContent = ask({ panel: "command" });
});
setTheme(prefersDark.matches);
document.body.dataset.ready = "true";
restoreView();
