// Drives an exported file in headless Chromium: `node browser.js "SCENARIO ARGUMENTS" FILE`.
// Any console message, dialog or network request fails it. SCREENSHOTS names a folder for pictures.
import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { choices } from "./choices.js";
import { findings } from "./findings.js";
import { overall } from "./overall.js";
import { url } from "./page.js";
import { panels } from "./panels.js";
import { pictures } from "./pictures.js";
import { timeline } from "./timeline.js";

// Only `require` looks in NODE_PATH.
const { chromium } = createRequire(import.meta.url)("playwright-core");
const [name, ...words] = process.argv[2].split(" ");
const scenario = { ...choices, ...findings, ...overall, ...panels, ...pictures, ...timeline }[name];

const browser = await chromium.launch({ executablePath: "/usr/bin/chromium", timeout: 300_000 });
try {
  const page = await browser.newPage({ viewport: { width: 1360, height: 900 }, hasTouch: true });
  page.setDefaultTimeout(120_000);
  const complaints = [];
  page.on("console", (message) => complaints.push(message.text()));
  page.on("dialog", (dialog) => complaints.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("request", (request) => request.url().startsWith(url) || complaints.push(`request: ${request.url()}`));
  const crash = new Promise((_, reject) => page.on("pageerror", (error) => name === "refusals" || reject(error)));
  const result = await Promise.race([scenario(page, ...words), crash]);
  assert.deepEqual(complaints, []);
  console.log(JSON.stringify(result ?? null));
} finally {
  await browser.close();
}
