// Scenarios that go over the whole page.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import * as shared from "./page.js";

const { column, drag, evidence, frames, number, open, photograph, pickLane, placeIn, rowOf, selected } = shared;
const { texts, url, widthOf } = shared;

export const overall = {
  /** Search, zoom, inversion, sorting and a dragged range, on any profile with a few functions. */
  async explore(page) {
    await open(page);
    await photograph(page, "explore");
    const samples = await selected(page);
    const [[self], [total], [hottest]] = [await column(page, 1), await column(page, 2), await column(page, 3)];
    const fullWidth = await widthOf(page.locator("#flame"));

    await page.keyboard.press("/");
    await page.keyboard.insertText(`/^${hottest.replace(/\W/g, "\\$&")}$/`);
    assert.equal(await page.textContent("#matched"), `${total} matched`);
    assert.equal(await page.locator(".frame.match").count(), await frames(page, hottest).count());
    assert.deepEqual(await column(page, 3), [hottest]);
    await page.keyboard.press("Escape");
    assert.equal(await page.locator(".frame.match").count(), 0);

    const blocksBefore = await page.locator(".frame").count();
    await frames(page, hottest).first().click();
    assert.equal(await widthOf(frames(page, hottest)), fullWidth);
    assert.equal(await page.textContent("#callers-of"), hottest);
    await page.keyboard.press("ArrowUp");
    await page.keyboard.press("Enter");
    assert.equal(await page.locator(".frame:focus:not(.ancestor)").count(), 1);
    await page.keyboard.press("Escape");
    assert.equal(await page.locator(".frame").count(), blocksBefore);

    await page.keyboard.press("i");
    assert.equal(
      await page.locator('.frame[aria-level="2"]').first().getAttribute("aria-label"),
      `${hottest}, ${self}`,
    );
    await page.keyboard.press("i");

    await page.click("#functions th:nth-child(2) button");
    const totals = (await column(page, 2)).map(number);
    assert.deepEqual(
      totals,
      [...totals].sort((a, b) => b - a),
    );

    await drag(page, 0.3, 0.6);
    await photograph(page, "range");
    const range = {
      from: await page.inputValue("#from"),
      to: await page.inputValue("#to"),
      samples: await selected(page),
    };
    assert.ok(range.samples > 0 && range.samples < samples);
    await page.click(".filter");
    assert.equal(await selected(page), samples);
    return { samples: number(await page.locator("#figures dd").nth(1).textContent()), hottest, self, range };
  },

  /** Hostile names, a second event, lost samples and a trigger. */
  async awkward(page) {
    await open(page);
    await photograph(page, "awkward");
    assert.ok((await column(page, 3)).some((name) => name.startsWith("a;b </script><i>")));
    assert.equal(await page.locator("i:not(.legend i)").count(), 0);
    assert.equal(await frames(page, "[incomplete: truncated]").count(), 1);
    assert.match(await page.textContent("#warnings"), /lost 2 samples/);

    await page.mouse.move(...(await placeIn(rowOf(page, "Lost data"), 11.5 / 13)));
    assert.match(await page.textContent("#tooltip"), /2 samples lost in the ring/);
    await page.mouse.click(...(await placeIn(rowOf(page, "Marks"), 6 / 13)));
    assert.match(await evidence(page), /a;b <\/script>/);

    await pickLane(page, "</script>");
    assert.equal(await selected(page), 3);
    await page.keyboard.press("Escape");

    await page.selectOption("#series", "1");
    assert.equal(await selected(page), 2);
    assert.equal(await frames(page, "[softirq]").count(), 1);
    assert.equal(await frames(page, "main").count(), 0);

    await page.emulateMedia({ colorScheme: "dark" });
    await page.waitForSelector('[data-theme="dark"]');
    await page.click("#theme");
    return { theme: await page.getAttribute("html", "data-theme") };
  },

  async open(page) {
    const milliseconds = await open(page);
    const hottest = [(await column(page, 3))[0], (await column(page, 1))[0]];
    return { milliseconds, samples: await selected(page), summary: await page.textContent("#selected"), hottest };
  },

  /** Gives the milliseconds until it is drawn, and those of some changes of range: until the screen is drawn, and until all is. */
  async speed(page) {
    await open(page);
    return page.evaluate(async () => {
      const drawn = () => new Promise((resume) => requestAnimationFrame(() => setTimeout(resume)));
      await drawn();
      const [opening, changes, wholes] = [performance.now(), [], []];
      const [from, to] = ["from", "to"].map((id) => document.getElementById(id));
      const length = to.valueAsNumber;
      for (const part of [0.9, 0.1, 0.5, 0.02, 0.7, 0.3, 0.95, 0.01, 0.6]) {
        const [field, start] = [part < 0.5 ? from : to, performance.now()];
        field.value = String(part * length);
        field.dispatchEvent(new Event("change"));
        await drawn();
        changes.push(performance.now() - start);
        while (document.body.hasAttribute("aria-busy")) await drawn();
        wholes.push(performance.now() - start);
      }
      return { opening, changes, wholes, samples: document.body.dataset.samples };
    });
  },

  /** What it says when it is cut in each of its parts, when it is damaged, and without WebAssembly. */
  async refusals(page) {
    const [file, said] = [process.argv[3], []];
    const whole = readFileSync(file, "utf8");
    const listen = async (text, isRefused) => {
      writeFileSync(file, text);
      await page.goto(url);
      if (isRefused) await page.waitForSelector("body[data-failed]");
      assert.equal(await page.isVisible("main"), false);
      said.push((await page.innerText("#status-text")).split(".")[isRefused ? 0 : 1].trim());
    };
    await listen(whole.slice(0, whole.indexOf('<script type="module">') + 900), false);
    for (const id of ["engine", "table", "sample"])
      await listen(whole.slice(0, whole.indexOf(`id="${id}-data"`) + 90), true);
    await listen(whole.replace(/(id="table-data"[^>]*>.{40}).{8}/, "$1AAAAAAAA"), true);
    await page.addInitScript(() => Reflect.deleteProperty(globalThis, "WebAssembly"));
    await listen(whole, true);
    return said;
  },

  /** The notice of what is left out, after a range was dragged. */
  async omissions(page) {
    await open(page);
    await drag(page, 0.31, 0.62);
    await page.waitForSelector("body:not([aria-busy])");
    await photograph(page, "large");
    const functions = await Promise.all([3, 1, 2].map((index) => column(page, index)));
    return {
      notice: await page.innerText("#omissions"),
      range: await shared.range(page),
      selected: await page.textContent("#selected"),
      functions,
    };
  },

  /** Every text that a reader sees at first, with the names of the timeline's rows. */
  async words(page) {
    await open(page);
    await photograph(page, `words-${await page.title()}`.replace(/\W+/g, "-"));
    return { all: await page.innerText("body"), rows: await texts(page, ".strip .lane-name > :first-child") };
  },
};
