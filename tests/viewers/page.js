// What the scenarios share.
import { pathToFileURL } from "node:url";

export const url = pathToFileURL(process.argv[3]).href;

export const texts = (page, selector) => page.locator(selector).allTextContents();
export async function unfold(page, selector) {
  while (await page.locator(selector).count()) await page.locator(selector).first().click();
}

export async function pick(page, name) {
  await unfold(page, "#functions-buttons button");
  await page.locator("#functions tbody button", { hasText: new RegExp(`^${name}$`) }).click();
}

export const pickLane = (page, name) => page.locator(".lane button", { hasText: name }).click();

export const number = (text) => Number.parseFloat(text.replaceAll(",", ""));
export const frames = (page, name) => page.locator(`#flame [aria-label^=${JSON.stringify(`${name}, `)}]`);
export const selected = async (page) => number(await page.textContent("#selected"));
export const widthOf = async (locator) => (await locator.first().boundingBox()).width;
export const column = (page, index) => page.locator(`#functions tbody td:nth-child(${index})`).allTextContents();

export async function open(page, address = url) {
  await page.goto(address);
  await page.waitForSelector("body[data-ready]");
  return page.evaluate(() => performance.now());
}

export const range = async (page) => [await page.inputValue("#from"), await page.inputValue("#to")];
export const evidence = (page) => page.innerText("#evidence-section");
export const rowOf = (page, name) => page.locator(".strip", { hasText: name }).locator("canvas").first();

/** A place in a row, as a part of its width. */
export async function placeIn(row, part) {
  await row.scrollIntoViewIfNeeded();
  const { x, y, width, height } = await row.boundingBox();
  return [x + part * width, y + height / 2];
}

/** All of it is in the window, and nothing covers it. */
export const isOnScreen = (locator) =>
  locator.evaluate((element) => {
    const { left, right, top, bottom } = element.getBoundingClientRect();
    const isUncovered = element.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
    return top >= 0 && bottom <= innerHeight && isUncovered;
  });

export async function reload(page) {
  await page.reload();
  await page.waitForSelector("body[data-ready]");
}

export async function drag(page, from, to) {
  await page.mouse.move(...(await placeIn(page.locator("#axis"), from)));
  await page.mouse.down();
  await page.mouse.move(...(await placeIn(page.locator("#axis"), to)), { steps: 3 });
  await page.mouse.up();
}

export async function photograph(page, name) {
  if (!process.env.SCREENSHOTS) return;
  await page.evaluate(() => scrollTo(0, 0));
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${colorScheme}.png`, fullPage: true });
  }
}

export async function type(page, selector, text) {
  await page.fill(selector, text);
  await page.press(selector, "Tab");
}
