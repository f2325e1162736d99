// The timeline's rows of spans, instants, chains and a boot's processes. A bar is as tall as it is long.
import { profile } from "./data.js";
import { button, count, duration, element, moment } from "./format.js";
import { addCanvas, colourOf, fractionAt, LANE_HEIGHT, view } from "./lanes.js";
import { state, update } from "./state.js";

/** How far from a bar a click still means it. */
const REACH_PIXELS = 4;

/** Of the instants under the pointer, a tooltip lists so many. */
const MOST_LISTED = 12;

/** @type {HTMLCanvasElement[]} */
let episodeCanvases = [];

/** The page's times are rounded to its tick. @param {import("./data.js").Episode} episode */
export function showEpisode({ from, to, lane }) {
  update({ range: [from, Math.max(to, from + profile.tick)], lane, wait: null });
}

/** Adds a canvas for each row, and gives their names. @param {HTMLElement} parent @param {number} pixels */
export function drawEpisodes(parent, pixels) {
  episodeCanvases = [];
  return profile.episodes.map((row) => {
    const [context, longest] = [addCanvas(parent, pixels), row.longest[0]];
    const colours = [colourOf("accent"), colourOf("runnable")];
    episodeCanvases.push(context.canvas);
    for (const { from, to } of row.longest) {
      const share = longest.to === longest.from ? 0.6 : (to - from) / (longest.to - longest.from);
      const [width, height] = [((to - from) / view.length) * pixels, Math.max(2, share * (LANE_HEIGHT - 3))];
      context.fillStyle = colours[Number(state.range?.[0] === from)];
      context.globalAlpha = width > 12 ? 0.45 : 1;
      context.fillRect(fractionAt(from) * pixels, LANE_HEIGHT - height, Math.max(2, width - 1), height);
    }
    const name = button(
      "lane-name",
      () => showEpisode(longest),
      row.name,
      element("span", "quiet", ` ${count(row.count)}`),
    );
    const shown = row.count > row.longest.length ? ` The ${count(row.longest.length)} longest are drawn.` : "";
    [name.title, name.value] = [`Show the longest, ${duration(longest.to - longest.from)}.${shown}`, `row ${row.name}`];
    return name;
  });
}

/** A tooltip's lines. Instants come in bursts, so all within reach are listed. @param {number} clientY @param {number} time */
export function episodeLines(clientY, time) {
  const episode = episodeAt(clientY, time);
  if (!episode) return [];
  if (episode.to > episode.from) return [episode.text, duration(episode.to - episode.from)];
  const index = profile.episodes.findIndex((row) => row.longest.includes(episode));
  const reach = (REACH_PIXELS * view.length) / episodeCanvases[index].getBoundingClientRect().width;
  const near = profile.episodes[index].longest.filter(({ from }) => Math.abs(from - time) < reach);
  const lines = near.slice(0, MOST_LISTED).map(({ from, text }) => `${moment(from, 1000)}  ${text}`);
  return near.length > MOST_LISTED ? [...lines, `and ${count(near.length - MOST_LISTED)} more`] : lines;
}

/** The one under the pointer: of nested ones the innermost that reaches up to it, and else the longest within reach. @param {number} clientY @param {number} time */
export function episodeAt(clientY, time) {
  for (const [index, canvas] of episodeCanvases.entries()) {
    const { top, bottom, width } = canvas.getBoundingClientRect();
    if (clientY < top || clientY >= bottom) continue;
    const [reach, all] = [(REACH_PIXELS * view.length) / width, profile.episodes[index].longest];
    const near = all.filter(({ from, to }) => time > from - reach && time < to + reach);
    const height = ((bottom - clientY) / LANE_HEIGHT) * (all[0].to - all[0].from);
    const wide = near.filter(({ from, to }) => to - from > 4 * reach && to - from >= height);
    return wide.at(-1) ?? near.at(0);
  }
}
