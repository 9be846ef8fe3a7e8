/** A stand-in for the Responses API: OpenAI's, which `keeps` responses, or llama.cpp's, which does not. */
import { BackgroundWork } from "./background.js";
import { replyTo } from "./model.js";
import { failsAtOnce, sendJson, sendReply } from "./replies.js";
import { replyOf } from "./response-events.js";

const TYPES = {
  message: "text",
  reasoning: "thought",
  function_call: "call",
  function_call_output: "output",
  web_search_call: "search",
};

function refuse(response, status, message) {
  sendJson(response, status, { error: { type: "invalid_request_error", code: null, param: null, message } });
}

export function responsesUpstream({ task, keeps, disobeys, oddity = (steps) => steps }, fault, meter) {
  /** By id, each stored response's input and output. */
  const stored = new Map();
  const inBackground = new Map();

  async function create(body, response) {
    const own = typeof body.input === "string" ? [{ role: "user", content: body.input }] : body.input;
    const earlier = body.previous_response_id ? stored.get(body.previous_response_id) : [];
    if (!earlier) return refuse(response, 400, "Previous response not found.");
    const known = [...stored.values()].flat();
    const items = [...earlier, ...own].map((item) =>
      item.type === "item_reference" ? known.find(({ id }) => id === item.id) : item,
    );
    const flaw = flawIn(items) ?? (keeps && body.store === false ? flawInUnstored(items) : undefined);
    if (flaw) return refuse(response, 400, flaw);

    const plan = replyTo(historyOf(items), task, body.tools?.map(({ name }) => name) ?? [], disobeys);
    const store = body.store !== false;
    const background = keeps && body.background === true;
    const reply = replyOf(plan, body, keeps ? { store, background } : {});
    if (plan.counts) reply.steps = oddity(reply.steps);
    const [leg, met, streams] = [meter.open(plan.counts), fault.onlyIf(plan.counts), body.stream === true];
    await meter.during(async () => {
      if (await failsAtOnce(reply, response, streams, met)) return;
      if (keeps && store) stored.set(reply.whole.id, [...items, ...reply.whole.output]);
      if (!background) return sendReply(numbered(reply), response, streams, met, leg);
      const work = new BackgroundWork(reply, met);
      inBackground.set(reply.whole.id, work);
      if (!streams) sendJson(response, 200, work.response);
      await Promise.all([work.run(leg), streams && work.follow(response, -1)]);
    });
  }

  return async ({ method, path, query, body }, response) => {
    if (method === "POST" && path === "/v1/responses") return create(body, response);
    const [, id, cancels] = /^\/v1\/responses\/(\w+)(\/cancel)?$/.exec(path) ?? [];
    const work = inBackground.get(id);
    if (!work) return refuse(response, 404, "File Not Found");
    if ([...query.values()].includes("reasoning.encrypted_content")) {
      return refuse(response, 400, "Encrypted content cannot be requested for persisted responses.");
    }
    if (cancels) work.cancel();
    if (query.get("stream") !== "true") return sendJson(response, 200, work.response);
    await work.follow(response, Number(query.get("starting_after") ?? -1));
  };
}

/** An error's events go on from the number of the last event that was sent. */
function numbered(reply) {
  let next = 0;
  const stamp = (event) => event && { sequence_number: next++, ...event };
  function* steps() {
    for (const step of reply.steps) yield { ...step, event: stamp(step.event) };
  }
  return {
    ...reply,
    steps: steps(),
    failure(kind) {
      next--;
      return reply.failure(kind).map(stamp);
    },
  };
}

function historyOf(items) {
  return items.flatMap(({ type = "message", role = "assistant", content }) => {
    const text = typeof content === "string" ? content : content?.map((part) => part.text ?? "").join("");
    const entry = { role, type: TYPES[type], text };
    return entry.type === "search" ? [entry, { role, type: "result" }] : entry;
  });
}

/** With `store: false`, an earlier thought is known only by its encrypted content. */
function flawInUnstored(items) {
  const lost = items.find(({ type, encrypted_content }) => type === "reasoning" && !encrypted_content);
  if (lost) return `Item ${lost.id} not found, since it was not stored.`;
  const ids = items.flatMap(({ id }) => id ?? []);
  return new Set(ids).size < ids.length ? "Two items have the same id." : undefined;
}

function flawIn(items) {
  if (items.includes(undefined)) return "Item not found.";
  const idsOf = (type) => items.flatMap((item) => (item.type === type ? item.call_id : [])).join();
  if (idsOf("function_call") !== idsOf("function_call_output"))
    return "A call and its output must be paired.";
  const isForeign = ({ id, encrypted_content }) => id && encrypted_content && encrypted_content !== btoa(id);
  return items.some(isForeign) ? "The encrypted content could not be verified." : undefined;
}
