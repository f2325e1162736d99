// Elements. Names only ever enter the page as text nodes.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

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

/** @param {string} className @param {string[]} sentences */
export const paragraphs = (className, sentences) => sentences.map((text) => element("p", className, ...prose(text)));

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
