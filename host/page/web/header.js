// What no filter changes: the figures at the top, the findings, crashes and hangs, and the facts at the bottom.
import { button, byId, element, paragraphs, prose } from "./dom.js";
import { header } from "./engine.js";
import { isSame, state, update, watch } from "./state.js";

const FIRST_FINDINGS = 3;
const FIRST_OCCASIONS = 10;

/** @type {Map<HTMLElement, import("./engine.js").Item>} */
const itemOfButton = new Map();

/** @param {string} className @param {import("./engine.js").Item} item @param {(Node | string)[]} children */
function itemButton(className, item, ...children) {
  const made = button(className, () => update({ goTo: item }), ...children);
  itemOfButton.set(made, item);
  return made;
}

/** The `first` of some elements, and a button for the rest. @param {HTMLElement[]} all @param {number} first @param {string} noun */
function folded(all, first, noun) {
  const rest = all.slice(first);
  const unfold = () => {
    more.replaceWith(...rest);
    (rest[0].querySelector("button") ?? rest[0]).focus();
  };
  const more = button("small", unfold, `Show ${rest.length} more ${noun}${rest.length > 1 ? "s" : ""}`);
  return rest.length ? [...all.slice(0, first), more] : all;
}

/** @param {import("./engine.js").Finding} finding */
function findingEntry({ item, kind, title, cause, command, occasions, unlisted }) {
  const words = [element("b", "", ...prose(title)), element("span", "", ...prose(cause ?? ""))];
  const entry = element(
    "div",
    "finding",
    itemButton("headline", item, element("span", `kind ${kind}`, kind), ...words),
  );
  const chips = occasions.map(([label, occasion]) => itemButton("small", occasion, label));
  const more = element("span", "quiet", "More: ", element("code", "", command));
  entry.append(
    element(
      "div",
      "occasions",
      ...folded(chips.length > 1 ? chips : [], FIRST_OCCASIONS, "case"),
      unlisted ?? "",
      more,
    ),
  );
  return entry;
}

function drawFindings() {
  const { hasFaults, all, unknowns } = header.findings;
  const first = Math.min(FIRST_FINDINGS, hasFaults ? all.filter(({ kind }) => kind !== "hot-code").length : all.length);
  const calm = `Nothing stands out.${all.length ? " This is where the CPU time went:" : ""}`;
  byId("findings-hint").textContent = hasFaults ? "Click one to see its evidence." : calm;
  byId("findings").append(...folded(all.map(findingEntry), first, "finding"), ...paragraphs("quiet wraps", unknowns));
  byId("findings-section").hidden = !hasFaults && header.transcripts.length > 0;
}

function drawTranscripts() {
  const entries = header.transcripts.map(({ title, pieces }, index) => {
    const styled = pieces.map(([code, text]) => element("span", code.replace(/(\d+);?/g, "ansi$1 "), text));
    const entry = element("details", "", element("summary", "", ...prose(title)), element("pre", "code", ...styled));
    entry.toggleAttribute("open", index === 0);
    return entry;
  });
  byId("transcripts").append(...entries);
  byId("transcripts-section").hidden = entries.length === 0;
}

for (const [id, text] of Object.entries(header.figures)) byId(id).textContent = text;
byId("system").textContent = header.system;
byId("warnings").append(
  ...paragraphs(
    "warning",
    header.warnings.map((warning) => `Warning: ${warning}`),
  ),
);
byId("omitted").textContent = header.omissions.join(" ");
byId("omissions").hidden = header.omissions.length === 0;
for (const [label, value] of header.facts) {
  byId("health").append(element("dt", "", label), element("dd", "", ...prose(value)));
}
drawFindings();
drawTranscripts();
watch(["item"], () => {
  for (const [shown, item] of itemOfButton) shown.setAttribute("aria-pressed", String(isSame(item, state.item)));
});
