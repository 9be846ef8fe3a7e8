import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { clientOf, itemsIn, saidIn } from "../support/client.ts";
import { fleet, resumeToEnd } from "../support/fleet.ts";
import { startNginx } from "../support/nginx.js";
import { at, stage } from "../support/stage.ts";

async function nginx(http) {
  const { url, kill } = await startNginx(http);
  onTestFinished(kill);
  return clientOf(url);
}

test("behind a stock nginx, an event arrives before the next is sent", async () => {
  const { upstream, proxy } = await stage();
  const front = await nginx(
    (port) => `server { listen 127.0.0.1:${port}; location / { proxy_pass ${proxy.url}; } }`,
  );
  const hold = upstream.hold(at.delta(1));
  const answer = await (await front.start()).until('"am "');
  hold.release();
  expect(saidIn((await answer.ended).items)).toEqual(upstream.whole());
});

test("behind deploy/nginx.conf, a stream whose replica is killed resumes on the other", async () => {
  const { upstream, a, b } = await fleet({ processes: true });
  const front = await nginx((port) =>
    readFileSync("deploy/nginx.conf", "utf8")
      .replace("replica-a:8787", new URL(a.url).host)
      .replace("replica-b:8787", new URL(b.url).host)
      .replace("listen 8080", `listen 127.0.0.1:${port}`),
  );
  const hold = upstream.hold(at.delta(3));
  const answer = await front.start();
  await hold.reached;
  await a.kill();
  expect(saidIn(itemsIn(await resumeToEnd(answer, front)))).toEqual(upstream.whole());
  expect(b.logs.map((line) => line.msg)).toContain("takeover");
});
