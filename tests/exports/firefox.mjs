// Usage: node firefox.mjs NODE_FOLDER FIREFOX < STEPS
// Takes a JSON list of steps through pages in Firefox, and prints a list of what each `read` gave.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const [folder, executablePath] = process.argv.slice(2);
const puppeteer = createRequire(`${folder}/`)("puppeteer-core");
const extraPrefsFirefox = { "network.dns.disabled": true };
const browser = await puppeteer.launch({
  browser: "firefox",
  executablePath,
  extraPrefsFirefox,
  timeout: 120_000,
});
const readings = [];
try {
  const page = await browser.newPage();
  const trouble = [];
  page.on("pageerror", (error) => trouble.push(error.message));
  page.on("console", (message) => trouble.push(message.text()));
  const middleOf = (selector) =>
    page.$eval(selector, (target) => {
      target.scrollIntoView({ block: "center" });
      const { x, y, width, height } = target.getBoundingClientRect();
      return [Math.round(x + width / 2), Math.round(y + height / 2)];
    });
  const actions = {
    open: async (address, width) => {
      await page.setViewport({ width, height: 800 });
      await page.goto(address);
      await page.waitForSelector("#table th");
    },
    click: async (selector) => page.mouse.click(...(await middleOf(selector))),
    press: (key) => page.keyboard.press(key),
    type: (text) => page.keyboard.type(text),
    run: (script) => page.evaluate(script),
    until: (condition) => page.waitForFunction(condition),
    read: async (script) => readings.push(await page.evaluate(script)),
  };
  for (const [action, ...parameters] of JSON.parse(readFileSync(0, "utf8")))
    await actions[action](...parameters);
  if (trouble.length > 0) throw new Error(trouble.join("\n"));
} finally {
  await browser.close();
}
console.log(JSON.stringify(readings));
