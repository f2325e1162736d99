// The view, kept in the page's address: it survives a reload, Back undoes it, and it can be sent on.
import { profile } from "./data.js";
import { FIRST_VIEW, state, update, watch } from "./state.js";

const SWITCHES = /** @type {const} */ (["everyone", "magnified", "inverted", "instructions"]);
const NUMBERS = /** @type {const} */ (["lane", "chosen", "wait", "range", "zoom", "zoomUp", "unfolded"]);

function addressOfView() {
  const fields = new URLSearchParams();
  if (state.series !== FIRST_VIEW.series) fields.set("series", String(profile.series.indexOf(state.series)));
  for (const key of NUMBERS) {
    const numbers = [state[key] ?? []].flat();
    if (numbers.length) fields.set(key, numbers.join("_"));
  }
  for (const key of SWITCHES) if (state[key]) fields.set(key, "1");
  if (state.query) fields.set("query", state.query);
  return `#${fields}`;
}

/** Whatever does not fit this profile is left as the page opens. @returns {typeof FIRST_VIEW} */
function viewAtAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const numbers = (/** @type {string} */ key) => (fields.get(key) || null)?.split("_").map(Number) ?? [];
  /** @param {string} key @param {unknown[]} list */
  const indexes = (key, list) => (numbers(key).every((index) => index in list) ? numbers(key) : []);
  const series = profile.series[indexes("series", profile.series)[0] ?? 0];
  const [from, to] = numbers("range");
  const hasRange = from >= profile.start && from < to && to <= profile.end;
  return {
    series,
    range: hasRange ? [from, to] : null,
    lane: indexes("lane", profile.lanes)[0] ?? null,
    everyone: fields.has("everyone"),
    magnified: hasRange && fields.has("magnified"),
    query: fields.get("query") ?? "",
    inverted: fields.has("inverted"),
    zoom: indexes("zoom", series.functions),
    zoomUp: indexes("zoomUp", series.functions),
    chosen: indexes("chosen", series.functions)[0] ?? null,
    wait: indexes("wait", profile.waits)[0] ?? null,
    instructions: fields.has("instructions"),
    unfolded: numbers("unfolded").filter(Number.isInteger),
  };
}

let [isRestoring, wasTyping] = [false, false];

export function restoreView() {
  isRestoring = true;
  update(viewAtAddress());
  [isRestoring, wasTyping] = [false, false];
}

addEventListener("popstate", restoreView);
watch(["series", "query", ...NUMBERS, ...SWITCHES], (changed) => {
  if (isRestoring || addressOfView() === (location.hash || "#")) return;
  // A word that is being typed is one step of history, and not one for each letter.
  const isTyping = changed.join() === "query" && state.query !== "";
  try {
    history[isTyping && wasTyping ? "replaceState" : "pushState"](null, "", addressOfView());
  } catch {
    // A page in a sandbox, as on some CI servers, has no address of its own.
  }
  wasTyping = isTyping;
});
