import { expect, test } from "vitest";
import { ask, clientOf } from "../support/client.ts";
import { fleet, logged } from "../support/fleet.ts";
import { browsing } from "../support/operator.ts";
import { at, stage } from "../support/stage.ts";

const TOKEN = "the-operators-own-token";
const MARKUP = '<img src=x onerror="document.title=1">';

const visit = browsing();

test("the page shows a run's takeover and steer as they happen, and cancels a run", async () => {
  const env = { ADMIN_PORT: "0", ADMIN_TOKEN: TOKEN, THROUGHLINE_STEERING: "steer" };
  const { upstream, a, b } = await fleet({ processes: true, env });
  const page = await visit("about:blank", { httpCredentials: { username: "any", password: TOKEN } });
  const [faults, loaded] = [[], []];
  page.on("pageerror", (error) => faults.push(error)).on("dialog", (dialog) => dialog.accept());
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("response", (response) =>
    loaded.push(
      response.text().then(
        (text) => `${response.url()} ${text}`,
        () => response.url(),
      ),
    ),
  );
  await page.goto(b.admin);
  await page.getByText("No runs yet").waitFor();

  const turn = (replica, prompt) =>
    replica.call(
      "POST",
      "/v1/responses",
      ask(prompt, { model: MARKUP, conversation: "c", background: true, stream: false }),
    );
  const [beforeDeath, beforeSteer] = [upstream.hold(at.delta(3)), upstream.hold(at.toolResult(5))];
  const rome = await turn(a, "private Rome");
  await beforeDeath.reached;
  await page.getByRole("link", { name: MARKUP }).click();
  await page.locator("#story").getByText("Checkpoint answered").waitFor();
  await a.kill();
  await beforeSteer.reached;
  upstream.hold(at.toolResult(1));
  const paris = await turn(b, "private Paris");
  await logged(b, "steer");
  beforeSteer.release();

  await page.locator("#story").getByText("Ended: steered").waitFor();
  expect(await page.locator("#story .mark + span").allTextContents()).toEqual([
    "Checkpoint answered",
    "Taken over from a dead replica",
    "Leg interrupted (takeover)",
    "Checkpoint answered",
    "Steered by a newer turn",
    "Ended: steered",
  ]);
  expect(await page.locator(".lane.legs").allTextContents()).toEqual([
    `${a.replica}Leg 1Leg 2`,
    `${b.replica}Leg 3Leg 4`,
  ]);
  const { spans, marks } = await page.evaluate(
    (id) => fetch(`/api/runs/${id}`).then((reply) => reply.json()),
    rome.id,
  );
  const gap = spans.find(({ is }) => is === "gap");
  expect(gap.to).toBe(marks.find(({ kind }) => kind === "takeover").at);
  expect(spans.findLast(({ replica }) => replica === a.replica).to).toBe(gap.from);
  expect(await page.locator(".pauses .gap").count()).toBe(1);
  expect([
    await page.locator("#detail-id").textContent(),
    await page.locator("img").count(),
    await page.title(),
  ]).toEqual([rome.id, 0, "Throughline"]);

  await page.getByRole("searchbox").fill(paris.id);
  await page.locator("#detail-id").getByText(paris.id).waitFor();
  await page.getByRole("button", { name: "Cancel run" }).click();
  await page.locator("#detail-title").getByText("cancelled").waitFor();
  expect((await b.retrieve(paris.id)).json.status).toBe("cancelled");

  const responses = await Promise.all(loaded);
  expect([
    faults,
    responses.filter((one) => !one.startsWith(b.admin) || /private|checking/.test(one)),
  ]).toEqual([[], []]);
});

const statusOf = async (admin, path, headers) =>
  (await clientOf(admin.replace("0.0.0.0", "127.0.0.1")).call("GET", path, undefined, headers)).status;

test("on loopback the page and its API refuse a foreign Host or Origin", async () => {
  const { admin } = (await stage({}, { ADMIN_PORT: "0" })).proxy;
  for (const path of ["/", "/api/runs"]) {
    const tries = [
      {},
      { host: "localhost:1234" },
      { origin: admin },
      { host: "evil.test" },
      { host: "127.0.0.1.evil.test" },
      { origin: "http://evil.test" },
      { origin: "null" },
    ];
    expect(await Promise.all(tries.map((headers) => statusOf(admin, path, headers)))).toEqual([
      200, 200, 200, 403, 403, 403, 403,
    ]);
  }
});

test("off loopback they need the token, and are closed if none is set; the metrics stay open", async () => {
  const open = { ADMIN_PORT: "0", ADMIN_HOST: "0.0.0.0" };
  const [closed, guarded] = [
    (await stage({}, open)).proxy.admin,
    (await stage({}, { ...open, ADMIN_TOKEN: TOKEN })).proxy.admin,
  ];
  const bearer = (token) => ({ authorization: `Bearer ${token}`, host: "admin.example.test" });
  for (const path of ["/", "/api/runs"]) {
    const statuses = [
      statusOf(closed, path, bearer("")),
      statusOf(guarded, path),
      statusOf(guarded, path, bearer("wrong")),
      statusOf(guarded, path, bearer(TOKEN)),
    ];
    expect(await Promise.all(statuses)).toEqual([403, 401, 401, 200]);
  }
  expect([await statusOf(closed, "/metrics"), await statusOf(guarded, "/metrics")]).toEqual([200, 200]);
});

test("the list drops a deleted run at once, and tells of a Redis that is full", async () => {
  const { a, store } = await fleet({ size: 1, steps: 0, env: { ADMIN_PORT: "0" } });
  const list = async () => (await clientOf(a.admin).call("GET", "/api/runs")).json;
  const { id } = await a.post();
  expect(await list()).toMatchObject({ store: { up: true }, runs: [{ id, status: "completed" }] });
  await a.delete(id);
  expect((await list()).runs).toEqual([]);
  await store.client.config("SET", "maxmemory", "1");
  await expect.poll(async () => (await list()).store.up).toBe(false);
});
