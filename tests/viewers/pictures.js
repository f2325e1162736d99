// Scenarios for flame graphs in SVG.
import assert from "node:assert/strict";
import { number, url } from "./page.js";

const block = (page, name) => page.locator("#frames g", { hasText: new RegExp(`^${name} \\(`) }).locator("rect");
const widthIn = async (rect) => Math.round(number(await rect.getAttribute("width")));

async function search(page, query) {
  await page.evaluate((answer) => {
    window.prompt = () => answer;
  }, query);
  await page.keyboard.press("/");
  await page.waitForFunction(() => document.querySelector("#search").textContent !== "Searching");
  return page.textContent("#search");
}

export const pictures = {
  /** Zoom and search in one that has a function called `write`. */
  async svg(page) {
    await page.goto(url);
    await block(page, "write").dispatchEvent("click");
    assert.equal(await widthIn(block(page, "write")), 1176);
    await page.keyboard.press("ArrowDown");
    assert.match(await page.textContent("#detail"), /^main \(/);
    return [await search(page, "WRITE"), await page.textContent("#detail")];
  },

  async deepSvg(page) {
    await page.goto(url);
    const write = block(page, "write");
    assert.ok((await block(page, "main").boundingBox()).y < 200);
    assert.equal(await page.isVisible("#reset"), false);
    await write.dispatchEvent("click");
    await page.click("#reset");
    assert.equal(await widthIn(write), 118);
    for (const query of ["Write ", "/^wr.te$/"]) assert.equal(await search(page, query), "Matched 10.00%");
    // As on the page, a thread's name is not a function's.
    assert.equal(await search(page, "/^app$/"), "Matched 0.00%");
  },

  /** What each search finds, and how many blocks it marks. */
  async searches(page, ...queries) {
    await page.goto(url);
    const found = [];
    for (const query of queries)
      found.push([await search(page, query), await page.locator(".match, .hides-match").count()]);
    return found;
  },

  async gone(page, name) {
    await page.goto(url);
    await block(page, name).tap();
    await page.keyboard.press("Escape");
    if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/gone.png` });
    return [await page.textContent("#detail"), await widthIn(block(page, name))];
  },

  async shrunk(page) {
    await page.goto(url);
    const blueness = async (name) => {
      const [red, , blue] = (await block(page, name).getAttribute("fill")).match(/\w\w/g);
      return Number.parseInt(blue, 16) - Number.parseInt(red, 16);
    };
    assert.ok((await blueness("mix")) > 100 && (await blueness("save")) <= 0);
    await block(page, "mix").dispatchEvent("mouseover");
    return page.textContent("#detail");
  },
};
