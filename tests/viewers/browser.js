// Drives an exported file in headless Chromium: `node browser.js SCENARIO FILE`.
// Any console message, dialog or network request fails it. SCREENSHOTS names a folder for pictures.
import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

// Only `require` looks in NODE_PATH.
const { chromium } = createRequire(import.meta.url)("playwright-core");
const [scenario, file] = process.argv.slice(2);
const url = pathToFileURL(file).href;

const number = (text) => Number.parseFloat(text.replaceAll(",", ""));
const frames = (page, name) => page.locator(`#flame [aria-label^=${JSON.stringify(`${name}, `)}]`);
const selected = async (page) => number(await page.textContent("#selected"));
const widthOf = async (locator) => (await locator.first().boundingBox()).width;
const column = (page, index) => page.locator(`#functions tbody td:nth-child(${index})`).allTextContents();

async function open(page) {
  await page.goto(url);
  await page.waitForSelector("body[data-ready]");
  return page.evaluate(() => performance.now());
}

async function drag(page, from, to) {
  await page.locator("#tracks").scrollIntoViewIfNeeded();
  const { x, y, width } = await page.locator("#tracks").boundingBox();
  await page.mouse.move(x + from * width, y + 30);
  await page.mouse.down();
  await page.mouse.move(x + to * width, y + 30, { steps: 3 });
  await page.mouse.up();
}

async function photograph(page, name) {
  if (!process.env.SCREENSHOTS) return;
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${colorScheme}.png`, fullPage: true });
  }
}

const scenarios = {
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

  /** Hostile names, a second event, thread states and a worst wait. */
  async awkward(page) {
    await open(page);
    await photograph(page, "awkward");
    assert.ok((await column(page, 3)).some((name) => name.startsWith("a;b </script><i>")));
    assert.equal(await page.locator("i:not(.legend i)").count(), 0);
    assert.equal(await frames(page, "[incomplete: truncated]").count(), 1);
    assert.match(await page.textContent("#warnings"), /lost 2 samples/);

    await page.locator("button.lane-name", { hasText: "</script>" }).click();
    assert.equal(await selected(page), 3);
    await page.click("#waits summary");
    assert.match(await page.textContent("#waits"), /runnable.*Woken by app/);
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
    return { milliseconds, samples: await selected(page) };
  },

  /** Zoom and search in an SVG flame graph that has a function called `write`. */
  async svg(page) {
    await page.goto(url);
    const block = page.locator("#frames g", { hasText: /^write \(/ }).locator("rect");
    await block.dispatchEvent("click");
    assert.equal(number(await block.getAttribute("width")).toFixed(0), "1176");
    await page.evaluate(() => {
      window.prompt = () => "WRITE";
    });
    await page.keyboard.press("/");
    return { matched: await page.textContent("#search") };
  },
};

const browser = await chromium.launch({ executablePath: "/usr/bin/chromium", timeout: 300_000 });
try {
  const page = await browser.newPage({ viewport: { width: 1360, height: 900 } });
  page.setDefaultTimeout(120_000);
  const complaints = [];
  page.on("console", (message) => complaints.push(message.text()));
  page.on("dialog", (dialog) => complaints.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("request", (request) => request.url() === url || complaints.push(`request: ${request.url()}`));
  const crash = new Promise((_, reject) => page.on("pageerror", reject));
  const result = await Promise.race([scenarios[scenario](page), crash]);
  assert.deepEqual(complaints, []);
  console.log(JSON.stringify(result));
} finally {
  await browser.close();
}
