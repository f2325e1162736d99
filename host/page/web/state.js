// What the reader has picked. Each part of the page redraws when a key that it watches changes.
import { matcherFor } from "../../views/src/flame/search.js";
import { ask } from "./engine.js";
import { keepingFocus } from "./focus.js";

/**
 * The engine's `View` describes these.
 * @typedef {object} View
 * @property {number} series
 * @property {[number, number] | null} range
 * @property {number | null} lane
 * @property {boolean} everyone
 * @property {[number, number] | null} shown
 * @property {import("./engine.js").Item | null} item
 * @property {string} query
 * @property {boolean} inverted
 * @property {number[]} zoom
 * @property {number[]} zoomUp
 * @property {number | null} chosen
 * @property {[number, number] | null} line
 * @property {boolean} instructions
 * @property {[number, boolean]} sort
 * @property {Record<string, number>} more
 */

/** @typedef {(keyof View)[]} Keys */

/** The view that the page opens on. @type {View} */
export const FIRST_VIEW = ask({ restore: {} });
export const state = { ...FIRST_VIEW };
export const ALL_KEYS = /** @type {Keys} */ (Object.keys(state));

/** The keys that decide which samples count. @type {Keys} */
export const SAMPLE_KEYS = ["series", "range", "lane", "everyone"];

/** @param {unknown} one @param {unknown} other */
export const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

/** @type {{keys: Keys, redraw: (changed: Keys) => void}[]} */
const watchers = [];

/** @param {Keys} keys @param {(changed: Keys) => void} redraw */
export function watch(keys, redraw) {
  watchers.push({ keys, redraw });
}

/** The functions that the engine has met so far. @type {(string | null)[]} */
let functionNames = [];

/** The browser has patterns, so the engine need not carry them. */
function search() {
  const isMatch = matcherFor(state.query);
  if (isMatch) functionNames = functionNames.concat(ask({ names: functionNames.length }));
  ask({ matches: isMatch && functionNames.flatMap((name, index) => (name !== null && isMatch(name) ? [index] : [])) });
}

/** @param {View} view @param {Keys} changed */
export function show(view, changed = ALL_KEYS.filter((key) => !isSame(view[key], state[key]))) {
  Object.assign(state, view);
  if (changed.some((key) => key === "query" || SAMPLE_KEYS.includes(key))) search();
  keepingFocus(() => {
    for (const { keys, redraw } of watchers) {
      if (keys.some((key) => changed.includes(key))) redraw(changed);
    }
  });
}

/** @param {import("./engine.js").Change} change */
export function update(change) {
  show(ask({ change }));
  if (change.goTo) dispatchEvent(new Event("evidence"));
}
