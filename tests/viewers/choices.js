// Random choices of range, thread, event and function, each with all that the page then shows.
import { open } from "./page.js";

/** It runs in the page, and uses its controls. */
function chooseAndRead([seed, count]) {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const byId = (id) => document.getElementById(id);
  const random = () => {
    seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0;
    return seed / 2 ** 32;
  };
  const anyOf = (list) => list[Math.floor(random() * list.length)];
  const set = (id, value) => {
    byId(id).value = value;
    byId(id).dispatchEvent(new Event("change"));
  };
  const unfold = () => {
    const more = () => all(".buttons button, .strip.more button").find((it) => / more/.test(it.textContent));
    for (let button = more(); button && !button.closest("[hidden]"); button = more()) button.click();
  };
  const table = (id) =>
    byId(id).closest("section").hidden
      ? null
      : all(`#${id} tbody tr`).map((row) => [...row.cells].map((it) => it.textContent));
  const [start, end] = ["from", "to"].map((id) => byId(id).valueAsNumber);
  return Array.from({ length: count }, () => {
    for (const _step of ["zoom", "filters"]) dispatchEvent(new KeyboardEvent("keydown", { key: "Escape" }));
    unfold();
    // Half of the time it is the first, or tracepoints would crowd that out.
    set("series", random() < 0.5 ? "0" : anyOf(all("#series option")).value);
    const hasRange = random() < 0.85 && end > start;
    const [from, to] = [random(), random()].sort().map((part) => (start + part * (end - start)).toFixed(9));
    if (hasRange) for (const [id, value] of Object.entries({ to, from })) set(id, value);
    if (!byId("everyone").hidden && random() < 0.3) byId("everyone").click();
    const lanes = all(".lane button").filter((it) => it.querySelector(".note").textContent);
    const lane = random() < 0.5 ? anyOf(lanes.slice(0, random() < 0.7 ? 3 : undefined)) : undefined;
    const tid = lane?.querySelector(".note").textContent;
    lane?.click();
    unfold();
    const lines = table("lines");
    anyOf(all("#functions tbody button"))?.click();
    unfold();
    const panels = ["functions", "callers", "callees", "code", "spans", "slowest", "threads", "waits", "heap"];
    return {
      event: byId("series").selectedOptions[0]?.text,
      range: hasRange ? [byId("from").value, byId("to").value] : null,
      all: byId("everyone").getAttribute("aria-pressed") === "true",
      tid,
      subject: byId("callers-of").textContent,
      module: document.querySelector('#functions [aria-current="true"] .module')?.textContent,
      selected: byId("selected").textContent,
      blocks: all('.frame.group[aria-level="2"]').map((it) => it.getAttribute("aria-label")),
      tracks: all(".track .lane-name").map((it) => [...it.children].map((part) => part.textContent)),
      lines,
      ...Object.fromEntries(panels.map((id) => [id, table(id)])),
    };
  });
}

export const choices = {
  async choices(page, seed, count) {
    await open(page);
    return page.evaluate(chooseAndRead, [Number(seed), Number(count)]);
  },
};
