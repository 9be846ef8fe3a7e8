/** The page under an operator's hands: a mouse on a slow link, a keyboard, a phone. */
import { expect, test } from "vitest";
import { ADMIN, apiOf, browsing, inBackground, PHONE, rowsOn, sees } from "../support/operator.ts";
import { at, gate, stage } from "../support/stage.ts";

const visit = browsing();

async function withLiveRuns(...endpoints) {
  const { upstream, proxy } = await stage({}, ADMIN);
  upstream.hold(at.toolResult(1), Infinity);
  const ids = [];
  for (const endpoint of endpoints) ids.push((await inBackground(proxy, endpoint)).id);
  return { proxy, ids };
}

test("on a slow link, Cancel is only offered for the run shown, and names it", async () => {
  const { proxy, ids } = await withLiveRuns("first", "second");
  const page = await visit(`${proxy.admin}/#${ids[0]}`);
  await sees(page, "#detail-title", "first");
  const link = gate();
  await page.route("**/api/**", (route) => link.opened.then(() => route.continue()));
  await page.getByRole("link", { name: "second" }).click();
  await sees(page, "#detail", "Loading");
  expect(await page.getByRole("button", { name: "Cancel run" }).count()).toBe(0);
  link.open();

  const asked = page.waitForEvent("dialog").then((dialog) => dialog.accept().then(() => dialog.message()));
  await page.getByRole("button", { name: "Cancel run" }).click();
  expect(await asked).toMatch(new RegExp(`second.*${ids[1]}`, "s"));
  await sees(page, "#detail-title", "cancelled");
  expect((await apiOf(proxy, `runs/${ids[0]}`)).status).toBe("running");
});

test.each(["focus", "hover"])(
  "rows hold still under %s as runs arrive and end, and stay true",
  async (aim) => {
    const { proxy, ids } = await withLiveRuns("first", "second");
    const page = await visit(`${proxy.admin}/?status=live`);
    const row = page.locator(`#runs a[href="#${ids[0]}"]`);
    await row[aim]();
    const [before, box] = [await rowsOn(page), await row.boundingBox()];
    await inBackground(proxy, "third");
    await proxy.cancel(ids[0]);
    await sees(page, "#runs", "Cancelled by its caller");
    await sees(page, "#changes", "Show 1 new");
    expect([await rowsOn(page), await row.boundingBox()]).toEqual([before, box]);
    if (aim === "focus") {
      await page.keyboard.press("Enter");
      await sees(page, "#detail-id", ids[0]);
      expect(await row.evaluate((link) => link === document.activeElement)).toBe(true);
    }
    await page.locator("#changes").press("Enter");
    await sees(page, "#runs", "third");
  },
);

test("the filters work by keyboard, and survive a reload", async () => {
  const { proxy, ids } = await withLiveRuns("first", "second");
  const page = await visit(proxy.admin);
  await sees(page, "#tally", "2 runs");
  await page.getByRole("radio", { name: "all" }).focus();
  for (const key of ["ArrowRight", "Tab", "Tab"]) await page.keyboard.press(key);
  await page.keyboard.type("first\n");
  await sees(page, "#tally", "1 live run");
  await page.reload();
  await sees(page, "#tally", "1 live run");
  expect([await rowsOn(page), await page.getByLabel("Endpoint").inputValue()]).toEqual([[ids[0]], "first"]);
});

test("a phone shows all of a row and of a run, and finds an id however it was pasted", async () => {
  const { proxy, ids } = await withLiveRuns("x".repeat(120), "second");
  const page = await visit(proxy.admin, PHONE);
  const overflows = (selector) =>
    page
      .locator(selector)
      .evaluateAll((nodes) =>
        nodes
          .filter(
            (node) => !(node.getBoundingClientRect().right > 0 && node.getBoundingClientRect().right <= 375),
          )
          .map((node) => node.outerHTML),
      );
  await sees(page, "#runs", "second");
  expect(await overflows("#runs a > *, #filters > :not(datalist), nav > *")).toEqual([]);
  for (const [index, text] of [` "${ids[0]}", `, `{"run":"${ids[1]}"}`].entries()) {
    await page.getByRole("searchbox").fill(text);
    await sees(page, "#detail-id", ids[index]);
    expect(await overflows("#detail-title, #detail-id, #cancel, #facts dd, .track")).toEqual([]);
  }
  await page.getByRole("link", { name: "All runs" }).tap();
  await sees(page, "#runs", "second");
});

test("a run's detail is one Tab from its row, and a phone keeps its place in the list and shows every count", async () => {
  const { proxy } = await withLiveRuns(...Array.from({ length: 14 }, (_, index) => `agent-${index}`));
  const page = await visit(proxy.admin);
  await sees(page, "#tally", "14 runs");
  const ids = await rowsOn(page);
  const focused = () => page.evaluate(() => document.activeElement.id || document.activeElement.hash);
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
    return focused();
  };
  await page.locator("#older").focus();
  expect(await press("Tab", "ArrowDown", "ArrowDown", "ArrowUp", "Enter")).toBe(`#${ids[1]}`);
  await sees(page, "#detail-id", ids[1]);
  expect([await press("Tab"), await press("Shift+Tab"), await press("Tab", "Tab", "Escape")]).toEqual([
    "detail",
    `#${ids[1]}`,
    `#${ids[1]}`,
  ]);
  await page.getByRole("searchbox").fill(ids[5].slice(-8));
  await press("Enter");
  await expect.poll(focused).toBe("detail");

  const phone = await visit("about:blank", PHONE);
  await phone.route("**/api/runs?*", async (route) => {
    const list = await (await route.fetch()).json();
    const counts = Object.fromEntries(Object.keys(list.counts).map((status) => [status, 12_345_678]));
    const replicas = ["a", "b", "c"].map((digit) => ({ ...list.replicas[0], id: digit.repeat(12) }));
    await route.fulfill({ json: { ...list, counts, replicas } });
  });
  await phone.goto(`${proxy.admin}/?status=live`);
  await sees(phone, "#tally", "12,345,678 live runs");
  const cutOff = (nodes) =>
    nodes
      .filter((node) => node.scrollWidth > node.clientWidth || node.getBoundingClientRect().right > 375)
      .map((node) => node.textContent);
  expect(await phone.locator("#statuses label, #tally, #fleet, #fleet li").evaluateAll(cutOff)).toEqual([]);
  const row = phone.locator(`#runs a[href="#${ids[9]}"]`);
  await row.evaluate((link) => link.scrollIntoView({ block: "center" }));
  const place = await row.boundingBox();
  for (const goBack of [() => phone.getByRole("link", { name: "All runs" }).tap(), () => phone.goBack()]) {
    await row.tap();
    await sees(phone, "#detail-id", ids[9]);
    await goBack();
    await expect.poll(() => row.boundingBox()).toEqual(place);
  }
  await phone.unrouteAll({ behavior: "ignoreErrors" });
});
