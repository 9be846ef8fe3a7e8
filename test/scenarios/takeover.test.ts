import { setMaxListeners } from "node:events";
import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { ask, clientOf, itemsIn, rises, saidIn, sequenceOf } from "../support/client.ts";
import { ended, fleet, logged, portOf, relay, resumeToEnd } from "../support/fleet.ts";
import { launch } from "../support/processes.ts";
import { at, gate, openaiOf } from "../support/stage.ts";

const STEPS = [1, 2, 3, 4];

/** Waits until the store has something that only the run's state shows. */
const storedLegs = (client, id, condition) =>
  expect.poll(async () => condition((await client.retrieve(id)).json.throughline.legs)).toBe(true);

describe.each(["upstream", "openai"])("kill -9 of the driver, in the %s dialect,", (dialect) => {
  const env = { THROUGHLINE_DIALECT: dialect };

  async function killAndResume({ upstream, a, b }, answer) {
    await a.kill();
    const events = await resumeToEnd(answer, b);
    expect(saidIn(itemsIn(events))).toEqual(upstream.whole());
    expect(rises(sequenceOf(events))).toBe(true);
    // Deltas that were sent and never stored are gone, and their numbers must be gone with them.
    const replayed = (await b.resume(answer.id)).events;
    const byNumber = new Map(replayed.map((event) => [event.sequence_number, event]));
    for (const event of events) expect(byNumber.get(event.sequence_number) ?? event).toEqual(event);
    const helper = dialect === "openai" && openaiOf(b, { defaultHeaders: { authorization: null } });
    if (helper) {
      expect(
        saidIn((await helper.responses.stream({ response_id: answer.id }).finalResponse()).output),
      ).toEqual(upstream.whole());
    }
    return (await b.retrieve(answer.id)).json.throughline;
  }

  test.each([
    ["in a delta", at.delta(3), '"Step 3: I am ', STEPS],
    ["in a tool call", at.toolResult(2), '{\\"step\\":2}', [1, 2, 2, 3, 4]],
    [
      "just before the end",
      (event, { history }) => at.done(event) && history.length > 15,
      "report is ready.",
      STEPS,
    ],
  ])("%s", async (moment, matches, seen, stepsRun) => {
    const set = await fleet({ processes: true, steps: 4, env });
    const hold = set.upstream.hold(matches);
    const answer = await set.a.start();
    await hold.reached;
    await answer.until(moment === "in a delta" ? (event) => event.delta === "am " && event.step === 3 : seen);
    expect((await killAndResume(set, answer)).interruptions).toBe(1);
    expect(set.upstream.stepsRun()).toEqual(stepsRun);
    if (moment === "in a delta") expect((await set.b.resume(answer.id)).cursor).toBeGreaterThan(10_000_000);
  });

  test("at a checkpoint, before the follow-up has left", async () => {
    const refuseOnce = ({ response }, count) =>
      void (count === 2 && response.writeHead(429, { "retry-after": "2" }).end());
    const set = await fleet({ processes: true, steps: 4, env, onInvocation: refuseOnce });
    const answer = await set.a.start();
    await logged(set.a, "retry");
    await storedLegs(set.b, answer.id, (legs) => legs[0].end === "checkpoint");
    await killAndResume(set, answer);
    expect(set.upstream.stepsRun()).toEqual(STEPS);
  });

  test("at a checkpoint, after the follow-up has left", async () => {
    const left = gate();
    const swallow = (_, count) => count === 2 && new Promise(() => left.open());
    const set = await fleet({ processes: true, steps: 4, env, onInvocation: swallow });
    const answer = await set.a.start();
    await left.opened;
    expect((await killAndResume(set, answer)).interruptions).toBe(1);
    expect(set.upstream.requests[2].text).toBe(set.upstream.requests[1].text);
    expect(set.upstream.stepsRun()).toEqual(STEPS);
  });
});

test("a single sidecar that is killed and started again picks its own runs up", async () => {
  const { upstream, a, add } = await fleet({ processes: true, size: 1 });
  const hold = upstream.hold(at.delta(3));
  const { id } = await a.post(ask("Q3?", { background: true, stream: false }));
  await hold.reached;
  await a.kill();
  expect(saidIn((await ended(await add(), id)).output)).toEqual(upstream.whole());
});

test("the docs' resuming example reads a whole answer through a restart of its only replica", async () => {
  const { upstream, a, add } = await fleet({ processes: true, size: 1 });
  const replicas = [a];
  const address = await relay(() => replicas.map(portOf));
  const [, example] = /## Resuming.*?```js\n(.*?)```/s.exec(readFileSync("docs/clients.md", "utf8"));
  const use = `for await (const { item } of events(new OpenAI({ apiKey: "ada", baseURL: "${address.url}/v1" }), { input: "Q3?" })) if (item) console.log(JSON.stringify(item));`;
  const hold = upstream.hold(at.delta(3));
  const reading = launch(process.execPath, ["--input-type=module", "-e", example + use], {}, ".");
  await hold.reached;
  await expect.poll(() => reading.output.stdout).toContain("Step 2");
  await a.kill();
  replicas[0] = await add();
  const lines = (await reading.exited).stdout.trim().split("\n");
  expect(saidIn(lines.map((line) => JSON.parse(line)))).toEqual(upstream.whole());
});

test("a stock openai client that does not stream gets its answer from one run, though its replica is killed", async () => {
  const { upstream, a, b } = await fleet({ processes: true, env: { THROUGHLINE_LEASE: "2s" } });
  const balancer = await relay(() => [portOf(a), portOf(b)]);
  const hold = upstream.hold(at.delta(4));
  const response = openaiOf(balancer, { maxRetries: 2 }).responses.create({ model: "agent", input: "Q3?" });
  const answer = response.then(({ output }) => saidIn(output));
  await hold.reached;
  await a.kill();
  expect(await answer).toEqual(upstream.whole());
  expect([a, b].flatMap(({ logs }) => logs.filter((line) => line.msg === "run started"))).toHaveLength(1);
  expect(upstream.stepsRun().filter((step) => step < 3)).toEqual([1, 2]);
});

test("a driver paused past its lease writes nothing and sends no further leg, and its client gets the whole answer", async () => {
  const { upstream, a, b } = await fleet({ processes: true, steps: 4 });
  const hold = upstream.hold(at.toolResult(2));
  const answer = await (await a.start()).until('{\\"step\\":2}');
  a.child.kill("SIGSTOP");
  // Its leg runs on to a checkpoint, which lies ready in its socket when it wakes.
  hold.release();
  const stored = await ended(b, answer.id);
  const [requests, log] = [upstream.requests.length, (await b.resume(answer.id)).text];

  a.child.kill("SIGCONT");
  await answer.ended;
  expect([saidIn(answer.items), saidIn(stored.output)]).toEqual([upstream.whole(), upstream.whole()]);
  expect(rises(sequenceOf(answer.events))).toBe(true);
  await a.kill("SIGTERM");
  expect([upstream.requests.length, (await b.resume(answer.id)).text]).toEqual([requests, log]);
});

test("a silence longer than the lease and three retention periods causes no takeover and no expiry", async () => {
  const { upstream, a, b } = await fleet({
    env: { THROUGHLINE_LEASE: "2s", THROUGHLINE_RETENTION: "1s" },
    steps: 1,
    toolMs: 5000,
  });
  const answer = await a.start();
  const elsewhere = await b.resume(answer.id);
  expect([saidIn(elsewhere.items), upstream.stepsRun()]).toEqual([upstream.whole(), [1]]);
  expect(b.logs.filter((line) => line.run)).toEqual([]);
  await expect.poll(async () => (await b.retrieve(answer.id)).status).toBe(404);
});

test("a takeover never repeats a call that a person approved", async () => {
  const { upstream, a, b } = await fleet({ processes: true, approvalStep: 1 });
  const { items } = await a.post();
  const approval = { type: "mcp_approval_response", approval_request_id: items.at(-1).id, approve: true };
  const hold = upstream.hold(at.toolResult(1));
  const answer = await a.start({ input: [...ask().input, ...items, approval], stream: true });
  await hold.reached;
  await a.kill();
  expect([(await ended(b, answer.id)).error.code, upstream.stepsRun()]).toEqual(["outcome_unknown", [1]]);
});

describe("on SIGTERM", () => {
  test("readiness falls first, and a run with a reader goes on to its end", async () => {
    const { upstream, a } = await fleet({ processes: true, size: 1 });
    const hold = upstream.hold(at.toolResult(1));
    const answer = await a.start();
    const exited = a.kill("SIGTERM");
    await expect.poll(async () => (await a.call("GET", "/readyz")).status).toBe(503);
    expect(saidIn((await a.post(ask("late"))).items)).toEqual(upstream.whole("late"));
    hold.release();
    expect([saidIn((await answer.ended).items), (await exited).code]).toEqual([upstream.whole(), 0]);
  });

  test("at the deadline a stream is told where to resume, and a reply that is not one is broken off", async () => {
    const { upstream, a, b } = await fleet({ processes: true, env: { THROUGHLINE_DRAIN: "50ms" } });
    const hold = upstream.hold(at.toolResult(2), 2);
    const streamed = await a.start(ask("streamed"));
    const plain = a.post(ask("plain", { stream: false })).catch((error) => error.code);
    await hold.reached;
    expect((await a.kill("SIGTERM")).code).toBe(0);

    const { error, items } = await streamed.ended;
    expect(error.code).toBe("gateway_restarting");
    const rest = await b.call("GET", /GET (\S+)/.exec(error.message)[1]);
    expect(saidIn([...items, ...rest.items])).toEqual(upstream.whole("streamed"));
    expect(await plain).toBe("ECONNRESET");
    expect(saidIn((await b.post(ask("plain", { stream: false }))).json.output)).toEqual(
      upstream.whole("plain"),
    );
    expect(b.logs.filter((line) => line.msg === "run started")).toEqual([]);
  });

  test("a rolling restart under 100 live runs, with a drain of no time at all, loses nothing", async () => {
    // Each run may take one more leg for each restart, so that all are live throughout.
    let allowed = 2;
    const advanced = new EventTarget();
    const beforeEvent = async (event) => {
      while (event.step > allowed + 1) {
        await new Promise((go) => advanced.addEventListener("go", go, { once: true }));
      }
    };
    setMaxListeners(0, advanced);
    const allow = (step) => {
      allowed = step;
      advanced.dispatchEvent(new Event("go"));
    };
    const env = { THROUGHLINE_DRAIN: "0s", THROUGHLINE_LEASE: "30s" };
    const { upstream, replicas, add } = await fleet({
      processes: true,
      size: 3,
      steps: 10,
      env,
      beforeEvent,
    });
    const balancer = clientOf((await relay(() => replicas.map(portOf))).url);
    const prompts = Array.from({ length: 100 }, (_, index) => `run ${index}`);
    const started = await Promise.all(
      prompts.map((prompt) => balancer.post(ask(prompt, { background: true, stream: false }))),
    );

    for (const [index, old] of [...replicas].entries()) {
      replicas[index] = await add();
      const exited = old.kill("SIGTERM");
      await logged(old, "draining");
      allow(allowed + 2);
      expect((await exited).code).toBe(0);
    }
    allow(Infinity);

    for (const [index, prompt] of prompts.entries()) {
      const { status, output } = await ended(balancer, started[index].id);
      expect([status, saidIn(output)]).toEqual(["completed", upstream.whole(prompt)]);
    }
    expect(
      replicas.flatMap(({ logs }) => logs).filter((line) => line.msg === "handover").length,
    ).toBeGreaterThanOrEqual(100);
  });
});
