// One scenario for each thing that a reader does, on the profile `service` of host/page/src/tests.
import assert from "node:assert/strict";
import * as shared from "./page.js";

const { column, frames, isOnScreen, open, photograph, pick, pickLane, range, selected, texts, type } = shared;
const { url, widthOf } = shared;

const zoomed = (page) => page.textContent('.frame[tabindex="0"]');
const focusedPanel = (page) => page.evaluate(() => document.activeElement.closest("section")?.ariaKeyShortcuts);
const isUncut = (locator) => locator.evaluate((cell) => cell.scrollWidth <= cell.clientWidth);

export const panels = {
  async address(page) {
    const view = async () => [
      await range(page),
      await page.inputValue("#search"),
      await zoomed(page),
      await texts(page, ".filter, #selected, #callers-of"),
    ];
    await open(page);
    const first = await view();
    await pickLane(page, "app");
    await type(page, "#to", "0.5");
    await page.locator("#search").pressSequentially("copy");
    const unzoomed = await view();
    await frames(page, "parse").click();
    const [last, address] = [await view(), page.url()];
    assert.deepEqual(last.slice(0, 3), [["0", "0.5"], "copy", "parse"]);

    await page.reload();
    await page.waitForSelector("body[data-ready]");
    assert.deepEqual(await view(), last);
    await page.goBack();
    assert.deepEqual(await view(), unzoomed);
    for (const _step of ["search", "range", "thread"]) await page.goBack();
    assert.deepEqual(await view(), first);

    const own = address.slice(0, address.indexOf("&"));
    for (const [sent, expected] of [
      [address, last],
      [address.replace(/#of=\w+/, "#of=0badc0de"), first],
      [`${url}#lane=0&range=5_500000000`, first],
      [`${own}&series=9&lane=77&range=[9,5]&zoom=[7000000000]&item=["span",3,4]&shown=[0,9000000000000]`, first],
      [`${own}&range=[-1,"x"]`, first],
      [`${own}&chosen={`, first],
    ]) {
      await page.goto("about:blank");
      await open(page, sent);
      assert.deepEqual(await view(), expected);
    }
  },

  async narrow(page) {
    await page.setViewportSize({ width: 400, height: 800 });
    await open(page);
    await photograph(page, "narrow");
    await shared.unfold(page, "#functions-buttons button");
    assert.ok((await widthOf(page.locator("#functions td:nth-child(3)"))) > 220);
    assert.ok(await isUncut(page.locator("#functions button", { hasText: "rarely_called_handler_99" })));
    assert.ok(await isUncut(page.locator("html")));
  },

  async narrowMatch(page) {
    await open(page);
    for (const isInverted of [false, true]) {
      await page.fill("#search", "handler_42");
      assert.equal(await page.locator(".frame.match").count(), 0);
      assert.equal(await page.locator(".frame.bundle.hides-match").count(), 1);
      await page.press("#search", "Enter");
      assert.ok((await widthOf(page.locator(".frame.match"))) > 1000);
      assert.equal(await page.getAttribute(".frame.match", "aria-level"), isInverted ? "2" : "6");
      await page.click("#reset-zoom");
      await page.click("#invert");
    }
  },

  async typedRange(page) {
    await open(page);
    const steps = [
      ["#from", "0.2"],
      ["#to", "0.4"],
      ["#from", "0.6"],
      ["#to", "0.9"],
    ];
    for (const [field, text] of steps) await type(page, field, text);
    assert.deepEqual([await range(page), await selected(page)], [["0.6", "0.9"], 301]);
    for (const [field, text] of [
      ["#to", "99"],
      ["#from", "-1"],
    ]) {
      await type(page, field, text);
      assert.equal(await page.textContent("#range-error"), "The recording runs from 0 to 2.051 s.");
      assert.equal(await selected(page), 301);
    }
  },

  async longLine(page) {
    await open(page);
    for (const table of ["#lines", "#code"]) {
      const cell = page.locator(`${table} .source`).first();
      assert.ok((await cell.textContent()).endsWith("/* end of 3 */") && (await isUncut(cell)));
    }
  },

  async noLines(page) {
    await open(page);
    await pickLane(page, "kworker");
    assert.match(await page.textContent("#lines-notes"), /^Lines of the kernel take its vmlinux/);
    await type(page, "#to", "0.001");
    assert.equal(await page.textContent("#lines-notes"), "No samples here.");
  },

  async notWhole(page) {
    await open(page);
    await frames(page, "[incomplete: no-rule]").hover();
    assert.match(await page.textContent("#tooltip"), /In app: \w+ /);
    await page.click("#why-broken");
    assert.equal(await focusedPanel(page), "8");
    assert.match(await page.innerText("#endings"), /^5.55%\s+no-rule in app\s+\w+ /);
  },

  async agreement(page) {
    const subjects = async () => {
      const named = await texts(
        page,
        '#functions [aria-current="true"] button, #callers-of, #code-of, #lines td:nth-child(3)',
      );
      return [...new Set([...named, ...(await texts(page, ".frame.chosen"))])];
    };
    await open(page);
    const choices = [
      ["copy", page.locator("#lines tr", { hasText: "copy" }).locator("button")],
      ["save", page.locator("#callers button", { hasText: "save" })],
      ["parse", frames(page, "parse")],
      ["render", page.locator("#functions button", { hasText: "render" })],
    ];
    for (const [name, where] of choices) {
      await where.click();
      assert.deepEqual(await subjects(), [name]);
      assert.ok((await page.locator(".frame.chosen").count()) > 0);
    }
  },

  async keyboard(page) {
    await open(page);
    for (const digit of "012345689") {
      await page.keyboard.press(digit);
      assert.equal(await focusedPanel(page), digit);
    }
    for (const key of ["3", "ArrowDown", "Enter"]) await page.keyboard.press(key);
    assert.deepEqual(await texts(page, ":focus, #callers-of"), ["copy", "copy"]);
    for (const _past of ["the list", "its button for more"]) await page.keyboard.press("Tab");
    assert.equal(await focusedPanel(page), "4");
    // Each of these removes or disables the button that has the focus.
    for (const [keys, panel] of [
      ["Enter Enter Enter", "4"],
      ["2 ArrowDown Enter Shift+Tab Enter", "2"],
    ]) {
      for (const key of keys.split(" ")) await page.keyboard.press(key);
      assert.equal(await focusedPanel(page), panel);
    }
  },

  async invertAndSpace(page) {
    await open(page);
    await frames(page, "parse").click();
    await page.keyboard.press("i");
    assert.deepEqual(await texts(page, ".frame"), ["parse", "copy", "parse", "serve", "main", "app"]);
    await page.keyboard.press("i");
    assert.equal(await zoomed(page), "parse");
    await page.fill("#search", " copy ");
    // The chosen function stays in the list, so that the panels agree.
    assert.deepEqual(await column(page, 3), ["copy", "parse"]);
  },

  async code(page) {
    const costs = () => texts(page, '#code [aria-current="true"] td:nth-child(-n+3)');
    await open(page);
    await photograph(page, "service");
    await pick(page, "serve");
    assert.deepEqual(await costs(), ["", "69.97%", "app.c:2"]);
    await pick(page, "copy");
    await pickLane(page, "writer");
    await page.click("#code-buttons button");
    assert.deepEqual(await costs(), ["100.00%", "100.00%", "1040"]);
    assert.deepEqual(await texts(page, "#code .instruction .source"), ["add 0"]);
  },

  async instructions(page) {
    await open(page);
    await pick(page, "main");
    await page.click("#code-buttons button");
    return texts(page, "#code .instruction .source");
  },

  /** Of each line in turn: its label, and that of the row which a click on it shows. */
  async hotLines(page) {
    await open(page);
    await shared.unfold(page, "#lines-buttons button");
    const [all, pairs] = [await texts(page, "#lines button"), []];
    for (const index of [0, 1, all.length - 1]) {
      await page.locator("#lines button").nth(index).click();
      const row = page.locator('#code [aria-current="true"]');
      assert.ok(await isOnScreen(row));
      pairs.push([all[index], ...(await row.locator("td:nth-child(n+3)").allTextContents())]);
      await page.keyboard.press("Escape");
    }
    return pairs;
  },

  /** How many rows each list has at first, and once all are asked for. */
  async longLists(page) {
    await open(page);
    const counts = [];
    for (const [rows, more] of [
      ["#callers tr", "#callers-buttons button"],
      ["#functions tbody tr", "#functions-buttons button"],
      ["#spans tbody tr", "#spans-buttons button"],
      [".strip.episodes", '.strip.more button:has-text("more")'],
    ]) {
      const first = await page.locator(rows).count();
      await shared.unfold(page, more);
      counts.push([first, await page.locator(rows).count()]);
    }
    return counts;
  },

  /** On a graph of thousands of narrow leaves. */
  async invertedWidth(page) {
    await open(page);
    await page.click("#invert");
    await photograph(page, "inverted");
    const width = await widthOf(page.locator("#flame"));
    const widths = await page
      .locator('.frame[aria-level="2"]')
      .evaluateAll((all) => all.map((it) => it.getBoundingClientRect().width));
    assert.ok(Math.abs(widths.reduce((sum, it) => sum + it) - width) < 3);
    await page.locator(".frame.bundle").first().click();
    assert.ok((await page.locator('.frame.user[aria-level="3"]').count()) > 50);
    for (const name of ["leaf_1234", "branch_7"]) {
      await page.fill("#search", `/^${name}$/`);
      await page.click("#go-to-match");
      assert.deepEqual([await zoomed(page), await widthOf(page.locator('.frame[tabindex="0"]'))], [name, width]);
    }
  },

  async blockWithoutHover(page) {
    await open(page);
    await frames(page, "render").tap();
    assert.equal(await page.textContent("#block"), "render 44.98% · 900.0 ms · 900 samples · app");
    for (const key of ["Escape", "2", "ArrowDown", "ArrowRight"]) await page.keyboard.press(key);
    assert.match(await page.textContent("#block"), /^writer 14.99% /);
  },

  async header(page) {
    await open(page);
    assert.equal(await page.title(), "root@board · stackwire");
    assert.doesNotMatch(await page.innerText("body"), /`|\(none\)|1970|cycles/);
    assert.deepEqual(await texts(page, "#warnings code"), ["stackwire fetch"]);
    return { whole: await page.textContent("#whole") };
  },

  async job(page) {
    await open(page);
    const ofTheJob = await selected(page);
    await page.click("#everyone");
    return [ofTheJob, await selected(page)];
  },
};
