// The tracks below the threads, on the same axis. Where there are many, each group folds away.
import { profile } from "./data.js";
import { refill } from "./focus.js";
import { button, byId, counted, element, quantity } from "./format.js";
import { addCanvas, colourOf, fractionAt, LANE_HEIGHT } from "./lanes.js";
import { state, update } from "./state.js";

/** @typedef {import("./data.js").Track} Track */

/** With more than this, each group opens on the one that moves most. */
const MOST_UNFOLDED = 12;
const MARGIN = 3;

/** @type {[string, RegExp][]} */
const GROUPS = [
  ["Processes", / \(\d+\)$/],
  ["CPU load", /^cpu\d+\.load$/],
  ["Clocks", /^cpu\d+\.freq/],
  ["Counters", /^cpu\d+\./],
  ["Heat", /^temp\./],
  ["Power", /^power\./],
  ["Memory", /^memory\./],
  ["Pressure", /^pressure\./],
  ["Disks", /^io\./],
  ["Network", /^net\./],
  ["Interrupts", /^irq\./],
  ["Others", /^/],
];

/** Each with its number in `GROUPS`. What the user has named comes first. */
const trackGroups = [GROUPS.length - 1, ...GROUPS.keys()]
  .slice(0, -1)
  .map((number) => {
    const isIn = (/** @type {Track} */ { name }) => GROUPS.findIndex(([, pattern]) => pattern.test(name)) === number;
    return { number, title: GROUPS[number][0], members: profile.tracks.filter(isIn) };
  })
  .filter(({ members }) => members.length > 0);

/** @param {Track} track @param {[number, number]} range */
function spreadOf({ from, to, value, weight, isAveraged }, [start, end]) {
  let [min, max, sum, weights] = [Infinity, -Infinity, 0, 0];
  for (let i = 0; i < value.length; i++) {
    if (to[i] < start || from[i] > end) continue;
    // A level that was read after the range counts only if none was read within it.
    if (!isAveraged && to[i] > end && weights > 0) break;
    const part = isAveraged ? (Math.min(to[i], end) - Math.max(from[i], start)) / (to[i] - from[i]) : 1;
    if (!(part > 0)) continue;
    [min, max] = [Math.min(min, value[i]), Math.max(max, value[i])];
    [sum, weights] = [sum + value[i] * weight[i] * part, weights + weight[i] * part];
  }
  return weights > 0 ? { min, max, mean: sum / weights } : null;
}

const wholeSpreads = new Map(profile.tracks.map((track) => [track, spreadOf(track, [0, Infinity])]));

/** Its range against its size, and then its size. @param {Track} track */
function liveliness(track) {
  const { min = 0, max = 0, mean = 0 } = wholeSpreads.get(track) ?? {};
  if (track.isAveraged) return track.name.endsWith("faults") ? 0 : Math.abs(mean);
  return max > min ? 1e30 * ((max - min) / Math.max(Math.abs(max), Math.abs(min))) : 0;
}

/** @param {(typeof trackGroups)[number]} group */
function shownOf({ number, title, members }) {
  if (state.unfolded.includes(number)) return members;
  const active = members.filter((track) => !track.isIdle);
  if (title === "Others" || profile.tracks.filter((track) => !track.isIdle).length <= MOST_UNFOLDED) return active;
  return active.sort((a, b) => liveliness(b) - liveliness(a)).slice(0, 1);
}

/** An average is a bar that stands on zero. A level is a line within its own range.
 * @param {CanvasRenderingContext2D} context @param {Track} track @param {number} pixels */
function paintTrack(context, track, pixels) {
  const { min = 0, max = 0 } = wholeSpreads.get(track) ?? {};
  const [low, high] = track.isAveraged ? [Math.min(0, min), track.ceiling ?? max] : [min, max];
  const height = (/** @type {number} */ value) => (high > low ? (value - low) / (high - low) : +!track.isAveraged / 2);
  const yOf = (/** @type {number} */ value) => LANE_HEIGHT - 1 - height(value) * (LANE_HEIGHT - 1 - MARGIN);
  const [line, area] = [new Path2D(), new Path2D()];
  for (const [i, value] of track.value.entries()) {
    const [left, right, y] = [fractionAt(track.from[i]) * pixels, fractionAt(track.to[i]) * pixels, yOf(value)];
    if (right < 0 || left > pixels) continue;
    const isJoined = i > 0 && track.from[i] === track.to[i - 1];
    if (track.isAveraged) {
      area.rect(left, y, right - left, LANE_HEIGHT - y);
      line.moveTo(left, isJoined ? yOf(track.value[i - 1]) : y);
      line.lineTo(left, y);
    } else line.moveTo(isJoined ? left : right - 1, isJoined ? yOf(track.value[i - 1]) : y);
    line.lineTo(right, y);
  }
  [context.fillStyle, context.strokeStyle, context.lineWidth] = [colourOf("track-fill"), colourOf("track"), 1.5];
  context.fill(area);
  context.stroke(line);
}

/** @type {Map<Element, Track>} */
const trackOfCanvas = new Map();

/** What a track had at a time, if one is drawn at this height. @param {number} clientY @param {number} time */
export function readingAt(clientY, time) {
  const isThere = (/** @type {DOMRect} */ { top, bottom }) => clientY >= top && clientY < bottom;
  const track = [...trackOfCanvas].find(([canvas]) => isThere(canvas.getBoundingClientRect()))?.[1];
  if (!track) return [];
  const index = track.to.findIndex((to, i) => to >= time && track.from[i] <= time);
  const spread = wholeSpreads.get(track);
  const range = spread ? [`${quantity(spread.min, track.unit)} to ${quantity(spread.max, track.unit)} in all`] : [];
  return [`${track.name}: ${index < 0 ? "no reading" : quantity(track.value[index], track.unit)}`, ...range];
}

/** With its mean over the chosen range. @param {Track} track */
function trackName(track) {
  const spread = state.range ? spreadOf(track, state.range) : wholeSpreads.get(track);
  const mean = element("span", "track-mean", spread ? quantity(spread.mean, track.unit) : "no reading");
  const made = element("div", "lane-name track-name", element("span", "", track.name), mean);
  made.title = `${track.name}, and its mean`;
  return made;
}

/** @param {(typeof trackGroups)[number]} group @param {number} hidden */
function groupName({ number, title }, hidden) {
  const isUnfolded = state.unfolded.includes(number);
  if (!hidden && !isUnfolded) return element("div", "track-group", title);
  const others = state.unfolded.filter((it) => it !== number);
  const toggle = () => update({ unfolded: isUnfolded ? others : [...others, number] });
  const made = button("track-group", toggle, title, element("span", "quiet", hidden ? ` ${hidden} more` : ""));
  made.setAttribute("aria-expanded", String(isUnfolded));
  [made.title, made.value] = [isUnfolded ? "Fold" : `Show ${counted(hidden, "more track")}`, title];
  return made;
}

/** @param {number} pixels */
export function drawTracks(pixels) {
  const [names, plots] = [/** @type {HTMLElement[]} */ ([]), byId("track-plots")];
  plots.replaceChildren();
  trackOfCanvas.clear();
  for (const group of trackGroups) {
    const shown = shownOf(group);
    names.push(groupName(group, group.members.length - shown.length), ...shown.map(trackName));
    plots.append(element("div", "track-group"));
    for (const track of shown) {
      const context = addCanvas(plots, pixels);
      trackOfCanvas.set(context.canvas, track);
      paintTrack(context, track, pixels);
    }
  }
  refill(byId("track-names"), names);
}
