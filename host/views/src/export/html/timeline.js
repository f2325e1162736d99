// A lane for each thread: how densely it was sampled and, if known, its states below that.
import { profile } from "./data.js";
import { drawEpisodes, episodeAt, episodeLines, showEpisode } from "./episodes.js";
import { keepingFocus, refill } from "./focus.js";
import { button, byId, counted, duration, element, hideTooltip, inputById, moment, showTooltip } from "./format.js";
import { addCanvas, colourOf, fractionAt, LANE_HEIGHT, view } from "./lanes.js";
import { state, update, watch } from "./state.js";
import { isLaneCounted } from "./sums.js";
import { drawTracks, readingAt } from "./tracks.js";

const FIRST_LANES = 8;
const STATE_HEIGHT = 8;
const STATES = ["running", "runnable", "blocked"];
/** A column is at least this wide, and holds about this many samples, or it would only flicker. */
const [COLUMN_PIXELS, COLUMN_SAMPLES] = [3, 4];
const TICK_PIXELS = 110;
const CLICK_PIXELS = 3;

const tracks = byId("tracks");
const laneNotes = profile.notes.filter((note) => note.kind !== "Worst waits");
let showsAllLanes = false;

/** @param {number} clientX */
function timeAt(clientX) {
  const { left, width } = tracks.getBoundingClientRect();
  return Math.round(view.from + Math.max(0, Math.min(1, (clientX - left) / width)) * view.length);
}

/** The lanes that have something to show: the job's first, by their worst waits and then by weight. */
function rankedLanes() {
  const { lane: laneOf, weight } = state.series;
  const weights = new Float64Array(profile.lanes.length);
  for (let i = 0; i < laneOf.length; i++) weights[laneOf[i]] += weight[i];
  for (const lane of profile.spans.lane) weights[lane] ||= 0.5;
  for (const wait of profile.waits.slice(0, FIRST_LANES / 2)) weights[wait.lane] = Number.MAX_VALUE;
  const rank = (/** @type {number} */ lane) => Number(state.everyone || profile.lanes[lane].isOfJob);
  const lanes = [...weights.keys()].filter((lane) => weights[lane] > 0);
  return lanes.sort((a, b) => rank(b) - rank(a) || weights[b] - weights[a]);
}

/** Adds the part of `from` to `to` that falls in each column. @param {Float64Array} columns @param {number} from @param {number} to */
function spread(columns, from, to) {
  const [left, right] = [fractionAt(from) * columns.length, fractionAt(to) * columns.length];
  for (let column = Math.max(0, Math.floor(left)); column < Math.min(columns.length, right); column++) {
    columns[column] += Math.min(right, column + 1) - Math.max(left, column);
  }
}

/** @param {number[]} lanes @param {number} pixels */
function densities(lanes, pixels) {
  const { lane: laneOf, time, weight, sampled } = state.series;
  let inView = 0;
  for (let i = 0; i < time.length; i++) inView += Number(time[i] >= view.from && time[i] <= view.from + view.length);
  const most = Math.ceil(pixels / COLUMN_PIXELS);
  const length = sampled && inView > most ? Math.min(most, Math.ceil(inView / COLUMN_SAMPLES)) : most;
  const columns = new Map(lanes.map((lane) => [lane, new Float64Array(length)]));
  for (let i = 0; i < time.length; i++) {
    const lane = columns.get(laneOf[i]);
    const column = Math.floor(fractionAt(time[i]) * length);
    if (lane && !sampled) spread(lane, time[i], time[i] + weight[i]);
    else if (lane && column >= 0 && column < length) lane[column] += weight[i];
  }
  return columns;
}

/** For each lane and state, its share of each pixel. @param {number[]} lanes @param {number} pixels */
function stateShares(lanes, pixels) {
  const { lane, from, length, state: spanState } = profile.spans;
  const shares = new Map(lanes.map((index) => [index, STATES.map(() => new Float64Array(lane.length && pixels))]));
  for (let i = 0; i < lane.length; i++) {
    const columns = shares.get(lane[i])?.[spanState[i]];
    if (columns) spread(columns, from[i], from[i] + length[i]);
  }
  return shares;
}

/** @param {CanvasRenderingContext2D} context @param {Float64Array} columns @param {number} peak @param {number} pixels */
function paintDensity(context, columns, peak, pixels) {
  const floor = LANE_HEIGHT - (profile.spans.lane.length ? STATE_HEIGHT + 1 : 0);
  context.fillStyle = colourOf("samples");
  for (const [column, weight] of columns.entries()) {
    const [left, right] = [column, column + 1].map((edge) => Math.round((edge * pixels) / columns.length));
    const height = weight && Math.max(1, (weight / peak) * (floor - 3));
    context.fillRect(left, floor - height, right - left, height);
  }
}

/** A pixel that holds several states shows them stacked. @param {CanvasRenderingContext2D} context @param {Float64Array[]} shares */
function paintStates(context, shares) {
  const filled = new Float64Array(shares[0].length);
  for (const [index, columns] of shares.entries()) {
    context.fillStyle = colourOf(STATES[index]);
    for (const [x, share] of columns.entries()) {
      filled[x] += share * STATE_HEIGHT;
      context.fillRect(x, LANE_HEIGHT - filled[x], 1, share * STATE_HEIGHT);
    }
  }
}

/** @param {CanvasRenderingContext2D} context @param {number} pixels */
function paintNotes(context, pixels) {
  for (const { kind, from, to } of laneNotes) {
    context.fillStyle = colourOf(kind === "Marks" ? "accent" : "lost");
    context.fillRect(
      fractionAt(from) * pixels - 1,
      6,
      Math.max(3, ((to - from) / view.length) * pixels),
      LANE_HEIGHT - 12,
    );
  }
}

/** @param {number} pixels */
function drawAxis(pixels) {
  const least = Math.max(1000, (view.length * TICK_PIXELS) / pixels);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  byId("axis").replaceChildren();
  for (let time = Math.ceil(view.from / step) * step; fractionAt(time) < 0.96; time += step) {
    const tick = element("span", "", moment(time, step));
    tick.style.left = `${100 * fractionAt(time)}%`;
    byId("axis").append(tick);
  }
}

/** @param {number} lane */
export function laneLabel(lane) {
  const { name, tid } = profile.lanes[lane];
  return tid === null ? name : `${name} ${tid}`;
}

/** @param {number} lane */
function laneButton(lane) {
  const { name, tid } = profile.lanes[lane];
  const pick = () => update({ lane: state.lane === lane ? null : lane });
  const made = button("lane-name", pick, name, element("span", "quiet", ` ${tid ?? ""}`));
  made.setAttribute("aria-pressed", String(state.lane === lane));
  [made.title, made.value] = [laneLabel(lane), String(lane)];
  return made;
}

/** @param {import("./data.js").Wait} wait @param {HTMLCanvasElement} lane */
function markWait({ from, to, heading }, lane) {
  const outline = element("div", "", duration(to - from));
  [outline.id, outline.title] = ["wait-mark", heading];
  outline.style.cssText = `top:${lane.offsetTop}px;left:${100 * fractionAt(from)}%;width:${(100 * (to - from)) / view.length}%`;
  byId("lanes").append(outline);
}

function drawTimeline() {
  const [from, to] = (state.magnified && state.range) || [profile.start, profile.end];
  [view.from, view.length] = [from, Math.max(1, to - from)];
  const [pixels, ranked] = [Math.max(1, tracks.clientWidth), rankedLanes()];
  const wait = state.wait === null ? null : profile.waits[state.wait];
  const isPicked = (/** @type {number} */ lane) => lane === state.lane || lane === wait?.lane;
  const lanes = ranked.filter((lane, rank) => showsAllLanes || rank < FIRST_LANES || isPicked(lane));
  const [density, shares] = [densities(lanes, pixels), stateShares(lanes, pixels)];
  const peak = [...density.values()].reduce((most, columns) => Math.max(most, ...columns), 0);
  /** @type {HTMLElement[]} */
  const names = lanes.map(laneButton);
  byId("lanes").replaceChildren();
  if (laneNotes.length) {
    names.unshift(element("div", "lane-name quiet", [...new Set(laneNotes.map((note) => note.kind))].join(", ")));
    paintNotes(addCanvas(byId("lanes"), pixels), pixels);
  }
  names.splice(names.length - lanes.length, 0, ...drawEpisodes(byId("lanes"), pixels));
  for (const [lane, columns] of density) {
    const context = addCanvas(byId("lanes"), pixels);
    context.canvas.classList.toggle("dimmed", !isLaneCounted(lane));
    paintDensity(context, columns, peak, pixels);
    paintStates(context, shares.get(lane) ?? []);
    if (lane === wait?.lane) markWait(wait, context.canvas);
  }
  refill(byId("lane-names"), names);
  drawTracks(pixels);
  drawAxis(pixels);
  drawRange(state.magnified ? null : state.range);
  byId("more-lanes").hidden = lanes.length === ranked.length;
  byId("more-lanes").textContent = `Show ${counted(ranked.length - lanes.length, "more thread")}`;
  byId("magnify").setAttribute("aria-pressed", String(state.magnified));
  inputById("magnify").disabled = state.range === null;
}

/** @param {[number, number] | null} range */
function drawRange(range) {
  const shade = byId("range");
  shade.hidden = range === null;
  if (range === null) return;
  shade.style.left = `${100 * fractionAt(range[0])}%`;
  shade.style.width = `${(100 * (range[1] - range[0])) / view.length}%`;
}

/** Where the drag under way began. @type {number | null} */
let dragFrom = null;

/** @param {number} a @param {number} b @returns {[number, number]} */
const ordered = (a, b) => [Math.min(a, b), Math.max(a, b)];

tracks.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  dragFrom = event.clientX;
  tracks.setPointerCapture(event.pointerId);
});
tracks.addEventListener("pointermove", (event) => {
  const [time, pixel] = [timeAt(event.clientX), view.length / tracks.clientWidth];
  if (dragFrom !== null) drawRange(ordered(timeAt(dragFrom), time));
  const near = laneNotes.filter(({ from, to }) => time > from - 4 * pixel && time < to + 4 * pixel);
  const lines = [moment(time, pixel), ...readingAt(event.clientY, time), ...near.slice(0, 5).map((note) => note.text)];
  lines.push(...episodeLines(event.clientY, time));
  showTooltip(event.clientX, event.clientY, ...lines.map((line) => element("div", "", line)));
});
tracks.addEventListener("pointerup", (event) => {
  if (dragFrom === null) return;
  const isClick = Math.abs(event.clientX - dragFrom) < CLICK_PIXELS;
  const range = ordered(timeAt(dragFrom), timeAt(event.clientX));
  dragFrom = null;
  const episode = isClick && episodeAt(event.clientY, range[0]);
  if (episode) showEpisode(episode);
  else update(isClick ? { range: null, magnified: false, wait: null } : { range });
});
tracks.addEventListener("pointercancel", () => {
  dragFrom = null;
  drawTimeline();
});
tracks.addEventListener("pointerleave", hideTooltip);
byId("magnify").addEventListener("click", () => update({ magnified: !state.magnified }));
byId("more-lanes").addEventListener("click", () => {
  showsAllLanes = true;
  keepingFocus(drawTimeline);
});
byId("states").hidden = profile.spans.lane.length === 0;
addEventListener("resize", () => state.series && drawTimeline());

watch(["series", "range", "lane", "everyone", "magnified", "wait", "unfolded", "theme"], drawTimeline);
