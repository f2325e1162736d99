// The hottest source lines: of the chosen function, or of all.
import { refill } from "./focus.js";
import { bodyOf, byId, element, fileName, shareCell } from "./format.js";
import { functionLink } from "./functions.js";
import { SAMPLE_KEYS, state, watch } from "./state.js";
import { subject, sums } from "./sums.js";

const LINE_ROWS = 50;

/** Advice only where it is sure to be true. */
function whyNoLines() {
  const fn = subject();
  if (fn === null || sums.functionTotal[fn] === 0) return "No samples here.";
  const { short, module, kind } = state.series.functions[fn];
  if (sums.functionSelf[fn] === 0) return `No sample was taken in ${short} itself.`;
  if (kind === "kernel") return "Lines of the kernel take its vmlinux: export with --symbols vmlinux.";
  if (kind !== "user") return "These samples have no source lines.";
  const hasOthers = state.series.lines.some((line) => state.series.functions[line.fn].module === module);
  return hasOthers
    ? `${short} has no line numbers.`
    : `${module} has no line numbers: export with its debug file in --symbols.`;
}

function drawLines() {
  const { lines, functions } = state.series;
  const hot = [...lines.keys()].filter(
    (line) => sums.line[line] > 0 && (state.chosen ?? lines[line].fn) === lines[line].fn,
  );
  hot.sort((a, b) => sums.line[b] - sums.line[a]);
  const rows = hot.slice(0, LINE_ROWS).map((line) => {
    const { fn, file, number, text } = lines[line];
    const [place, link] = [element("td", "code place", `${fileName(file)}:${number}`), functionLink(fn)];
    [place.title, link.value] = [file, String(line)];
    const cells = [place, element("td", "place quiet", link), element("td", "code wraps source", text ?? "")];
    return element("tr", "", shareCell(sums.line[line], sums.nodeTotal[0]), ...cells);
  });
  refill(bodyOf("lines"), rows);
  const hints = state.chosen === null ? [] : [`In ${functions[state.chosen].short}.`];
  if (!lines.some((line) => line.text)) hints.push("Export with --source-dir to see their text.");
  byId("lines-hint").textContent = hot.length ? hints.join(" ") : whyNoLines();
}

watch([...SAMPLE_KEYS, "chosen", "query"], drawLines);
