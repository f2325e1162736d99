// Scenarios for the timeline's spans and tracks.
import assert from "node:assert/strict";
import { open, photograph, texts } from "./page.js";

export const timeline = {
  /** Clicks the tallest bar of the first row, a quarter of the way in, and gives the functions on show. */
  async slowSpan(page) {
    await open(page);
    await page.locator("button.lane-name", { hasText: "frame" }).click();
    const address = page.url();
    const [range, row] = await Promise.all(
      ["#range", "#lanes canvas"].map((it) => page.locator(it).first().boundingBox()),
    );
    await page.goBack();
    await page.mouse.click(range.x + range.width / 2, row.y + row.height / 2);
    assert.equal(page.url(), address);
    await photograph(page, "spans");
    return texts(page, "#functions button");
  },

  /** Points at the middle of the first row, and gives the tooltip's lines. */
  async burst(page) {
    await open(page);
    await page.locator("#lanes canvas").first().hover();
    await photograph(page, "burst");
    return texts(page, "#tooltip div");
  },

  async tracks(page) {
    await open(page);
    await photograph(page, "tracks");
    while (await page.locator('.track-group[aria-expanded="false"]').count()) {
      await page.locator('.track-group[aria-expanded="false"]').first().click();
    }
    await photograph(page, "all-tracks");
    await page.setViewportSize({ width: 400, height: 900 });
    await photograph(page, "narrow-tracks");
    return texts(page, ".track-name");
  },
};
