// What the reader has picked. Each part of the page redraws when a key that it watches changes.
import { profile } from "./data.js";
import { keepingFocus } from "./focus.js";
import { count, duration, size } from "./format.js";

/** The view that the page opens on. */
export const FIRST_VIEW = {
  series: profile.series[0],
  /** @type {[number, number] | null} */
  range: null,
  /** @type {number | null} */
  lane: null,
  /** Whether threads outside the job count too. */
  everyone: false,
  magnified: false,
  query: "",
  inverted: false,
  /** The functions from the root to the block that fills the graph. @type {number[]} */
  zoom: [],
  /** The same from a leaf, as picked in the inverted graph. @type {number[]} */
  zoomUp: [],
  /** The function that every panel is about. @type {number | null} */
  chosen: null,
  /** The wait that is marked on the timeline. @type {number | null} */
  wait: null,
  instructions: false,
  /** The groups that show all their tracks. @type {number[]} */
  unfolded: [],
};

export const state = { ...FIRST_VIEW, theme: "light" };

/** @typedef {(keyof typeof state)[]} Keys */

/** The keys that decide which samples count. @type {Keys} */
export const SAMPLE_KEYS = ["series", "range", "lane", "everyone"];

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
  keepingFocus(() => {
    for (const { keys, redraw } of watchers) {
      if (keys.some((key) => changed.includes(key))) redraw(changed);
    }
  });
}

/** A weight in the series' unit. @param {number} weight */
export function amount(weight) {
  const { unit } = state.series;
  return unit === "nanoseconds" ? duration(weight) : unit === "bytes" ? size(weight) : count(weight);
}
