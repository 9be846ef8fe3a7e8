/** The cells of the comparison. Each is one client, one upstream and one fault. */
import {
  CHAT_FRAMEWORKS,
  CHAT_SDKS,
  FRAMEWORKS,
  MESSAGES_SDKS,
  OPENAI_SDK,
  RESPONSES_SDKS,
} from "./clients/sdks.js";
import { PLACES, SLOW_CALL } from "./tasks.js";
import { ERRORS, TOKENS_A_SECOND } from "./upstreams/faults.js";
import { DISOBEDIENCE } from "./upstreams/model.js";
import { ODDITIES } from "./upstreams/oddities.js";

/** The minutes of a slow call, and of an SDK's stall, pass this many times faster, for the client and the gateway alike. */
export const STALL_SCALE = 30;

/** A turn that takes longer has hung. The gateway gives a mend up after 60 s, and a last wait of 8 s. */
const SDK_PATIENCE_MS = 80_000;
/** An agent's own watchdog takes five minutes, which pass in real time. */
const AGENT_PATIENCE_MS = 400_000;

const responses = { protocol: "responses", kind: "openai", path: "" };
const supervisor = { protocol: "supervisor", kind: "databricks", path: "/serving-endpoints" };
const MESSAGES = { name: "Messages", protocol: "messages", kind: "anthropic", path: "" };
const BACKGROUND = { ...responses, name: "Responses with background", keeps: true };
const FOREGROUND = { ...responses, name: "Responses without background", keeps: false };
const STATELESS = { ...responses, name: "Responses with store: false", keeps: true, store: false };
const chat = { protocol: "chat", kind: "openai", path: "" };
const BY_ASKING = { ...chat, name: "Chat Completions by asking" };
const BY_PREFIX = { ...chat, name: "Chat Completions by prefix", kind: "vllm" };
const WITH_FALLBACK = { ...chat, name: "Chat Completions with a fallback", hasFallback: true };
const SUPERVISOR = { ...supervisor, name: "Supervisor", checkpoints: 0 };

const at = (kind, place, more) => ({
  name: `${more?.lasting ? "lasting " : ""}${kind} ${place}${more?.thenOutage ? ", then an outage" : ""}`,
  task: kind === "Stop" ? "essay" : PLACES[place].task,
  fault: { kind, at: PLACES[place].at, ...more },
});
const ofBothModels = (one) => ({
  ...one,
  name: `${one.name}, of both models`,
  fault: { ...one.fault, ofBothModels: true },
});
const lasting = (kind, place) => at(kind, place, { lasting: true });
const noFault = (task) => ({ name: `no fault, ${task}`, task });
const slowCall = { name: "slow call", task: SLOW_CALL.task, fault: { kind: "slow", at: SLOW_CALL.at } };
const holding = (hold, one) => ({ ...one, hold, name: `${one.name}, hold ${hold}` });
const disobeying = (how, one) => ({ ...one, disobeys: DISOBEDIENCE[how], name: `${one.name}, model ${how}` });

const HOLDS = ["auto", "none", "calls", "thinking", "all"];
const PLACES_OF_HOLDING = [
  "in thinking",
  "in hidden thinking",
  "in text",
  "in a tool call",
  "between parallel calls",
  "in a second call, with no text",
];

/** For streaming clients of any protocol whose events the gateway holds. */
const HOLDING_CASES = [
  ...HOLDS.flatMap((hold) =>
    [
      noFault("parallel calls"),
      slowCall,
      ...["reset", "overload"].flatMap((kind) => PLACES_OF_HOLDING.map((place) => at(kind, place))),
    ].map((one) => holding(hold, one)),
  ),
  ...["reset", "overload"].flatMap((kind) => [
    disobeying("apologises", at(kind, "in text")),
    disobeying("skips the quote", at(kind, "in text")),
    ...Object.keys(DISOBEDIENCE).map((how) => holding("calls", disobeying(how, at(kind, "in a tool call")))),
  ]),
];

/** A prefix makes a difference only once the client has text. */
const PREFIX_CASES = ["reset", "early end", "abort", "stall", "overload"].flatMap((kind) =>
  ["in text", "in a number", "between text and a call", "in a tool call", "between parallel calls"].map(
    (place) => at(kind, place),
  ),
);

const FALLBACK_CASES = [
  noFault("text"),
  ...["rate limit", "server error", "overload", "reset"].map((kind) => at(kind, "before headers")),
  ...["rate limit", "lack of context"].map((kind) => lasting(kind, "before headers")),
  ...["overload", "reset"].flatMap((kind) =>
    ["before headers", "after the opening event", "in thinking", "in text"].flatMap((place) => [
      lasting(kind, place),
      ofBothModels(lasting(kind, place)),
    ]),
  ),
  ...["before headers", "in text"].flatMap((place) => [at("stall", place), lasting("stall", place)]),
];

/** The tasks that each protocol has no form for. */
const LACKS = { messages: [], responses: ["pause"], chat: ["pause", "search"] };

function casesOf(protocol) {
  const has = (task) => !LACKS[protocol].includes(task);
  const pauses = has("pause");
  const places = Object.keys(PLACES).filter((place) => has(PLACES[place].task));
  const abortPlaces = places.filter((place) => !["headers", "ending"].includes(PLACES[place].at));
  // In Responses the stop reason comes in the last event, so no error can follow it.
  const errorPlaces = places.filter((place) => protocol !== "responses" || place !== "after the stop reason");
  return [
    ...["text", "json", "call", "search", "pause"].filter(has).map(noFault),
    ...Object.entries(ODDITIES[protocol]).map(([name, oddity]) => ({ name, oddity, task: "text" })),
    ...["reset", "early end", "stall"].flatMap((kind) => places.map((place) => at(kind, place))),
    ...(protocol === "chat" ? abortPlaces.map((place) => at("abort", place)) : []),
    ...errorPlaces.flatMap((place) => [at("overload", place), lasting("overload", place)]),
    ...["before headers", "after the opening event", "in text"].map((place) => at("server error", place)),
    ...["before headers", "after the opening event"].map((place) => at("rate limit", place)),
    ...["before headers", "in thinking", "in text"].map((place) => at("Stop", place)),
    ...(pauses
      ? [
          lasting("reset", "in text"),
          at("reset", "in text", { thenOutage: true }),
          lasting("expired key", "before a follow-up's headers"),
        ]
      : []),
  ];
}

/** What the judge needs to know of a cell. */
function termsOf({ client, upstream, task, fault }) {
  const isRefusal = fault?.thenOutage || (fault?.at === "follow-up headers" && ERRORS.includes(fault.kind));
  const isEarly = ["headers", "opening"].includes(fault?.at);
  const meets = isRefusal ? "legs are refused" : isEarly ? "nothing shown" : "legs begin";
  return {
    faulty: Boolean(fault),
    lasting: fault?.lasting || fault?.thenOutage ? meets : undefined,
    followUps: upstream.checkpoints ?? (task === "pause" ? 1 : 0),
    stop: fault?.kind === "Stop" ? { streams: client.streams, tokensASecond: TOKENS_A_SECOND } : undefined,
  };
}

function isScaled({ client, fault }) {
  return fault?.kind === "slow" || (fault?.kind === "stall" && !client.isAgent);
}

const streaming = (clients) => clients.filter(({ streams }) => streams);

function cross(clients, upstream, cases) {
  return clients.flatMap((client) =>
    cases.map((one) => {
      const cell = { ...one, client, upstream, name: `${upstream.name} | ${client.name} | ${one.name}` };
      return {
        ...cell,
        terms: termsOf(cell),
        scale: isScaled(cell) ? STALL_SCALE : 1,
        patienceMs: client.isAgent ? AGENT_PATIENCE_MS : SDK_PATIENCE_MS,
      };
    }),
  );
}

/** The frameworks use the openai package underneath, and LangChain takes up to two minutes to give up. */
const briefOf = (cases) => cases.filter(({ fault }) => !fault?.lasting && fault?.kind !== "stall");

/** A request that does not stream is passed through unless it has a fallback, so one such client is enough. */
function chatCells() {
  const [unstreamed] = CHAT_SDKS;
  const [sdks, frameworks] = [CHAT_SDKS, CHAT_FRAMEWORKS].map(streaming);
  // The cases with no level already play the default, which is `calls`.
  const held = HOLDING_CASES.filter(
    ({ hold, disobeys, fault }) => disobeys || fault?.kind === "slow" || ["none", "all"].includes(hold),
  );
  return [
    ...cross([unstreamed, ...sdks], BY_ASKING, casesOf("chat")),
    ...cross(frameworks, BY_ASKING, briefOf(casesOf("chat"))),
    ...cross([...sdks, ...frameworks], BY_ASKING, held),
    ...cross(sdks, BY_PREFIX, PREFIX_CASES),
    ...cross(frameworks, BY_PREFIX, briefOf(PREFIX_CASES)),
    ...cross(CHAT_SDKS, WITH_FALLBACK, FALLBACK_CASES),
    ...cross(CHAT_FRAMEWORKS, WITH_FALLBACK, briefOf(FALLBACK_CASES)),
  ];
}

export function sdkCells() {
  const brief = briefOf(casesOf("responses"));
  return [
    ...cross(MESSAGES_SDKS, MESSAGES, casesOf("messages")),
    ...[BACKGROUND, FOREGROUND, STATELESS].flatMap((one) => cross(RESPONSES_SDKS, one, casesOf("responses"))),
    ...[BACKGROUND, STATELESS].flatMap((one) => cross(FRAMEWORKS, one, brief)),
    ...cross(streaming(MESSAGES_SDKS), MESSAGES, HOLDING_CASES),
    ...cross(streaming([...RESPONSES_SDKS, ...FRAMEWORKS]), STATELESS, HOLDING_CASES),
    ...chatCells(),
    ...cross(OPENAI_SDK, SUPERVISOR, [noFault("text")]),
    ...cross(OPENAI_SDK, { ...SUPERVISOR, checkpoints: 2 }, [{ name: "two checkpoints", task: "text" }]),
  ];
}

/** The vendors' own SDKs, with a reset at every place, and no wait for a watchdog or through an outage. */
export function shortCells() {
  const clients = /^(@anthropic-ai\/sdk|openai, (not streaming|stream helper))/;
  const isChosen = ({ upstream, fault, hold, disobeys }) => {
    if (upstream === WITH_FALLBACK) return fault?.kind === "lack of context";
    if (disobeys) return fault.kind === "reset";
    if (hold) return fault?.kind === "overload" && ["none", "all"].includes(hold);
    if (!fault || fault.kind === "expired key") return true;
    if (fault.lasting || fault.thenOutage) return fault.at === "opening";
    if (fault.kind === "reset") return true;
    return fault.kind !== "stall" && ["opening", PLACES["in text"].at].includes(fault.at);
  };
  // A request of these upstreams that does not stream is only passed through.
  const isRun = ({ client, upstream }) => client.streams || ![STATELESS, BY_ASKING].includes(upstream);
  return sdkCells().filter((cell) => clients.test(cell.client.name) && isRun(cell) && isChosen(cell));
}

export function agentCells({ claudeCode, codex, opencodeMessages, opencodeResponses }) {
  const common = [
    noFault("call"),
    ...["in thinking", "in text", "in a number", "in a tool call"].map((place) => at("reset", place)),
    at("early end", "in text"),
    at("overload", "after the opening event"),
    at("server error", "in thinking"),
    ...["in thinking", "in hidden thinking", "in text", "in a tool call"].map((place) =>
      at("overload", place),
    ),
    holding("thinking", at("overload", "in thinking")),
    holding("calls", at("overload", "between parallel calls")),
    holding("calls", slowCall),
  ];
  const ofMessages = [
    ...common,
    noFault("pause"),
    at("reset", "in a follow-up's text"),
    at("overload", "before headers"),
    lasting("overload", "after the opening event"),
    at("stall", "in thinking"),
  ];
  return [
    ...cross([claudeCode, opencodeMessages], MESSAGES, ofMessages),
    ...cross([codex], STATELESS, [...common, at("stall", "in thinking")]),
    ...cross([opencodeResponses], STATELESS, common),
  ];
}
