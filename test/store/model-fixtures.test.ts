/**
 * Claude's and OpenAI's runs, as the first build that had them stored them when it was killed. The fixture
 * must never be recorded again. These tests look only at what a client and the upstream get.
 */
import { MessageStream } from "@anthropic-ai/sdk/lib/MessageStream";
import { describe, expect, test, vi } from "vitest";
import * as upstreamSettings from "../../src/config/upstreams.ts";
import { ANSWER, SHORT_ANSWER } from "../../src/simulator/messages/simulator.ts";
import { deltasIn } from "../support/background.ts";
import { anthropicOf, claude, nextTurn, textIn } from "../support/claude.ts";
import { rises, sequenceOf } from "../support/client.ts";
import { onRedis } from "../support/fleet.ts";
import { restored } from "../support/restored.ts";
import { gateway, scripted, sse, status, streaming } from "../support/stage.ts";

const ID = "x-throughline-response-id";

/** `upstreamFor` is given the runs that were in flight. */
async function upgraded(kind, upstreamFor) {
  const { store, upstreams } = await restored("format-2-models.json.gz");
  const { url, runs } = upstreams[kind];
  const [live, finished] = [runs.filter((run) => run.live), runs.filter((run) => !run.live)];
  const upstream = await upstreamFor(live);
  // The upstream has another port today.
  const identity = upstreamSettings.identityOf({ kind, url: new URL(url) }, []);
  vi.spyOn(upstreamSettings, "identityOf").mockReturnValueOnce(identity);
  const env = { UPSTREAM_KIND: kind, THROUGHLINE_REDIS_PREFIX: kind, ADMIN_PORT: "0" };
  const proxy = await gateway(upstream, onRedis(store, env));

  /** Sends the run's request again, as an SDK's retry does. */
  async function retry({ path, headers, body }) {
    const reply = await fetch(proxy.url + path, {
      method: "POST",
      headers: { ...headers, "x-stainless-retry-count": "1" },
      body: JSON.stringify(body),
    });
    return { status: reply.status, id: reply.headers.get(ID), text: await reply.text() };
  }
  return { upstream, proxy, live, finished, retry };
}

const eventsIn = (text) => [...text.matchAll(/^data: (\{.*)/gm)].map(([, data]) => JSON.parse(data));

/** The message that Anthropic's SDK makes of a stream. It throws if the events do not add up to one. */
function messageIn(text) {
  const lines = eventsIn(text).map((event) => `${JSON.stringify(event)}\n`);
  return MessageStream.fromReadableStream(new Blob(lines).stream()).finalMessage();
}

/** The fixture's simulator signed thinking in another way when it bound it. */
const claudeOfThen = () => claude({ bindsThinking: false });

/** Serves the responses that the vendor went on with, and makes no new one. */
const vendor = (streamsAgain) => (live) =>
  scripted((response, { method, url }) => {
    const { pathname, searchParams } = new URL(url, "http://vendor");
    const { kept } = live.find(({ upstreamId }) => pathname.endsWith(`/${upstreamId}`)) ?? {};
    if (method !== "GET" || !kept) return status(404)(response);
    if (searchParams.get("stream") !== "true") return status(200, kept.response)(response);
    if (!streamsAgain) return status(400, { error: { message: "Too old to be streamed again." } })(response);
    const after = Number(searchParams.get("starting_after") ?? -1);
    return streaming(response).end(sse(...kept.events.filter((event) => event.sequence_number > after)));
  });

describe.each([
  ["anthropic", claudeOfThen],
  ["openai", vendor(true)],
])("finished runs of the kind %s", (kind, upstreamFor) => {
  test("give a retry with their key the same status and bytes, and ask the upstream nothing", async () => {
    const { upstream, finished, retry } = await upgraded(kind, upstreamFor);
    for (const run of finished.filter(({ keyed }) => keyed)) {
      expect(await retry(run), run.prompt).toEqual({ status: run.status, id: run.id, text: run.text });
      expect(upstream.requests.filter(({ text }) => text.includes(`"${run.prompt}"`))).toEqual([]);
    }
  });

  test("open on the operator page, with a key or without", async () => {
    const { proxy, finished } = await upgraded(kind, upstreamFor);
    const endings = { failed: "failed", "turned away at a follow-up": "failed", "too long": "incomplete" };
    for (const { id, story, prompt } of finished) {
      const run = await (await fetch(`${proxy.admin}/api/runs/${id}`)).json();
      expect(run, prompt).toMatchObject({ id, status: endings[story] ?? "completed" });
    }
  });
});

test("OpenAI's finished streams are the same by their id, from any cursor", async () => {
  const { proxy, finished } = await upgraded("openai", vendor(true));
  const client = proxy.as("ada");
  for (const { id, text } of finished.filter(({ body }) => body.stream)) {
    expect((await client.resume(id)).text).toBe(text);
    for (const { 0: ending, 1: cursor, index } of text.matchAll(/"sequence_number":(\d+)}\n\n/g)) {
      expect((await client.resume(id, cursor)).text).toBe(text.slice(index + ending.length));
    }
  }
});

describe.each([
  ["with a key", true],
  ["without a key", false],
])("runs in flight, retried %s:", (_, keyed) => {
  test("Claude's keep their frames and finish whole, and the next turn is accepted", async () => {
    const { upstream, proxy, live, retry } = await upgraded("anthropic", claudeOfThen);
    const client = anthropicOf(proxy);
    // These requests have no server tools, so a stream without a key joins nothing.
    for (const run of live.filter((run) => run.keyed === keyed && (keyed || !run.body.stream))) {
      const { status, id, text } = await retry(run);
      expect([status, id, text.slice(0, run.text.length)], run.prompt).toEqual([200, run.id, run.text]);
      const message = run.body.stream ? await messageIn(text) : JSON.parse(text);
      expect([textIn(message), message.stop_reason], run.prompt).toEqual([ANSWER, "end_turn"]);

      // Thinking that a real model signed after a hidden message is only accepted with those very words.
      const hiddenIn = ({ messages }) => messages.slice(1).filter(({ role }) => role === "user");
      const { body: first } = upstream.requests.find(({ body }) => body.messages[0].content === run.prompt);
      const hidden = hiddenIn(run.sent.at(-1));
      const thoughtSince = first.messages[3]?.content.some(({ type }) => type === "thinking");
      if (thoughtSince) expect(hiddenIn(first).slice(0, hidden.length), run.prompt).toEqual(hidden);

      const next = await client.messages.create({ ...nextTurn(message, run.body), stream: false });
      expect(textIn(next), run.prompt).toBe(SHORT_ANSWER);
    }
    expect(upstream.requests.filter(({ status }) => status !== 200)).toEqual([]);
  });

  test.each([
    ["streams them again", true],
    ["only answers polls", false],
  ])("OpenAI's keep their frames and finish whole, if the vendor %s", async (_, streamsAgain) => {
    const { upstream, live, retry } = await upgraded("openai", vendor(streamsAgain));
    // Without a key, the retry of a run that fails is a new request.
    for (const run of live.filter((run) => run.keyed === keyed && (keyed || !run.kept.response.error))) {
      const { events: all, response } = run.kept;
      const { id: upstreamId, status: ending, output, error } = response;
      const { id, text } = await retry(run);
      expect([id, text.slice(0, run.text.length)], run.prompt).toEqual([run.id, run.text]);
      if (!run.body.stream) {
        expect(JSON.parse(text), run.prompt).toMatchObject(
          error ? { error } : { id: upstreamId, status: ending, output },
        );
        continue;
      }
      const events = eventsIn(text);
      expect(events.at(-1).response, run.prompt).toMatchObject({ id: upstreamId, status: ending, output });
      expect(rises(sequenceOf(events)), run.prompt).toBe(true);
      for (const part of ["output_text", "reasoning_summary_text", "function_call_arguments"]) {
        const type = `response.${part}.delta`;
        expect(deltasIn(events, type), run.prompt).toBe(deltasIn(all, type));
      }
    }
    expect(upstream.requests.filter(({ method }) => method !== "GET")).toEqual([]);
  });
});
