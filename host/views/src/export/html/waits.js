// The worst waits, each with its stack and what lay behind it.
import { profile } from "./data.js";
import { goTo } from "./focus.js";
import { button, byId, count, counted, duration, element, moment } from "./format.js";
import { SAMPLE_KEYS, state, update, watch } from "./state.js";

/** @param {import("./data.js").WaitFrame[]} frames */
function waitStack(frames) {
  const rows = frames.map(({ name, short, place, isOwn, isFolded }) => {
    const row = element("div", isOwn ? "" : "quiet", short, element("span", "quiet", place ? ` ${place}` : ""));
    [row.title, row.hidden] = [name, isFolded];
    return row;
  });
  const folded = rows.filter((row) => row.hidden);
  const toggle = button("small", () => unfold(folded[0].hidden), `Show ${counted(folded.length, "folded frame")}`);
  const unfold = (/** @type {boolean} */ isShown) => {
    for (const row of folded) row.hidden = !isShown;
    toggle.setAttribute("aria-pressed", String(isShown));
  };
  return [element("div", "code wraps", ...rows), ...(folded.length ? [toggle] : [])];
}

/** @param {import("./data.js").Wait} wait @param {number} index */
function waitEntry({ heading, from, to, times, total, frames, notes }, index) {
  const summary = element("summary", "", element("b", "", heading), ` at ${moment(from, 1000)}`);
  const own = frames.find(({ isOwn }) => isOwn);
  if (own) summary.append(" in ", element("span", "code", own.short));
  if (times > 1) summary.append(element("span", "quiet", ` · the worst of ${count(times)}, ${duration(total)} in all`));
  const show = () => {
    const margin = Math.max(1000, Math.round((to - from) / 2));
    const [start, end] = [Math.max(profile.start, from - margin), Math.min(profile.end, to + margin)];
    update({ range: [start, end], magnified: true, lane: null, wait: index });
    goTo(byId("timeline-section"));
  };
  const sentences = notes.map((note) => element("p", "wraps", note));
  return element("details", "", summary, ...waitStack(frames), ...sentences, button("", show, "Show on the timeline"));
}

const waitEntries = profile.waits.map(waitEntry);
byId("waits").append(...waitEntries);
byId("waits-section").hidden = waitEntries.length === 0;

watch([...SAMPLE_KEYS, "wait"], () => {
  const [from, to] = state.range ?? [-Infinity, Infinity];
  for (const [index, wait] of profile.waits.entries()) {
    waitEntries[index].hidden = wait.to < from || wait.from > to || (state.lane ?? wait.lane) !== wait.lane;
    waitEntries[index].setAttribute("aria-current", String(index === state.wait));
  }
  byId("waits-hint").textContent = waitEntries.every((entry) => entry.hidden) ? "None in this selection." : "";
});
