// Numbers as people read them, and elements. Names only ever enter the page as text nodes.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {string} id */
export const bodyOf = (id) => /** @type {HTMLTableElement} */ (byId(id)).tBodies[0];

/** @param {string} tag @param {string} className @param {(Node | string)[]} children */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {string} className @param {() => void} action @param {(Node | string)[]} children */
export function button(className, action, ...children) {
  const made = /** @type {HTMLButtonElement} */ (element("button", className, ...children));
  made.addEventListener("click", action);
  return made;
}

/** A message, with what it has in backticks as code. @param {string} text */
export const prose = (text) =>
  text.split(/`([^`]*)`/).map((part, index) => (index % 2 ? element("code", "", part) : part));

/** @param {string} path */
export const fileName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** @param {number} number */
export const count = (number) => Math.round(number).toLocaleString("en-US");

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} part @param {number} whole */
export const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(2)}%`;

/** @param {number} nanoseconds */
export function duration(nanoseconds) {
  if (nanoseconds < 1e3) return `${Math.round(nanoseconds)} ns`;
  if (nanoseconds < 1e6) return `${(nanoseconds / 1e3).toFixed(1)} µs`;
  return nanoseconds < 1e9 ? `${(nanoseconds / 1e6).toFixed(1)} ms` : `${(nanoseconds / 1e9).toFixed(2)} s`;
}

/** A moment, with as many decimals as tell `step` apart. @param {number} time @param {number} step */
export function moment(time, step) {
  const decimals = Math.max(0, Math.min(6, Math.ceil(9 - Math.log10(step) - 1e-9)));
  return `${(time / 1e9).toFixed(decimals)} s`;
}

/** A unit's step, its prefixes, and the place of the empty one. @type {[string[], number, string[], number][]} */
const PREFIXES = [
  [["B", "B/s"], 1024, ["", "Ki", "Mi", "Gi", "Ti"], 0],
  [["Hz", "/s"], 1000, ["", "k", "M", "G", "T"], 0],
  [["V", "A", "W"], 1000, ["µ", "m", "", "k"], 2],
];

/** As `quantity` in query/tracks.rs. @param {number} value @param {string} unit */
export function quantity(value, unit) {
  const [, step, prefixes, unscaled] = PREFIXES.find(([units]) => units.includes(unit)) ?? [[], 1, [""], 0];
  const scaled = prefixes.map((_, index) => value / step ** (index - unscaled));
  const index = value === 0 ? unscaled : Math.max(0, scaled.filter((it) => Math.abs(it) >= 1).length - 1);
  const [number, prefix] = [scaled[index], prefixes[index]];
  const digits = Math.abs(number) >= 100 || Number.isInteger(number) ? number.toFixed(0) : number.toPrecision(3);
  const isJoined = unit === "" || unit === "%" || (unit === "/s" && !prefix);
  return `${digits}${isJoined ? "" : " "}${prefix}${unit}`;
}

/** @param {number} bytes */
export const size = (bytes) => quantity(bytes, "B");

/** A table cell with a bar. @param {number} part @param {number} whole */
export function shareCell(part, whole) {
  const cell = element("td", "share", percent(part, whole));
  cell.style.setProperty("--share", percent(part, whole));
  return cell;
}

/** @param {number} x @param {number} y @param {HTMLElement[]} lines */
export function showTooltip(x, y, ...lines) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...lines);
  tooltip.hidden = false;
  tooltip.style.left = "0";
  const { width, height } = tooltip.getBoundingClientRect();
  tooltip.style.left = `${Math.max(0, Math.min(x + 12, innerWidth - width - 24))}px`;
  tooltip.style.top = `${y + height + 24 > innerHeight ? y - height - 12 : y + 18}px`;
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}
