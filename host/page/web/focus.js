// The keyboard's way around: a digit for each panel, one Tab stop for each list, and no focus lost.

/** @param {Element} element */
const isUsable = (element) => element.getClientRects().length > 0 && !element.matches(":disabled");

/** @param {ParentNode} parent @param {string} selector */
const usableIn = (parent, selector) =>
  /** @type {HTMLElement[]} */ ([...parent.querySelectorAll(selector)]).filter(isUsable);

/** Its list if it has one, or else the panel as a whole. @param {HTMLElement} panel */
function focusWithin(panel) {
  const [stop] = usableIn(panel, '[tabindex="0"], summary, #search, .headline');
  (stop ?? panel).focus({ preventScroll: true });
}

/** @param {HTMLElement} panel */
export function goTo(panel) {
  focusWithin(panel);
  panel.scrollIntoView({ block: "start" });
}

/** If `redraw` takes away what has the focus, its panel gets it. @param {() => void} redraw */
export function keepingFocus(redraw) {
  const panel = document.activeElement?.closest("section, nav");
  redraw();
  const focused = document.activeElement;
  const isLost = !focused || focused === document.body || !isUsable(focused);
  if (isLost && panel instanceof HTMLElement) focusWithin(panel);
}

/** Redraws a list. The focus stays on the button with the same key, or else in the same place.
 * @param {HTMLElement} list @param {HTMLElement[]} children */
export function refill(list, children) {
  const before = [...list.querySelectorAll("button")];
  const position = before.indexOf(/** @type {HTMLButtonElement} */ (document.activeElement));
  list.replaceChildren();
  for (const child of children) list.append(child);
  const after = [...list.querySelectorAll("button")];
  const isCurrent = (/** @type {HTMLElement} */ button) =>
    button.closest('[aria-current="true"], [aria-pressed="true"]');
  const same = position < 0 ? after.find(isCurrent) : after.find((button) => button.value === before[position].value);
  const stop = same ?? after[position] ?? after[0];
  for (const button of after) button.tabIndex = button === stop ? 0 : -1;
  list.dataset.list = "";
  if (position >= 0) stop?.focus({ preventScroll: true });
}

/** @type {Record<string, number>} */
const LIST_STEPS = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };

addEventListener("keydown", (event) => {
  const { target } = event;
  if (!(target instanceof HTMLButtonElement && event.key in LIST_STEPS)) return;
  const buttons = [...(target.closest("[data-list]")?.querySelectorAll("button") ?? [])];
  const next = buttons[Math.max(0, Math.min(buttons.length - 1, buttons.indexOf(target) + LIST_STEPS[event.key]))];
  if (!next) return;
  event.preventDefault();
  [target.tabIndex, next.tabIndex] = [-1, 0];
  next.focus();
});
