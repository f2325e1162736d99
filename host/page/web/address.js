// The view, kept in the page's address: it survives a reload, Back undoes it, and it can be sent on.
import { ask } from "./engine.js";
import { ALL_KEYS, FIRST_VIEW, isSame, show, state, watch } from "./state.js";

/** Browsers refuse to change the address very often. */
const MOVE_MILLISECONDS = 250;
/** It tells this export's addresses from another's. */
const EXPORT = document.body.dataset.export ?? "";

function addressOfView() {
  const keys = ALL_KEYS.filter((key) => !isSame(state[key], FIRST_VIEW[key]));
  const fields = keys.map((key) => `&${key}=${encodeURIComponent(JSON.stringify(state[key]))}`);
  return fields.length ? `#of=${EXPORT}${fields.join("")}` : "#";
}

function changeAtAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const keys = ALL_KEYS.filter((key) => fields.get("of") === EXPORT && fields.has(key));
  try {
    return Object.fromEntries(keys.map((key) => [key, JSON.parse(fields.get(key) ?? "")]));
  } catch {
    return {};
  }
}

let [isRestoring, lastChange, timer] = [false, "", 0];

export function restoreView() {
  clearTimeout(timer);
  isRestoring = true;
  show(ask({ restore: changeAtAddress() }), ALL_KEYS);
  [isRestoring, lastChange] = [false, ""];
}

/** @param {"pushState" | "replaceState"} how */
function writeAddress(how) {
  try {
    if (addressOfView() !== (location.hash || "#")) history[how](null, "", addressOfView());
  } catch {
    // A page in a sandbox, as on some CI servers, has no address of its own.
  }
}

addEventListener("popstate", restoreView);
watch(ALL_KEYS, (changed) => {
  if (isRestoring) return;
  clearTimeout(timer);
  // A word that is being typed is one step of history, and so is a turn of the wheel.
  const change = changed.join();
  if (change !== lastChange || !(change === "shown" || (change === "query" && state.query))) writeAddress("pushState");
  else if (change === "query") writeAddress("replaceState");
  else timer = setTimeout(writeAddress, MOVE_MILLISECONDS, "replaceState");
  lastChange = change;
});
