/** Real SDKs read a turn of Claude's that breaks after each of its events. The gateway is the pure core. */
import { createAnthropic } from "@ai-sdk/anthropic";
import { jsonSchema, streamText } from "ai";
import { describe, expect, test } from "vitest";
import { HOLD_LEVELS } from "../../src/protocols/mending/hold.ts";
import { ANSWER, BEFORE_CALLS, CALL_INPUTS, SHORT_ANSWER } from "../../src/simulator/messages/simulator.ts";
import {
  anthropicOf,
  asking,
  BROKEN,
  blocksOf,
  CALLING,
  calling,
  claude,
  closing,
  expectWholeCalls,
  failing,
  framesOf,
  nextTurn,
  saying,
  start,
  textIn,
  whole,
} from "../support/claude.ts";
import { collect } from "../support/client.ts";
import {
  claudeRun,
  everyEvent,
  fetchOf,
  playRun,
  remembering,
  served,
  streamOf,
} from "../support/whole-run.ts";

const BREAKS = ["reset", "end", "overload"];
/** The replica dies with only its urgent facts stored, or just after a write. */
const DEATHS = ["death", "death_after_write"];
const VISIBLE = { ...CALLING, thinking: { type: "adaptive" } };
const STRUCTURED = {
  ...VISIBLE,
  output_config: { format: { type: "json_schema", schema: { type: "object" } } },
};
const REFUSAL = { status: 400, headers: {}, bytes: Buffer.from("{}"), ending: "end" };

function broken(reply, { after, how }) {
  const bytes = reply.bytes.subarray(0, everyEvent(reply.bytes)[after]);
  if (how !== "overload") return { ...reply, bytes, ending: how };
  return { ...reply, bytes: Buffer.concat([bytes, Buffer.from(framesOf([failing("overloaded_error")]))]) };
}

/**
 * A gateway as an SDK's `fetch`. `cuts` has a cut, or nothing, for each leg in turn, and `later` answers the
 * legs after those. `legs` collects each request with what the upstream sent for it.
 */
function gatewayOver(upstream, cuts, { hold, later = upstream } = {}) {
  const legs = [];
  async function answer(request) {
    const cut = cuts[legs.length];
    const reply = await (legs.length < cuts.length ? upstream : later)(request);
    const sent = cut ? broken(reply, cut) : reply;
    legs.push({ body: JSON.parse(request.text), sent: sent.bytes.toString() });
    return sent;
  }
  async function fetch(_, { body, headers }) {
    const setup = claudeRun(JSON.parse(body), hold && { THROUGHLINE_HOLD: hold });
    for (const [name, value] of new Headers(headers))
      if (/^(x-throughline|anthropic)-/.test(name)) setup.headers[name] = value;
    return fetchOf((await playRun(setup, answer)).reply)();
  }
  return { legs, fetch, client: anthropicOf({ url: "http://127.0.0.1" }, { fetch }) };
}

/** Every cut of the reply to `request`, each with the event that came last before it. */
async function cutsOf(upstream, request, ways, leg = 0) {
  const { client, legs } = gatewayOver(upstream, []);
  await whole(client, true, request);
  const frames = ["", ...legs[leg].sent.split(/(?<=\n\r?\n)/)];
  return ways.flatMap((how) => frames.map((last, after) => ({ after, how, last })));
}

async function stage(options) {
  const simulator = await claude(options);
  return { simulator, upstream: served(simulator), direct: anthropicOf(simulator) };
}

/** Names the cut in any failure. */
async function forEach(cuts, check) {
  expect(cuts.length).toBeGreaterThan(0);
  for (const cut of cuts) {
    await check(cut).catch((error) => {
      throw new Error(`With ${JSON.stringify(cut)}: ${error.message}`, { cause: error });
    });
  }
}

/** The events that the SDK yields, and the failure that follows them. */
async function iterate(client, request) {
  const seen = [];
  try {
    for await (const event of await client.messages.create({ ...request, stream: true })) seen.push(event);
    return { seen };
  } catch (error) {
    return { seen, failure: error.error ?? error.message };
  }
}

/** Builds a message as a client that iterates would, and demands that blocks come one by one, from index 0. */
function messageOf({ seen, failure }) {
  expect(failure).toBeUndefined();
  const order = seen.map(({ type }) => type.replace(/^content_block_/, "")).join(" ");
  expect(order).toMatch(/^message_start (start (delta )*stop )+message_delta message_stop$/);
  const content = [];
  let json = "";
  for (const { type, index, content_block, delta } of seen.slice(1, -2)) {
    if (content_block) content.push({ ...content_block });
    expect(index).toBe(content.length - 1);
    json += delta?.partial_json ?? "";
    for (const field of ["text", "thinking", "signature"])
      if (delta?.[field]) content[index][field] += delta[field];
    if (type === "content_block_stop" && json) [content[index].input, json] = [JSON.parse(json), ""];
  }
  return { content, stop_reason: seen.at(-2).delta.stop_reason };
}

const READERS = {
  iterating: async (client, request) => messageOf(await iterate(client, request)),
  "stream()": (client, request) => whole(client, true, request),
};

const hasHiddenMessage = ({ body }) => JSON.stringify(body.messages).includes("<end>");

describe("with default settings, a turn with omitted thinking, a text and two calls is whole", () => {
  test.each(Object.keys(READERS))("for Anthropic's SDK, %s", async (reader) => {
    const { upstream, direct } = await stage();
    await forEach(await cutsOf(upstream, CALLING, BREAKS), async (cut) => {
      const { client, legs } = gatewayOver(upstream, [cut]);
      const message = await READERS[reader](client, CALLING);
      await expectWholeCalls(message, direct);
      for (const { id } of message.content.slice(2)) expect(legs.at(-1).sent).toContain(id);
      expect(legs.length).toBeLessThanOrEqual(2);
    });
  });

  test("for the AI SDK, which asks for `calls`", async () => {
    const { upstream } = await stage();
    await forEach(await cutsOf(upstream, CALLING, BREAKS), async (cut) => {
      const { fetch, legs } = gatewayOver(upstream, [cut]);
      const provider = createAnthropic({ apiKey: "ada", fetch, headers: { "x-throughline-hold": "calls" } });
      const ran = [];
      const tool = { inputSchema: jsonSchema({ type: "object" }), execute: (input) => ran.push(input) };
      const result = streamText({
        model: provider("claude"),
        prompt: "Q",
        tools: { weather: tool, time: tool },
        maxRetries: 0,
        maxOutputTokens: 1000,
        stopWhen: ({ steps }) => steps.length === 2,
      });
      const parts = await collect(result.fullStream);
      const count = (wanted) => parts.filter(({ type }) => type === wanted).length;
      expect([count("error"), count("tool-input-start"), ran]).toEqual([0, 2, CALL_INPUTS]);
      expect((await result.steps).map(({ text }) => text)).toEqual([BEFORE_CALLS, SHORT_ANSWER]);
      expect(legs.at(-1).body.messages[1].content[0].type).toBe("thinking");
    });
  });

  test("for a new driver on the stored writes", async () => {
    const { upstream, direct } = await stage();
    await forEach(await cutsOf(upstream, CALLING, DEATHS), async (cut) => {
      await expectWholeCalls(await READERS.iterating(gatewayOver(upstream, [cut]).client, CALLING), direct);
    });
  });

  test("after two breaks in a row", async () => {
    const { upstream, direct } = await stage();
    const [once, ways] = [remembering(upstream), [...BREAKS, ...DEATHS]];
    const cuts = await cutsOf(once, CALLING, ["reset"]);
    const pairs = cuts.flatMap((first) => cuts.map((second) => [first.after, second.after]));
    const accepted = new Set();
    await forEach(pairs, async ([first, second]) => {
      const both = [
        { after: first, how: ways[(first + second) % ways.length] },
        { after: second, how: ways[(first + 2 * second) % ways.length] },
      ];
      const message = await READERS.iterating(gatewayOver(once, both).client, CALLING);
      if (!accepted.has(JSON.stringify(message))) await expectWholeCalls(message, direct);
      accepted.add(JSON.stringify(message));
    });
  });

  test("from a model that makes a lost call again only if the hidden message names it", async () => {
    const { upstream, direct } = await stage({ callsOnlyIfNamed: true });
    const cuts = await cutsOf(upstream, CALLING, [...BREAKS, ...DEATHS]);
    const firstCall = cuts.find(({ last }) => last.includes('"tool_use"')).after;
    await forEach(
      cuts.filter(({ after }) => after >= firstCall),
      async (cut) =>
        expectWholeCalls(await READERS.iterating(gatewayOver(upstream, [cut]).client, CALLING), direct),
    );
  });
});

test.each([
  ["omitted thinking", CALLING],
  ["visible thinking", VISIBLE],
  ["structured output", STRUCTURED],
])(
  "with `all`, every cut of a turn with %s is whole, and the same request is sent again",
  async (_, request) => {
    const { upstream, direct } = await stage();
    await forEach(await cutsOf(upstream, request, [...BREAKS, ...DEATHS]), async (cut) => {
      const { client, legs } = gatewayOver(upstream, [cut], { hold: "all" });
      await expectWholeCalls(await READERS.iterating(client, request), direct, request);
      for (const { body } of legs) expect(body).toEqual({ ...request, stream: true });
    });
  },
);

const EAGER = { ...CALLING, tools: CALLING.tools.map((tool) => ({ ...tool, eager_input_streaming: true })) };
const FORCED = { ...CALLING, tool_choice: { type: "any" } };

/**
 * A character for a reset before the first event, and after each: `.` if the answer is whole, `s` if it is
 * whole through a seam, and `x` if the client gets the break. Spaces part the message's start, the thought,
 * the text, the two calls and the ending.
 */
test.each([
  ["none", "omitted thinking", CALLING, ".. ....x xssssss xxxx xxx .."],
  ["none", "visible thinking", VISIBLE, ".. ..xxx xssssss xxxx xxx .."],
  ["calls", "omitted thinking", CALLING, ".. ..... .ssssss ssss sss .."],
  ["calls", "visible thinking", VISIBLE, ".. ..xxx xssssss ssss sss .."],
  ["calls", "structured output", STRUCTURED, ".. ..xxx xxxxxxx xxxx xxx .."],
  ["calls", "eager input", EAGER, ".. ..... .ssssss ssss sss .."],
  ["thinking", "visible thinking", VISIBLE, ".. ..... .ssssss ssss sss .."],
  ["all", "visible thinking", VISIBLE, ".. ..... ....... .... ... .."],
  ["auto", "omitted thinking", CALLING, ".. ..... .ssssss ssss sss .."],
  ["auto", "eager input", EAGER, ".. ....x xssssss xxxx xxx .."],
  ["auto", "a forced call", FORCED, ".. ....x xssssss xxxx xxx .."],
])("which cuts `%s` mends, with %s", async (hold, _, request, expected) => {
  const { upstream, direct } = await stage();
  let outcomes = "";
  await forEach(await cutsOf(upstream, request, ["reset"]), async (cut) => {
    const { client, legs } = gatewayOver(upstream, [cut], { hold });
    const read = await iterate(client, request);
    if (!read.failure) await expectWholeCalls(messageOf(read), direct, request);
    outcomes += read.failure ? "x" : legs.some(hasHiddenMessage) ? "s" : ".";
  });
  expect(outcomes).toBe(expected.replaceAll(" ", ""));
});

describe("where no mend works, the client gets the held events and the first failure, as it would directly:", () => {
  const hasNoEnding = ({ after, last }) => after > 0 && !/message_(delta|stop)/.test(last);

  async function expectAsDirect(upstream, cut, options) {
    const { client, legs } = gatewayOver(upstream, [cut], options);
    const through = await iterate(client, CALLING);
    // An early end would look like success, so the gateway makes a broken connection of it.
    const reply = { ...streamOf(""), text: legs[0].sent, breaks: cut.how !== "overload" };
    const direct = anthropicOf({ url: "http://127.0.0.1" }, { fetch: fetchOf(reply) });
    expect(through).toEqual(await iterate(direct, CALLING));
    return legs;
  }

  test.each(HOLD_LEVELS)("if the mend is refused, with `%s`", async (hold) => {
    const { upstream } = await stage();
    const cuts = (await cutsOf(upstream, CALLING, BREAKS)).filter(hasNoEnding);
    await forEach(cuts, (cut) => expectAsDirect(upstream, cut, { hold, later: () => REFUSAL }));
  });

  test.each(HOLD_LEVELS)("if every mend fails in a thought of its own, with `%s`", async (hold) => {
    const { upstream } = await stage();
    const later = () =>
      streamOf(framesOf([start(), ...blocksOf([[{ type: "thinking" }]]).slice(0, 1), failing("api_error")]));
    const cuts = (await cutsOf(upstream, CALLING, BREAKS)).filter(hasNoEnding);
    await forEach(cuts, (cut) => expectAsDirect(upstream, cut, { hold, later }));
  });

  test.each([
    ["only repeats the text", BEFORE_CALLS],
    ["goes on with words", `${BEFORE_CALLS} It is sunny in both.`],
  ])("if a call had begun, and the reply to the seam %s", async (_, words) => {
    const { upstream } = await stage();
    const later = () => streamOf(framesOf([start(), ...blocksOf([saying(words)]), ...closing("end_turn")]));
    const inCall = ({ last }) => /"index":[23]/.test(last);
    await forEach((await cutsOf(upstream, CALLING, BREAKS)).filter(inCall), async (cut) => {
      expect(await expectAsDirect(upstream, cut, { later })).toHaveLength(3);
    });
  });
});

describe.each(HOLD_LEVELS)("with `%s`,", (hold) => {
  /** The cuts of a run's three legs, each as the list that `gatewayOver` takes. */
  async function cutsOfLegs(upstream, request, ways) {
    const legs = await Promise.all([0, 1, 2].map((leg) => cutsOf(upstream, request, ways, leg)));
    return legs.flatMap((cuts, leg) => cuts.map((cut) => [...Array(leg), cut]));
  }

  test("a turn that pauses is whole or broken at every cut, and its next turn is accepted", async () => {
    const { upstream, direct } = await stage();
    const once = remembering(upstream);
    const accepted = new Set();
    await forEach(await cutsOfLegs(once, asking(), ["reset", "death"]), async (cuts) => {
      const { client, legs } = gatewayOver(once, cuts, { hold });
      const message = await whole(client, true).catch((error) => error);
      if (hold === "all") expect([message.message, legs.some(hasHiddenMessage)]).toEqual([undefined, false]);
      if (message instanceof Error) return expect(message.message).toBe(BROKEN);
      expect([textIn(message), message.stop_reason]).toEqual([ANSWER, "end_turn"]);
      if (accepted.has(JSON.stringify(message.content))) return;
      accepted.add(JSON.stringify(message.content));
      expect(textIn(await direct.messages.create(nextTurn(message)))).toBe(SHORT_ANSWER);
    });
  });

  test("a follow-up whose events were all held, and which is not mended, leaves the true pause", async () => {
    const { upstream } = await stage();
    const cuts = [undefined, undefined, { after: 2, how: "overload" }];
    const { client } = gatewayOver(upstream, cuts, { hold, later: () => REFUSAL });
    const { stop_reason, content } = await READERS.iterating(client, asking());
    expect([stop_reason, content.length]).toEqual(["pause_turn", 9]);
  });

  test("code that the server runs is never begun twice", async () => {
    const once = remembering((await stage()).upstream);
    const request = asking("Q", { tools: [{ type: "code_execution_20250825", name: "code_execution" }] });
    await forEach(await cutsOfLegs(once, request, ["overload", "death"]), async (cuts) => {
      const { client, legs } = gatewayOver(once, cuts, { hold });
      await iterate(client, request);
      expect(legs.filter(({ sent }) => sent.includes('"name":"bash_code_execution"')).length).toBeLessThan(2);
    });
  });

  test("an MCP server's tool is never begun twice, and a break after its result is mended", async () => {
    const request = { ...CALLING, mcp_servers: [{ type: "url", name: "shop", url: "https://shop.test" }] };
    const steps = [
      ["I will order.", saying("I will order.")],
      ["mcp_tool_use", calling("a", "order", "mcp_tool_use")],
      ["mcp_tool_result", [{ type: "mcp_tool_result", tool_use_id: "a", content: [] }]],
      ["Ordered.", saying("Ordered.")],
      ["toolu_1", calling("toolu_1")],
    ];
    const upstream = ({ text }) => {
      const quote = /<end>(.*)<\/end>/.exec(text)?.[1];
      const left = steps.filter(([mark]) => mark === quote || !text.includes(mark)).map(([, block]) => block);
      return streamOf(framesOf([start(), ...blocksOf(left), ...closing("tool_use")]));
    };
    const cuts = await cutsOf(upstream, request, [...BREAKS, ...DEATHS]);
    const [begun, answered] = [/mcp_tool_use/, /stop","index":2/].map(
      (event) => cuts.find(({ last }) => event.test(last)).after,
    );
    await forEach(cuts, async (cut) => {
      const { client, legs } = gatewayOver(upstream, [cut], { hold });
      const read = await iterate(client, request);
      expect(legs.filter(({ sent }) => sent.includes("mcp_tool_use")).length).toBeLessThan(2);
      // A successor cannot know how far the upstream got.
      if (DEATHS.includes(cut.how) || (cut.after >= begun && cut.after < answered))
        expect(legs).toHaveLength(1);
      else if (hold !== "none") {
        const message = messageOf(read);
        expect([textIn(message), message.content.length]).toEqual(["I will order.Ordered.", steps.length]);
      }
    });
  });
});
