/** The operator page in a real browser, and its API. */
import { chromium } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { ask, clientOf } from "./client.ts";
import { find } from "./programs.js";

export const ADMIN = { ADMIN_PORT: "0" };
export const PHONE = { viewport: { width: 375, height: 740 }, isMobile: true, hasTouch: true };

/** One browser for the file. Each page fails its test if a script of its throws. */
export function browsing() {
  let browser;
  beforeAll(async () => {
    browser = await chromium.launch({ executablePath: find("chromium") });
  });
  afterAll(() => browser.close());
  return async (url, options = {}) => {
    const page = await browser.newPage(options);
    const faults = [];
    page.on("pageerror", (error) => faults.push(error));
    onTestFinished(async () => {
      await page.close();
      expect(faults).toEqual([]);
    });
    await page.goto(url);
    return page;
  };
}

export const sees = (page, selector, text) =>
  page.locator(selector).filter({ hasText: text }).first().waitFor();

export const rowsOn = (page) =>
  page.locator("#runs li").evaluateAll((rows) => rows.map((row) => row.dataset.id));

export const apiOf = async ({ admin }, path) => (await clientOf(admin).call("GET", `/api/${path}`)).json;

/** Resolves once the run is accepted. */
export const inBackground = (replica, model, prompt = "Q3?") =>
  replica.call("POST", "/v1/responses", ask(prompt, { model, background: true, stream: false }));
