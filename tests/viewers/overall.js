// Scenarios that go over the whole page.
import assert from "node:assert/strict";
import { column, drag, frames, number, open, photograph, pickLane, selected, widthOf } from "./page.js";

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
    assert.equal(await page.textContent("#chosen"), hottest);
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

    await page.click('[data-sort="total"]');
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

  /** Hostile names, a second event, lost samples, a trigger, thread states and a worst wait. */
  async awkward(page) {
    await open(page);
    await photograph(page, "awkward");
    assert.ok((await column(page, 3)).some((name) => name.startsWith("a;b </script><i>")));
    assert.equal(await page.locator("i:not(.legend i)").count(), 0);
    assert.equal(await frames(page, "[incomplete: truncated]").count(), 1);
    assert.match(await page.textContent("#warnings"), /lost 2 samples/);

    const { x, y, width } = await page.locator("#tracks").boundingBox();
    await page.mouse.move(x + (11.5 / 13) * width, y + 30);
    assert.match(await page.textContent("#tooltip"), /2 samples lost in the ring/);
    await page.mouse.move(x + (6 / 13) * width, y + 30);
    assert.match(await page.textContent("#tooltip"), /a;b <\/script>/);

    await pickLane(page, "</script>");
    assert.equal(await selected(page), 3);
    await page.click("#waits summary");
    assert.match(await page.textContent("#waits"), /waited for a CPU.*Woken by app/);
    await page.getByText("Show on the timeline").click();
    assert.equal(await page.getAttribute("#magnify", "aria-pressed"), "true");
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
};
