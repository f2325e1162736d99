// The two fields in which a range is typed.
import { profile } from "./data.js";
import { byId, inputById } from "./format.js";
import { state, update, watch } from "./state.js";

/** The fields show microseconds, so the recording's own ends can lie that far outside it. */
const ROUNDING_NS = 1000;
const rangeFields = [inputById("from"), inputById("to")];

/** @param {number} time */
const inSeconds = (time) => String(Number((time / 1e9).toFixed(6)));

function drawRangeFields() {
  const ends = state.range ?? [profile.start, profile.end];
  for (const [index, field] of rangeFields.entries()) {
    field.value = inSeconds(ends[index]);
    field.removeAttribute("aria-invalid");
  }
  byId("range-error").textContent = "";
}

/** An end that is typed past the other one pushes that to the edge, to be typed next. @param {number} index */
function takeTyped(index) {
  const [field, whole] = [rangeFields[index], [profile.start, profile.end]];
  const typed = field.value === "" && !field.validity.badInput ? whole[index] : Math.round(field.valueAsNumber * 1e9);
  const ends = [...(state.range ?? whole)];
  ends[index] = Math.max(profile.start, Math.min(profile.end, typed));
  if (ends[0] >= ends[1]) ends[1 - index] = whole[1 - index];
  if (Math.abs(ends[index] - typed) <= ROUNDING_NS && ends[0] < ends[1]) return update({ range: [ends[0], ends[1]] });
  field.setAttribute("aria-invalid", "true");
  byId("range-error").textContent = `The recording runs from ${whole.map(inSeconds).join(" to ")} s.`;
}

for (const [index, field] of rangeFields.entries()) field.addEventListener("change", () => takeTyped(index));
watch(["range"], drawRangeFields);
