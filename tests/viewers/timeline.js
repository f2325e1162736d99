// Scenarios for the timeline: moving about it, its spans and its tracks.
import assert from "node:assert/strict";
import * as shared from "./page.js";

const { evidence, open, photograph, placeIn, range, reload, rowOf, texts, type } = shared;

const title = (page) => page.textContent("#evidence-title");
const ticks = (page) => texts(page, "#axis span");

export const timeline = {
  /** Goes to the longest span, then clicks its bar, and gives the functions on show. */
  async slowSpan(page) {
    await open(page);
    await page.locator(".episodes button", { hasText: "frame" }).click();
    const [chosen, heading] = [await range(page), await title(page)];
    await page.click("#show-all");
    await page.keyboard.press("Escape");
    const length = Number((await range(page))[1]);
    await page.mouse.click(
      ...(await placeIn(rowOf(page, /^frame\d/), (Number(chosen[0]) + Number(chosen[1])) / 2 / length)),
    );
    assert.deepEqual([await range(page), await title(page)], [chosen, heading]);
    await photograph(page, "spans");
    return texts(page, "#functions tbody button");
  },

  /** Clicks the middle of a row, and gives the lines of the evidence. */
  async burst(page) {
    await open(page);
    await rowOf(page, "Driver").click();
    await photograph(page, "burst");
    return texts(page, "#evidence p");
  },

  async tracks(page) {
    await open(page);
    await photograph(page, "tracks");
    const more = page.locator(".strip.more button", { hasText: "more" });
    while (await more.count()) await more.first().click();
    await photograph(page, "all-tracks");
    await page.setViewportSize({ width: 400, height: 900 });
    await photograph(page, "narrow-tracks");
    return texts(page, ".track .lane-name");
  },

  /** A row's thing at some part of its width, as the pointer, a finger and the keyboard find it. */
  async reading(page, name, part) {
    await open(page);
    await page.mouse.move(...(await placeIn(rowOf(page, name), part)));
    const hovered = await page.textContent("#tooltip div:last-child");
    await page.touchscreen.tap(...(await placeIn(rowOf(page, name), part)));
    const touched = await title(page);
    await open(page, `${shared.url}#`);
    await page.keyboard.press("1");
    const isThere = () => rowOf(page, name).evaluate((it) => it === document.activeElement);
    while (!(await isThere())) await page.keyboard.press("ArrowDown");
    const stepped = [];
    for (const key of ["ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"]) {
      await page.keyboard.press(key);
      stepped.push(await title(page));
    }
    return { hovered, touched, stepped };
  },

  /** Steps through all of a row with the keyboard. Gives the count beside its name, and how many it met. */
  async everyOne(page, ...name) {
    await open(page);
    const strip = page.locator(".strip", { hasText: name.join(" ") });
    const met = await strip.locator("canvas").evaluate((canvas) => {
      canvas.focus();
      const titles = new Set();
      for (let size = -1; size < titles.size; ) {
        size = titles.size;
        document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true }));
        titles.add(document.querySelector("#evidence-title").textContent);
      }
      return titles.size;
    });
    return [shared.number(await strip.locator(".note").textContent()), met];
  },

  /** The names of the rows beside their means, within a range. */
  async means(page, from, to) {
    await open(page);
    await type(page, "#to", to);
    await type(page, "#from", from);
    return texts(page, ".track .lane-name > *");
  },

  /** The wheel zooms in on a place until single nested spans show. A reload shows the same. */
  async deepZoom(page) {
    await open(page);
    const [whole, place] = [await ticks(page), await placeIn(page.locator(".part canvas").first(), 0.5)];
    await page.mouse.move(...place);
    for (let turn = 0; turn < 4; turn++) await page.mouse.wheel(0, -600);
    await page.waitForFunction(() => /^\d\.\d{4}/.test(document.querySelector("#axis span").textContent));
    const zoomed = await ticks(page);
    await page.keyboard.press("d");
    assert.notDeepEqual(await ticks(page), zoomed);
    await page.keyboard.press("a");
    const picked = [];
    // The first click opens the evidence, which takes some of the width.
    for (const level of [0, 0, 1]) {
      await page.mouse.click(...(await placeIn(page.locator(".part canvas").nth(level), 0.5)));
      picked.push(await title(page));
    }
    await photograph(page, "deep");
    const view = async () => [
      await ticks(page),
      await range(page),
      await evidence(page),
      await page.locator(".outline").first().boundingBox(),
    ];
    await page.evaluate(() => scrollTo(0, 0));
    const before = await view();
    await reload(page);
    assert.deepEqual(await view(), before);
    await page.click("#close-evidence");
    for (let press = 0; press < 12; press++) await page.keyboard.press("s");
    assert.deepEqual(await ticks(page), whole);
    return picked.slice(1);
  },

  /** Clicks the span at the start of the page, and gives the range before and after a reload. */
  async earlySpan(page) {
    await open(page);
    await page.mouse.click(...(await placeIn(rowOf(page, /^frame\d/), 0.01)));
    const before = await range(page);
    await reload(page);
    return [before, await range(page), await title(page)];
  },

  /** The weight of a range of a page, for one thread. */
  async weightOf(page, thread, from, to) {
    await open(page);
    await shared.pickLane(page, thread);
    await type(page, "#to", to);
    await type(page, "#from", from);
    return page.textContent("#selected");
  },

  /** The names of the processes, and what a click on one tells. */
  async boot(page, name) {
    await open(page);
    const first = await texts(page, ".process .lane-name > :first-child");
    await page.locator(".process button", { hasText: name }).first().click();
    await page.click("#show-all");
    await photograph(page, "boot");
    const told = await evidence(page);
    const more = page.locator(".strip.process + .strip.more button", { hasText: "more" });
    while (await more.count()) await more.click();
    return { first, told, all: await page.locator(".process").count() };
  },
};
