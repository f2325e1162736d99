// The toolbar and the keys that work everywhere.
import "./code.js";
import "./header.js";
import "./lines.js";
import "./range.js";
import "./waits.js";
import { restoreView } from "./address.js";
import { pathToHeaviest } from "./blocks.js";
import { profile } from "./data.js";
import { isZoomed, resetZoom } from "./flame.js";
import { goTo } from "./focus.js";
import { button, byId, count, counted, duration, inputById, moment, percent } from "./format.js";
import { amount, SAMPLE_KEYS, state, update, watch } from "./state.js";
import { matchedWeight, sums } from "./sums.js";
import { laneLabel } from "./timeline.js";

const [searchBox, seriesBox] = [inputById("search"), inputById("series")];

function drawToolbar() {
  const { range, lane, series } = state;
  const [weight, samples] = [sums.nodeTotal[0], sums.nodeSamples[0]];
  const filters = [];
  if (range) {
    const length = range[1] - range[0];
    const label = `${duration(length)} from ${moment(range[0], length / 100)} ×`;
    filters.push(button("filter", () => update({ range: null, magnified: false, wait: null }), label));
  }
  if (lane !== null) filters.push(button("filter", () => update({ lane: null }), `${laneLabel(lane)} ×`));
  byId("filters").replaceChildren(...filters);
  const matched = sums.matches ? matchedWeight(sums.matches) : 0;
  byId("matched").textContent = sums.matches && `${percent(matched, weight)} matched`;
  byId("go-to-match").hidden = matched === 0;
  byId("everyone").setAttribute("aria-pressed", String(state.everyone));
  const part = filters.length || samples < series.time.length ? `${count(samples)} of ` : "";
  byId("selected").textContent =
    part + counted(series.time.length, "sample") + (weight === samples ? "" : ` · ${amount(weight)}`);
  if (searchBox.value !== state.query) searchBox.value = state.query;
  seriesBox.value = String(profile.series.indexOf(series));
}

function goToMatch() {
  const zoom = pathToHeaviest((fn) => sums.matches?.[fn] ?? false);
  if (!zoom.length) return;
  update({ zoom, zoomUp: [], chosen: zoom.at(-1) });
  byId("flame").querySelector('[tabindex="0"]')?.scrollIntoView({ block: "center" });
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  const theme = isDark ? "dark" : "light";
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = isDark ? "Light" : "Dark";
  return { theme };
}

/** Each press undoes one thing: the search, then the zoom, then the filters. */
function stepBack() {
  if (state.query) update({ query: "" });
  else if (isZoomed()) resetZoom();
  else update({ range: null, magnified: false, lane: null, chosen: null, wait: null });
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
  if (event.target instanceof HTMLInputElement || event.ctrlKey || event.metaKey || event.altKey) return;
  const panel = [...document.querySelectorAll("section")].find(
    (it) => it.getAttribute("aria-keyshortcuts") === event.key,
  );
  if (panel && !panel.hidden) goTo(panel);
  else if (event.key === "i") update({ inverted: !state.inverted });
  else if (event.key === "/") {
    searchBox.select();
    searchBox.focus();
  } else return;
  event.preventDefault();
}

function start() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  prefersDark.addEventListener("change", () => update(setTheme(prefersDark.matches)));
  byId("theme").addEventListener("click", () => update(setTheme(state.theme !== "dark")));
  searchBox.addEventListener("input", () => update({ query: searchBox.value }));
  byId("go-to-match").addEventListener("click", goToMatch);
  byId("everyone").hidden = profile.lanes.every((lane) => lane.isOfJob);
  byId("everyone").addEventListener("click", () => update({ everyone: !state.everyone }));
  seriesBox.append(...profile.series.map((series, index) => new Option(series.name, String(index))));
  seriesBox.addEventListener("change", () => {
    update({ series: profile.series[Number(seriesBox.value)], chosen: null, zoom: [], zoomUp: [] });
  });
  addEventListener("keydown", takeKey);
  watch([...SAMPLE_KEYS, "query"], drawToolbar);
  Object.assign(state, setTheme(prefersDark.matches));
  restoreView();
}

// A recording that was cut before its first event has no series.
if (profile.series.length) start();
document.body.dataset.ready = "true";
