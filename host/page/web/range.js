// The two fields in which a range is typed.
import { byId, inputById } from "./dom.js";
import { header } from "./engine.js";
import { state, update, watch } from "./state.js";

/** An end that is typed to the microsecond can lie that far outside the recording. */
const ROUNDING_NS = 1000;
const rangeFields = [inputById("from"), inputById("to")];

/** To the nanosecond, so that a command can be given the very same. @param {number} time */
const inSeconds = (time) => (time / 1e9).toFixed(9).replace(/\.?0+$/, "");

function drawRangeFields() {
  const ends = state.range ?? header.window;
  for (const [index, field] of rangeFields.entries()) {
    field.value = inSeconds(ends[index]);
    field.removeAttribute("aria-invalid");
  }
  byId("range-error").textContent = "";
}

/** An end that is typed past the other one pushes that to the edge, to be typed next. @param {number} index */
function takeTyped(index) {
  const [field, whole] = [rangeFields[index], header.window];
  const typed = field.value === "" && !field.validity.badInput ? whole[index] : Math.round(field.valueAsNumber * 1e9);
  const ends = [...(state.range ?? whole)];
  ends[index] = Math.max(whole[0], Math.min(whole[1], typed));
  if (ends[0] >= ends[1]) ends[1 - index] = whole[1 - index];
  if (Math.abs(ends[index] - typed) <= ROUNDING_NS && ends[0] < ends[1]) {
    update({ range: ends });
    return drawRangeFields();
  }
  field.setAttribute("aria-invalid", "true");
  byId("range-error").textContent = `The recording runs from ${whole.map(inSeconds).join(" to ")} s.`;
}

for (const [index, field] of rangeFields.entries()) field.addEventListener("change", () => takeTyped(index));
watch(["range"], drawRangeFields);
