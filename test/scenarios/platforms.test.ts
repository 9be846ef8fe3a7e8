/** What the places where people deploy do to a gateway. */
import { once } from "node:events";
import { request } from "node:http";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { ask } from "../support/client.ts";
import { edgeTo } from "../support/edge.ts";
import { portOf } from "../support/fleet.ts";
import { launch, MAIN } from "../support/processes.ts";
import { gateway, LAST_LEG, scripted, stage } from "../support/stage.ts";

test("a health check of HTTP/1.0 needs no Host", async () => {
  const { proxy } = await stage();
  for (const server of [proxy, await edgeTo(proxy)]) {
    const socket = connect(portOf(server), "127.0.0.1");
    socket.write("GET /healthz HTTP/1.0\r\n\r\n");
    expect(await text(socket)).toMatch(/^HTTP\/1.1 200/);
  }
});

test("a command whose reader has stopped ends quietly", async () => {
  const { child, exited } = launch(process.execPath, [MAIN, "--help"]);
  child.stdout.destroy();
  expect(await exited).toMatchObject({ code: 0, stderr: "" });
});

test("an upload is only cut if it stalls", async () => {
  const { url } = await gateway(await scripted(LAST_LEG), { THROUGHLINE_IDLE_TIMEOUT: "200ms" });
  const upload = request(`${url}/serving-endpoints/agent/invocations`, { method: "POST" });
  upload.write("{");
  expect((await once(upload, "error"))[0].code).toBe("ECONNRESET");
});

test("workspaces on one host are told apart by their ids", async () => {
  const upstream = await scripted(LAST_LEG);
  const env = { THROUGHLINE_UPSTREAM_OTHER_URL: `${upstream.url}/?o=2` };
  const proxy = await gateway({ url: `${upstream.url}/?o=1` }, env);
  const { id } = await proxy.post(ask(), { "x-databricks-org-id": "9" });
  await proxy.call("POST", "/other/serving-endpoints/agent/invocations", ask());
  expect(upstream.requests.map(({ headers }) => headers["x-databricks-org-id"])).toEqual(["1", "2"]);
  expect((await proxy.call("GET", `/other/v1/responses/${id}`)).status).toBe(404);
});
