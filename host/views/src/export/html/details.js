// Hot lines, the worst waits, and the figures at the top.
import { profile } from "./data.js";
import { button, byId, count, duration, element, moment, shareCell } from "./format.js";
import { bodyOf } from "./functions.js";
import { SAMPLE_KEYS, state, update, watch } from "./state.js";
import { sums } from "./sums.js";
import { laneLabel } from "./timeline.js";

const LINE_ROWS = 50;

function drawLines() {
  const { lines, functions } = state.series;
  const hot = [...lines.keys()].filter((line) => sums.line[line] > 0);
  const name = state.chosen === null ? null : functions[state.chosen].name;
  const inChosen = hot.filter((line) => lines[line].fn === name);
  const shown = (inChosen.length ? inChosen : hot).sort((a, b) => sums.line[b] - sums.line[a]);
  const rows = shown.slice(0, LINE_ROWS).map((line) => {
    const { fn, file, number, text } = lines[line];
    const place = element("td", "code module", `${file.split("/").pop()}:${number}`);
    place.title = file;
    const cells = [element("td", "code module quiet", fn), element("td", "code", text ?? "")];
    return element("tr", "", shareCell(sums.line[line], sums.nodeTotal[0]), place, ...cells);
  });
  bodyOf("lines").replaceChildren(...rows);
  let hint = inChosen.length ? `In ${name}.` : "";
  if (!hot.length) hint = "No line numbers here. Build with -g, or export with --symbols.";
  else if (!lines.some((line) => line.text)) hint += " Export with --source-dir to see their text.";
  byId("lines-hint").textContent = hint;
}

/** @param {import("./data.js").Wait} wait */
function waitEntry({ lane, state: waitState, from, to, place, frames, notes }) {
  const summary = element(
    "summary",
    "",
    element("b", "", duration(to - from)),
    ` ${waitState} at ${moment(from, 1000)}: `,
  );
  summary.append(element("span", "code", laneLabel(lane) + (place ? ` in ${place}` : "")));
  const stack = frames.map(([name, isKernel]) => element("div", isKernel ? "quiet" : "", name));
  const show = () => {
    const margin = (to - from) / 2;
    update({ range: [Math.max(profile.start, from - margin), to + margin], magnified: true, lane: null });
    scrollTo(0, 0);
  };
  const sentences = notes.map((note) => element("p", "", note));
  return element(
    "details",
    "",
    summary,
    ...sentences,
    element("div", "code", ...stack),
    button("", show, "Show on the timeline"),
  );
}

function drawWaits() {
  const [from, to] = state.range ?? [-Infinity, Infinity];
  const waits = profile.waits.filter(
    (wait) => wait.to >= from && wait.from <= to && (state.lane ?? wait.lane) === wait.lane,
  );
  byId("waits-section").hidden = profile.waits.length === 0;
  byId("waits").replaceChildren(...(waits.length ? waits.map(waitEntry) : ["None in this selection."]));
}

function drawFigures() {
  // Rounded down, so that only all of them reads as 100%.
  const whole = Math.floor((1000 * profile.wholeStacks) / profile.userStacks) / 10;
  const figures = {
    Duration: duration(profile.end - profile.start),
    Samples: count(profile.series.reduce((sum, series) => sum + series.time.length, 0)),
    "Whole stacks": profile.userStacks ? `${whole.toFixed(1)}%` : "none",
    Lost: count(profile.lost),
  };
  for (const [label, value] of Object.entries(figures)) {
    byId("figures").append(element("div", "", element("dt", "", label), element("dd", "", value)));
  }
  byId("system").textContent = [profile.system, profile.date?.replace(/\.\d+/, "")].filter(Boolean).join(" · ");
  byId("warnings").append(...profile.warnings.map((warning) => element("p", "warning", warning)));
}

drawFigures();
watch([...SAMPLE_KEYS, "chosen"], drawLines);
watch(SAMPLE_KEYS, drawWaits);
