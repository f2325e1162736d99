// What the scenarios share.
import { pathToFileURL } from "node:url";

export const url = pathToFileURL(process.argv[3]).href;

export const texts = (page, selector) => page.locator(selector).allTextContents();
export const pick = (page, name) => page.locator("#functions button", { hasText: new RegExp(`^${name}$`) }).click();
export const pickLane = (page, name) => page.locator("button.lane-name", { hasText: name }).click();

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

export async function drag(page, from, to) {
  await page.locator("#tracks").scrollIntoViewIfNeeded();
  const { x, y, width } = await page.locator("#tracks").boundingBox();
  await page.mouse.move(x + from * width, y + 30);
  await page.mouse.down();
  await page.mouse.move(x + to * width, y + 30, { steps: 3 });
  await page.mouse.up();
}

export async function photograph(page, name) {
  if (!process.env.SCREENSHOTS) return;
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${colorScheme}.png`, fullPage: true });
  }
}

export async function type(page, selector, text) {
  await page.fill(selector, text);
  await page.press(selector, "Tab");
}
