// The toolbar and the keys that work everywhere.
import "./details.js";
import { profile } from "./data.js";
import { resetZoom } from "./flame.js";
import { button, byId, count, counted, duration, inputById, moment, percent } from "./format.js";
import { amount, SAMPLE_KEYS, state, update, watch } from "./state.js";
import { matchedWeight, sums } from "./sums.js";
import { laneLabel } from "./timeline.js";

const [searchBox, seriesBox] = [inputById("search"), inputById("series")];

/** Plain text, in any case, or a regular expression between slashes. @param {string} query */
function matcherFor(query) {
  const pattern = /^\/(.+)\/$/.exec(query)?.[1];
  try {
    if (pattern) return RegExp.prototype.test.bind(new RegExp(pattern, "i"));
  } catch {
    // Half-typed, so it is searched for as text.
  }
  return (/** @type {string} */ name) => name.toLowerCase().includes(query.toLowerCase());
}

/** @param {import("./data.js").Series} series */
function matchesIn(series) {
  const isMatch = matcherFor(searchBox.value);
  return searchBox.value ? series.functions.map(({ name, kind }) => kind !== "group" && isMatch(name)) : null;
}

function drawToolbar() {
  const { range, lane, matches, series } = state;
  const [weight, samples] = [sums.nodeTotal[0], sums.nodeSamples[0]];
  const filters = [];
  if (range) {
    const length = range[1] - range[0];
    const label = `${duration(length)} from ${moment(range[0], length / 100)} ×`;
    filters.push(button("filter", () => update({ range: null, magnified: false }), label));
  }
  if (lane !== null) filters.push(button("filter", () => update({ lane: null }), `${laneLabel(lane)} ×`));
  byId("filters").replaceChildren(...filters);
  byId("matched").textContent = matches && `${percent(matchedWeight(matches), weight)} matched`;
  const part = filters.length ? `${count(samples)} of ` : "";
  byId("selected").textContent =
    part + counted(series.time.length, "sample") + (weight === samples ? "" : ` · ${amount(weight)}`);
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
  if (state.matches) {
    searchBox.value = "";
    update({ matches: null });
  } else if (!resetZoom()) {
    update({ range: null, magnified: false, lane: null, chosen: null });
  }
}

function start() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  prefersDark.addEventListener("change", () => update(setTheme(prefersDark.matches)));
  byId("theme").addEventListener("click", () => update(setTheme(state.theme !== "dark")));
  searchBox.addEventListener("input", () => update({ matches: matchesIn(state.series) }));
  seriesBox.append(...profile.series.map((series, index) => new Option(series.name, String(index))));
  seriesBox.addEventListener("change", () => {
    const series = profile.series[Number(seriesBox.value)];
    update({ series, chosen: null, matches: matchesIn(series) });
  });
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") return stepBack();
    const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "i") update({ inverted: !state.inverted });
    if (event.key === "/") {
      event.preventDefault();
      searchBox.select();
      searchBox.focus();
    }
  });
  watch([...SAMPLE_KEYS, "matches"], drawToolbar);
  update({ ...setTheme(prefersDark.matches), series: profile.series[0] });
}

// A recording that was cut before its first event has no series.
if (profile.series.length) start();
document.body.dataset.ready = "true";
