// One scenario for each thing that a reader does, on the profile `service` of export/html/tests.rs.
import assert from "node:assert/strict";
import * as shared from "./page.js";

const { column, frames, open, photograph, pick, pickLane, selected, texts, type, url, widthOf } = shared;

const zoomed = (page) => page.textContent('.frame[tabindex="0"]');
const range = async (page) => [await page.inputValue("#from"), await page.inputValue("#to")];
const focusedPanel = (page) => page.evaluate(() => document.activeElement.closest("section")?.ariaKeyShortcuts);
const isUncut = (locator) => locator.evaluate((cell) => cell.scrollWidth <= cell.clientWidth);

export const panels = {
  async address(page) {
    const view = async () => [
      await range(page),
      await page.inputValue("#search"),
      await zoomed(page),
      await texts(page, ".filter, #selected, #chosen"),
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

    const nonsense = `${url}#series=9&lane=-1&range=5_x&zoom=1e9&chosen=length&wait=0.5`;
    for (const [sent, expected] of [
      [address, last],
      [nonsense, first],
    ]) {
      await page.goto("about:blank");
      await open(page, sent);
      assert.deepEqual(await view(), expected);
    }
  },

  async wait(page) {
    await open(page);
    await page.click("#waits summary");
    assert.match(await page.innerText("#waits summary"), /nice 0\) was woken, .* 4.0 ms at 0.004000 s in save/);
    assert.match(await page.innerText("#waits div.code"), /^pthread_mutex_lock app.c:\d+\nsave app.c:\d+$/);
    await page.getByText("folded frames").click();
    assert.match(await page.innerText("#waits div.code"), /^perf_trace_sched_switch/);
    await page.getByText("Show on the timeline").click();
    await photograph(page, "wait");
    const [mark, tracks] = [
      await page.locator("#wait-mark").boundingBox(),
      await page.locator("#tracks").boundingBox(),
    ];
    assert.ok(Math.abs(mark.width - tracks.width / 2) < 2 && Math.abs(mark.x - tracks.x - tracks.width / 4) < 2);
    assert.equal(await page.getAttribute("#waits details", "open"), "");
  },

  async narrow(page) {
    await page.setViewportSize({ width: 400, height: 800 });
    await open(page);
    await photograph(page, "narrow");
    assert.ok((await widthOf(page.locator("#functions td:nth-child(3)"))) > 220);
    assert.ok(await isUncut(page.locator("#functions button", { hasText: "rarely_called_handler_99" })));
    assert.ok(await isUncut(page.locator("html")));
  },

  async narrowMatch(page) {
    await open(page);
    for (const isInverted of [false, true]) {
      await page.fill("#search", "handler_42");
      assert.equal(await page.locator(".frame.match").count(), 0);
      assert.deepEqual(await texts(page, ".frame.hides-match"), [isInverted ? "all" : "plugins"]);
      await page.press("#search", "Enter");
      assert.ok((await widthOf(page.locator(".frame.match"))) > 1000);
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
    assert.match(await page.textContent("#lines-hint"), /^Lines of the kernel take its vmlinux/);
    await type(page, "#to", "0.001");
    assert.equal(await page.textContent("#lines-hint"), "No samples here.");
  },

  async notWhole(page) {
    await open(page);
    await frames(page, "[incomplete: no-rule]").hover();
    assert.match(await page.textContent("#tooltip"), /In app: \w+ /);
    await page.click("#why-broken");
    assert.equal(await focusedPanel(page), "8");
    assert.match(await page.innerText("#endings"), /^5.55%\s+no-rule in app\n\w+ /);
  },

  async agreement(page) {
    const subjects = async () => {
      const named = await texts(page, '#functions [aria-current="true"] button, #chosen, #code-of, #lines button');
      return [...new Set([...named, ...(await texts(page, ".frame.chosen"))])];
    };
    await open(page);
    const choices = [
      ["copy", page.locator("#lines button", { hasText: "copy" })],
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
    for (const digit of "123456789") {
      await page.keyboard.press(digit);
      assert.equal(await focusedPanel(page), digit);
    }
    for (const key of ["3", "ArrowDown", "Enter"]) await page.keyboard.press(key);
    assert.deepEqual(await texts(page, ":focus, #chosen"), ["copy", "copy"]);
    await page.keyboard.press("Tab");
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
    await page.click("#instructions");
    assert.deepEqual(await costs(), ["100.00%", "100.00%", "1040"]);
    assert.deepEqual(await texts(page, "#code .instruction .source"), ["add r0, #4"]);
  },

  async instructions(page) {
    await open(page);
    await pick(page, "main");
    await page.click("#instructions");
    return texts(page, "#code .instruction .source");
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
