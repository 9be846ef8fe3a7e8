import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { clientOf, itemsIn, saidIn } from "../support/client.ts";
import { fleet, resumeToEnd } from "../support/fleet.ts";
import { launch, scratch } from "../support/processes.ts";
import { find } from "../support/programs.js";
import { somePort } from "../support/redis-server.js";
import { at, stage } from "../support/stage.ts";

/** `http` gives the inside of nginx's `http` block, for a port. */
async function nginx(http) {
  const folder = scratch();
  const paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (name) => `${name}_temp_path ${folder};`,
  );
  for (;;) {
    const port = somePort();
    const config = `daemon off; master_process off; pid nginx.pid; error_log stderr; events {} http { access_log off; ${paths.join(" ")}\n${http(port)}\n}`;
    writeFileSync(join(folder, "nginx.conf"), config);
    const { child, output } = launch(find("nginx"), ["-p", folder, "-e", "stderr", "-c", "nginx.conf"]);
    await expect.poll(() => child.exitCode !== null || existsSync(join(folder, "nginx.pid"))).toBe(true);
    if (child.exitCode === null) return clientOf(`http://127.0.0.1:${port}`);
    if (!output.stderr.includes("already in use")) throw new Error(output.stderr);
  }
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
