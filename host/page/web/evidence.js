// What the picked thing is, and why it took that long.
import { button, byId, element, paragraphs, prose } from "./dom.js";
import { ask } from "./engine.js";
import { state, update, watch } from "./state.js";

/** @typedef {{name: string, place: string, isOwn: boolean, isFolded: boolean}} Call */
/** @typedef {{heading: string, links: {words: string, stack: Call[]}[], remarks: string[]}} Chain */
/** @typedef {{heading: string, place: [string, number] | null, lines: [number, string][]}} Quote */

/**
 * @typedef {object} Evidence
 * @property {string} title
 * @property {string | null} cause
 * @property {string[]} sentences
 * @property {Quote | null} quote
 * @property {Call[]} stack
 * @property {Chain[]} chains
 * @property {[number, number] | null} time
 */

/** @param {Call[]} calls */
function stackView(calls) {
  const rows = calls.map(({ name, place, isOwn, isFolded }) => {
    const row = element("div", isOwn ? "" : "quiet", name, " ", element("span", "place-of", ...prose(place)));
    row.hidden = isFolded;
    return row;
  });
  const hidden = rows.filter((row) => row.hidden);
  const unfold = () => {
    for (const row of hidden) row.hidden = !row.hidden;
    toggle.setAttribute("aria-pressed", String(!hidden[0].hidden));
  };
  const toggle = button("small", unfold, `Folded frames: ${hidden.length}`);
  return element("div", "stack code", ...rows, hidden.length ? toggle : "");
}

/** @param {Chain} chain */
function chainView({ links, remarks }) {
  const steps = links.map(({ words, stack }) => element("li", "", element("b", "", words), stackView(stack)));
  return [element("ol", "chain", ...steps), ...paragraphs("quiet", remarks)];
}

/** @param {Quote} quote */
function quoteView({ heading, place, lines }) {
  const rows = lines.map(([number, text]) => {
    const row = element("div", "", element("span", "quiet", String(number)), element("span", "source", text));
    row.setAttribute("aria-current", String(number === place?.[1]));
    return row;
  });
  const hint = paragraphs("quiet", place && !lines.length ? ["Export with `--source-dir` to see its text."] : []);
  return element("div", "quote code", element("b", "", heading), ...rows, ...hint);
}

function drawEvidence() {
  /** @type {Evidence | null} */
  const evidence = ask({ panel: "evidence" });
  byId("evidence-section").hidden = evidence === null;
  if (evidence === null) return;
  const { title, cause, sentences, quote, stack, chains, time } = evidence;
  const others = chains.slice(1).map((chain) => {
    return element("details", "", element("summary", "", ...prose(chain.heading)), ...chainView(chain));
  });
  byId("evidence-title").replaceChildren(...prose(title));
  byId("go-to-item").hidden = time === null;
  byId("evidence").replaceChildren(
    ...paragraphs("cause", cause === null ? [] : [cause]),
    quote ? quoteView(quote) : "",
    ...(chains.length ? chainView(chains[0]) : [stackView(stack)]),
    ...paragraphs("", sentences),
    ...(others.length ? [element("h3", "", "The rest of its time"), ...others] : []),
  );
  byId("evidence").scrollTop = 0;
}

byId("go-to-item").addEventListener("click", () => update({ goTo: state.item }));
byId("close-evidence").addEventListener("click", () => update({ item: null }));
addEventListener("evidence", () => byId("evidence-section").scrollIntoView({ block: "start" }));
watch(["item"], drawEvidence);
