// Stacks that are not whole: where they stop, why, and the fix.
import { goTo } from "./focus.js";
import { bodyOf, byId, counted, element, prose, shareCell } from "./format.js";
import { SAMPLE_KEYS, state, watch } from "./state.js";
import { sums } from "./sums.js";

const CAUSES_IN_A_TOOLTIP = 3;

/** Those that the selection has, the commonest first. */
function countedEndings() {
  const endings = state.series.endings.map((ending, index) => ({ ...ending, samples: sums.endingSamples[index] }));
  return endings.filter(({ samples }) => samples > 0).sort((a, b) => b.samples - a.samples);
}

/** How many stacks are whole and how many are not. */
export function stackCounts() {
  const counts = { whole: 0, broken: 0 };
  for (const { reason, samples } of countedEndings()) counts[reason === "complete" ? "whole" : "broken"] += samples;
  return counts;
}

/** @param {number | null} fn @param {string} reason */
const isMarkerOf = (fn, reason) => fn !== null && state.series.functions[fn].name === `[incomplete: ${reason}]`;

/** Nothing, unless it is the root of stacks that are not whole. @param {number} fn */
export function causesOf(fn) {
  const causes = countedEndings().filter(({ reason }) => isMarkerOf(fn, reason));
  const lines = causes.map(({ module, advice }) =>
    element("p", "", ...prose(module ? `In ${module}: ${advice}` : advice)),
  );
  return lines.slice(0, CAUSES_IN_A_TOOLTIP);
}

function drawEndings() {
  const { whole, broken } = stackCounts();
  const causes = countedEndings().filter(({ reason }) => reason !== "complete");
  const rows = causes.map(({ reason, module, advice, samples }) => {
    const cause = element("td", "wraps", element("b", "", reason), module ? ` in ${module}` : "");
    cause.append(element("div", "quiet", ...prose(advice)));
    const row = element("tr", "", shareCell(samples, whole + broken), cause);
    row.setAttribute("aria-current", String(isMarkerOf(state.chosen, reason)));
    return row;
  });
  bodyOf("endings").replaceChildren(...rows);
  byId("endings-section").hidden = byId("why-broken").hidden = broken === 0;
  byId("why-broken").textContent = `${counted(broken, "stack")} not whole: why, and the fix`;
}

byId("why-broken").addEventListener("click", (event) => {
  // The address holds the view.
  event.preventDefault();
  goTo(byId("endings-section"));
});
watch([...SAMPLE_KEYS, "chosen"], drawEndings);
