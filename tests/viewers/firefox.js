// Tries a page in Debian's Firefox, which Playwright cannot drive: `node firefox.js FILE`.
// A copy of the page runs `explore` on itself, and prints the result through Firefox's `dump`.
import { spawn } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

async function explore() {
  const find = (selector) => document.querySelector(selector);
  const until = async (holds) => {
    while (!holds()) await new Promise((resume) => setTimeout(resume, 20));
  };
  await until(() => document.body.dataset.ready || document.body.dataset.failed);
  const hottest = find("#functions tbody button").textContent;
  find("#search").value = "parse";
  find("#search").dispatchEvent(new Event("input"));
  find(".frame.match").click();
  const [matched, zoomed] = [find("#matched").textContent, find('.frame[tabindex="0"]').textContent];
  history.back();
  await until(() => find("#reset-zoom").disabled);
  return { hottest, matched, zoomed, afterBack: find("#search").value === "parse" };
}

const PREFERENCES = {
  "browser.dom.window.dump.enabled": true,
  "browser.navigation.requireUserInteraction": false,
  "datareporting.policy.dataSubmissionEnabled": false,
  "network.dns.disabled": true,
  "termsofuse.bypassNotification": true,
};

const folder = mkdtempSync(join(tmpdir(), "stackwire-firefox-"));
const probe = `<script>
  const answer = (value) => dump("\\nanswer " + JSON.stringify(value) + "\\n");
  addEventListener("error", (event) => answer(event.message));
  (${explore})().then(answer, (error) => answer(String(error)));
</script>`;
writeFileSync(join(folder, "page.html"), readFileSync(process.argv[2], "utf8") + probe);
const settings = Object.entries(PREFERENCES).map(([name, value]) => `user_pref("${name}", ${value});\n`);
writeFileSync(join(folder, "user.js"), settings.join(""));

const flags = ["--headless", "--offline", "--no-remote", "--profile", folder, join(folder, "page.html")];
const options = { env: { ...process.env, HOME: folder }, stdio: ["ignore", "pipe", "ignore"], timeout: 300_000 };
const firefox = spawn("firefox-esr", flags, options);
firefox.on("close", () => rmSync(folder, { recursive: true, force: true, maxRetries: 10 }));
process.exitCode = 1;
createInterface(firefox.stdout).on("line", (line) => {
  if (!line.startsWith("answer ")) return;
  console.log(line.slice("answer ".length));
  process.exitCode = 0;
  firefox.kill();
});
