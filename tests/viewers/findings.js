// Scenarios that start from what the page opens on.
import assert from "node:assert/strict";
import { column, evidence, isOnScreen, open, photograph, placeIn, range, texts, url } from "./page.js";

const rootLine = (page) => page.locator('#evidence .quote [aria-current="true"]');

export const findings = {
  /** Opens the page anew for each late span, in a window of that width, and clicks at most twice. */
  async lateSpans(page, width) {
    await page.setViewportSize({ width: Number(width), height: 800 });
    await open(page);
    const [first, late] = [await page.textContent(".headline"), []];
    assert.ok(await isOnScreen(page.locator(".headline").first()));
    await photograph(page, `findings-${width}`);
    const more = page
      .locator(".finding")
      .first()
      .getByText(/^Show \d+ more/);
    const chips = page.locator(".finding").first().locator(".occasions button", { hasText: "#" });
    if (await more.count()) await more.click();
    for (const label of await chips.allTextContents()) {
      await page.goto("about:blank");
      await open(page, url);
      if (!(await chips.getByText(label).count())) await more.click();
      await chips.getByText(label).click();
      assert.ok(await isOnScreen(rootLine(page)), label);
      const [title, line] = [
        await page.textContent("#evidence-title"),
        await rootLine(page).locator("*").allTextContents(),
      ];
      const [links, arrows] = [await texts(page, "#evidence > .chain > li > b"), await page.locator(".arrow").count()];
      late.push({ title, line, links, arrows, range: await range(page) });
    }
    await photograph(page, `chain-${width}`);
    return { first, late };
  },

  /** The evidence of each of the slowest spans. */
  async slowest(page) {
    await open(page);
    const told = [];
    for (const label of (await texts(page, "#slowest button")).slice(0, 3)) {
      await page.locator("#slowest button", { hasText: label }).click();
      told.push({ evidence: await evidence(page), waits: await texts(page, "#waits button") });
      await page.goBack();
    }
    return told;
  },

  /** The first finding's evidence and graph, and then the heap at some part of the time. */
  async leak(page, part) {
    await open(page);
    await page.click(".headline");
    await photograph(page, "leak");
    const [told, functions] = [await evidence(page), await column(page, 3)];
    await page.mouse.click(...(await placeIn(page.locator(".heap canvas"), part)));
    const moment = { title: await page.textContent("#evidence-title"), range: await range(page) };
    return {
      told,
      functions,
      legend: await texts(page, ".heap .legend"),
      moment,
      held: await texts(page, "#evidence p"),
    };
  },
};
