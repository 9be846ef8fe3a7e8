import { readFileSync } from "node:fs";
import { describe, expect, onTestFinished, test } from "vitest";
import { LARGEST_BODY } from "../../src/config/config.ts";
import { ask, clientOf, itemsIn, rises, saidIn, sequenceOf } from "../support/client.ts";
import { edgeTo } from "../support/edge.ts";
import { ended, fleet, logged, PATIENT, portOf, resumeToEnd } from "../support/fleet.ts";
import { startNginx } from "../support/nginx.js";
import { somePort } from "../support/redis-server.js";
import { at, stage } from "../support/stage.ts";

const SHIPPED = readFileSync("deploy/nginx.conf", "utf8");

async function nginx(http) {
  const { url, kill } = await startNginx(http);
  onTestFinished(kill);
  return clientOf(url);
}

/** `deploy/nginx.conf`, with its first `server` line once for each of these replicas. */
function shippedNginx(replicas, edit = (text) => text) {
  const servers = (_, line) =>
    replicas.map(({ url }) => line.replace("replica-a:8787", new URL(url).host)).join("");
  return nginx((port) =>
    edit(SHIPPED)
      .replace(/( *server replica-a.*\n) *server replica-b.*\n/, servers)
      .replace("listen 8080", `listen 127.0.0.1:${port}`),
  );
}

/** Replicas that come back on their own ports, since nginx reads its addresses once. */
async function restartableFleet(size, options) {
  const { upstream, add } = await fleet({ processes: true, size: 0, ...options });
  const onSomePort = () =>
    add({ PORT: String(somePort()) }).catch((error) =>
      error.message.includes("EADDRINUSE") ? onSomePort() : Promise.reject(error),
    );
  const replicas = await Promise.all(Array.from({ length: size }, onSomePort));
  return { upstream, replicas, replace: (old) => add({ PORT: String(portOf(old)) }) };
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

describe("behind deploy/nginx.conf", () => {
  async function killedInMidStream(wrap, edit) {
    const { upstream, a, b } = await fleet({ processes: true });
    const front = await wrap(await shippedNginx([a, b], edit));
    const hold = upstream.hold(at.delta(3));
    const answer = await front.start();
    await hold.reached;
    await a.kill();
    return { upstream, b, front, answer: await answer.ended };
  }
  const noEdge = (front) => front;
  const overHttp10 = (text) => text.replace("proxy_http_version 1.1", "proxy_http_version 1.0");

  test("a stream whose replica is killed breaks visibly, and resumes on the other", async () => {
    const { upstream, b, front, answer } = await killedInMidStream(noEdge);
    expect(answer.whole).toBe(false);
    expect(saidIn(itemsIn(await resumeToEnd(answer, front)))).toEqual(upstream.whole());
    expect(b.logs.map((line) => line.msg)).toContain("takeover");
  });

  test("over HTTP/1.0 that stream would end short with no error", async () => {
    const { answer } = await killedInMidStream(noEdge, overHttp10);
    expect([answer.whole, answer.error]).toEqual([true, undefined]);
    expect(answer.text).not.toContain("[DONE]");
  });

  test("an edge mends that stream even over HTTP/1.0", async () => {
    const { upstream, answer } = await killedInMidStream(edgeTo, overHttp10);
    expect([answer.whole, answer.error, saidIn(answer.items)]).toEqual([true, undefined, upstream.whole()]);
  });

  test("the largest body of any kind is let through", () => {
    expect(/client_max_body_size (\d+)m;/.exec(SHIPPED)[1] * 2 ** 20).toBeGreaterThan(LARGEST_BODY);
  });

  test("with no edge, a replica that is back is used at once, so a rolling restart gives no 502", async () => {
    const { replicas, replace } = await restartableFleet(2, { steps: 1, env: PATIENT });
    const front = await shippedNginx(replicas);
    const statuses = [];
    for (const old of replicas) {
      await old.kill("SIGTERM");
      for (let sent = 0; sent < 4; sent++) {
        statuses.push((await front.post(ask(`request ${statuses.length}`))).status);
      }
      await replace(old);
    }
    expect(statuses).toEqual(Array(8).fill(200));
  });

  test("a rolling restart of three replicas, with 100 live runs, edges in front and a drain longer than a leg, gives no client an error and repeats no step", async () => {
    const env = { ...PATIENT, THROUGHLINE_DRAIN: "3s" };
    const { upstream, replicas, replace } = await restartableFleet(3, { steps: 4, stepsPerLeg: 1, env });
    const front = await shippedNginx(replicas);
    const edges = await Promise.all([edgeTo(front), edgeTo(front)]);
    const send = async (prompt, index) => {
      const stream = index % 4 !== 0;
      return { prompt, stream, answer: await edges[index % 2].post(ask(prompt, { stream })) };
    };

    // Each run waits at the very end of a leg, so that a drain has one event to wait for on any machine.
    // It goes on by one leg for each restart, and so outlives all three drains.
    const holdAll = (matches) =>
      upstream.hold((event, { prompt }) => prompt.startsWith("live") && matches(event), 106);
    const checkpointAfter = (step) => (event) =>
      event.item?.type === "task_continue_request" && event.item.step === step;
    const holds = [...[1, 2, 3].map(checkpointAfter), at.answerDelta].map(holdAll);
    const live = Array.from({ length: 100 }, (_, index) => send(`live ${index}`, index));
    const unread = Array.from({ length: 6 }, async (_, index) => {
      const prompt = `live in the background ${index}`;
      return { prompt, id: (await edges[0].post(ask(prompt, { background: true, stream: false }))).id };
    });

    let restarting = true;
    onTestFinished(() => {
      restarting = false;
    });
    await holds[0].reached;
    const arrivals = ["x", "y"].map(async (name) => {
      const results = [];
      while (restarting) results.push(await send(`new ${name} ${results.length}`, results.length));
      return results;
    });

    for (const [index, old] of replicas.entries()) {
      const exited = old.kill("SIGTERM");
      await logged(old, "draining");
      holds[index].release();
      expect((await exited).code).toBe(0);
      await Promise.all([replace(old), holds[index + 1].reached]);
    }
    restarting = false;
    holds[3].release();

    const arrived = (await Promise.all(arrivals)).flat();
    for (const { prompt, stream, answer } of [...(await Promise.all(live)), ...arrived]) {
      expect([answer.status, answer.whole, answer.error], prompt).toEqual([200, true, undefined]);
      expect(saidIn(stream ? answer.items : answer.json.output)).toEqual(upstream.whole(prompt));
      expect([upstream.stepsRun(prompt), rises(sequenceOf(answer.events))]).toEqual([[1, 2, 3, 4], true]);
      expect(answer.text).not.toContain("interrupted");
    }
    for (const { prompt, id } of await Promise.all(unread)) {
      const { status, throughline } = await ended(front, id);
      expect([status, throughline.interruptions]).toEqual(["completed", 0]);
      expect(upstream.stepsRun(prompt)).toEqual([1, 2, 3, 4]);
    }
    const reattached = edges.flatMap(({ logs }) => logs).filter(({ msg }) => msg === "re-attach");
    expect(reattached.length).toBeGreaterThanOrEqual(100);
    expect(arrived.length).toBeGreaterThan(arrivals.length);
  });
});
