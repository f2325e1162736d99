// What the reader has picked. Each part of the page redraws when a key that it watches changes.
import { profile } from "./data.js";
import { count, duration } from "./format.js";

export const state = {
  series: profile.series[0],
  /** @type {[number, number] | null} */
  range: null,
  /** @type {number | null} */
  lane: null,
  magnified: false,
  /** For each function of the series, whether the search matches it. @type {boolean[] | null} */
  matches: null,
  inverted: false,
  /** The function whose callers and callees are shown. @type {number | null} */
  chosen: null,
  theme: "light",
};

/** @typedef {(keyof typeof state)[]} Keys */

/** The keys that decide which samples count. @type {Keys} */
export const SAMPLE_KEYS = ["series", "range", "lane"];

/** @type {{keys: Keys, redraw: (changed: Keys) => void}[]} */
const watchers = [];

/** @param {Keys} keys @param {(changed: Keys) => void} redraw */
export function watch(keys, redraw) {
  watchers.push({ keys, redraw });
}

/** @param {Partial<typeof state>} changes */
export function update(changes) {
  Object.assign(state, changes);
  const changed = /** @type {Keys} */ (Object.keys(changes));
  for (const { keys, redraw } of watchers) {
    if (keys.some((key) => changed.includes(key))) redraw(changed);
  }
}

/** A weight in the series' unit. @param {number} weight */
export const amount = (weight) => (state.series.unit === "nanoseconds" ? duration(weight) : count(weight));
