/** The checker is shown records of unchanged clients, each with one thing wrong, or one piece of evidence gone. */
import { expect, test } from "vitest";
import { check } from "./checker.js";
import { taskOf } from "./task.js";

const OF_TURN = { at: 1, turn: "t", from: "replica0" };
const TAKEOVER = { run: "run", msg: "takeover" };

/** A stream behind an edge. */
function record(kind, events, lists, more = {}) {
  const world = {
    legs: [],
    logs: [],
    leaks: [],
    wakings: [],
    exits: [],
    troubles: [],
    promptly: 100,
    ...lists,
  };
  const given = [{ ...OF_TURN, run: "run", durable: true }];
  const turn = { once: true, edge: true, streams: true, plan: "asks", name: "t", prompt: "p", sentAt: 0 };
  const answer = { status: 200, whole: true, text: "", dones: 1, endedAt: 9 };
  return {
    events,
    answer,
    turn: { ...turn, kind, ids: new Set(["run"]), ...more },
    world: { ...world, given },
  };
}

function verdictOn({ events, answer, turn, world }) {
  const connections = [
    { ...answer, events: events.map((event) => ({ at: 5, data: JSON.stringify(event) })) },
  ];
  const { broken, endings } = check([{ turns: [{ ...turn, connections }] }], world);
  return broken[0]?.what ?? endings[0].ending;
}

const failAfter =
  (count, code, message = "") =>
  ({ events }) =>
    events.splice(count, Infinity, { type: "error", error: { code, message } });

const brokenAfter =
  (count) =>
  ({ events, answer }) => {
    events.splice(count);
    answer.whole = false;
  };

const judged = (make) => (_, spoilers, verdict) => {
  const spoilt = make();
  for (const spoil of spoilers) spoil(spoilt);
  expect(verdictOn(spoilt)).toMatch(verdict);
};

const takenOver = ({ world }) => world.logs.push(TAKEOVER);
const holdsNone = ({ turn }) => Object.assign(turn, { hold: "none" });
const runGone = failAfter(0, "run_log_lost");
const notDurable = ({ world }) => Object.assign(world.given[0], { durable: false });
const neverRan =
  (seen) =>
  ({ world, turn }) => {
    turn.ids.clear();
    Object.assign(world, { messageLegs: [], given: [{ ...OF_TURN, ...seen }] });
  };
const killed = ({ world }) => world.exits.push({ at: 2, over: 3, name: "replica0" });

function claude() {
  const text = (text) => [{ type: "text", text: "" }, { text }];
  const call = (id, input) => [{ type: "server_tool_use", id }, { partial_json: JSON.stringify(input) }];
  const result = (tool, tool_use_id) => [{ type: `${tool}_tool_result`, tool_use_id }];
  const blocks = [
    [{ type: "thinking", thinking: "" }, { thinking: "Search." }],
    text("I will look it up. "),
    call("a", { query: "Zürich" }),
    result("web_search", "a"),
    call("b", { query: "lake" }),
    result("web_search", "b"),
    text("Zürich lies on a lake. "),
    call("c", { command: "area" }),
    result("bash_code_execution", "c"),
    text("It covers 88 km², all told."),
  ].flatMap(([content_block, ...deltas], index) => [
    { type: "content_block_start", index, content_block },
    ...deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
    { type: "content_block_stop", index },
  ]);
  const ending = [{ type: "message_delta", delta: { stop_reason: "end_turn" } }, { type: "message_stop" }];
  const messageLegs = [{ ...OF_TURN, blocks: [] }];
  return record("anthropic", [{ type: "message_start" }, ...blocks, ...ending], { messageLegs });
}

const [IN_TEXT, IN_CALL, AT_PAUSE] = [6, 9, 15];

const direct = ({ turn }) => Object.assign(turn, { edge: false, sentTo: "replica0" });
const pauses =
  (count) =>
  ({ events }) =>
    events.splice(
      count,
      Infinity,
      { type: "message_delta", delta: { stop_reason: "pause_turn" } },
      events.at(-1),
    );
const legWas =
  (fields) =>
  ({ world }) =>
    Object.assign(world.messageLegs[0], fields);
const stops = ({ turn, answer }) => {
  turn.plan = "leaves";
  answer.leftAt = 5;
};
const noStore = ({ world }) => world.troubles.push({ at: 2, over: 50, name: "replica0", what: "no store" });

test.each([
  ["nothing", [], /^served/],
  ["a second opening", [({ events }) => events.splice(4, 0, { type: "message_start", n: 2 })], /one message/],
  ["a gap in the indexes", [({ events }) => Object.assign(events[4], { index: 2 })], /has the index/],
  [
    "words said twice",
    [({ events }) => events.splice(6, 0, { ...events[5], delta: { text: "up. " } })],
    /did not say/,
  ],
  ["a frame that comes twice", [({ events }) => events.splice(5, 0, events[5])], /frame came twice/],
  ["a missing last block", [({ events }) => events.splice(-5, 3)], /^2:/],
  [
    "a late leg without the finished blocks",
    [({ world }) => Object.assign(world.messageLegs[0], { at: 8 })],
    /^3:/,
  ],
  ["a takeover in a call that is not held", [holdsNone, brokenAfter(IN_CALL), takenOver], /cannot be mended/],
  ["a failure in a call that is held", [brokenAfter(IN_CALL), takenOver], /^1: it failed/],
  ["the same break with no cause", [brokenAfter(IN_CALL)], /no exception/],
  [
    "the same as an error of the gateway's",
    [failAfter(IN_CALL, "upstream_interrupted"), takenOver],
    /no exception/,
  ],
  ["a break in a text", [brokenAfter(IN_TEXT), takenOver], /no exception/],
  ["a direct client's break with no cause", [brokenAfter(IN_TEXT), direct], /no exception/],
  [
    "a pause whose follow-up was refused",
    [pauses(AT_PAUSE), legWas({ fault: { status: 401 } })],
    /^served up to/,
  ],
  ["a pause with no cause", [pauses(AT_PAUSE)], /could have been had/],
  ["a pause that the model did not make", [pauses(AT_PAUSE - 3), legWas({ fault: { status: 401 } })], /^2:/],
  ["a refused next turn", [({ turn }) => Object.assign(turn, { nextTurnRefused: "No" })], /next turn/],
  ["a Stop that arrived", [brokenAfter(IN_TEXT), stops, legWas({ closedAt: 6 })], /^left/],
  ["a Stop that did not", [brokenAfter(IN_TEXT), stops], /went on/],
  ["one that an edge could not pass on", [brokenAfter(IN_TEXT), stops, noStore], /^left/],
  ["one that needed no store", [brokenAfter(IN_TEXT), stops, noStore, direct], /went on/],
  [
    "a second run",
    [({ world }) => world.given.push({ ...OF_TURN, run: "other", durable: true })],
    /two runs/,
  ],
  ["a client cut off by a death", [brokenAfter(IN_TEXT), killed], /no exception/],
  ["a run that is not durable, lost in a death", [runGone, killed, notDurable], /^not durable/],
  ["such a run lost for no reason", [runGone, notDurable], /no exception/],
  ["a durable run lost in a death", [runGone, killed], /no exception/],
  [
    "a request that was turned away and then cut off",
    [runGone, killed, neverRan({ turnedAway: true })],
    /before it began/,
  ],
  ["one that was only cut off", [runGone, killed, neverRan({})], /no exception/],
  ["half a frame", [({ answer }) => Object.assign(answer, { garbled: "data: {" })], /part of a frame/],
])("Messages: the checker, shown %s, says so", judged(claude));

function openai() {
  const item = { id: "msg" };
  const response = { id: "resp", output: [item] };
  const events = [
    { type: "response.created" },
    { type: "response.output_item.added", item },
    { type: "response.reasoning_summary_text.delta", delta: "Look it up." },
    { type: "response.output_text.delta", delta: "The lake is 88 km² in all." },
    { type: "response.output_item.done", item },
    { type: "response.completed", response },
  ];
  return record("openai", events, {
    requests: [{ ...OF_TURN, what: "create" }],
    responses: [
      {
        id: "resp",
        turn: "t",
        status: "completed",
        events: [{ response: { ...response, background: true } }],
      },
    ],
  });
}

const sent =
  (what) =>
  ({ world }) =>
    world.requests.push({ ...OF_TURN, what });
const stillRuns = ({ world }) => Object.assign(world.responses[0], { status: "in_progress" });
const lostCreate = brokenAfter(0);

test.each([
  ["nothing", [], /^served/],
  ["a second create", [sent("create")], /sent twice/],
  ["doubled text", [({ events }) => events.splice(4, 0, { ...events[3], delta: "all." })], /did not say/],
  ["a stream without its ending", [({ events }) => events.pop()], /^2:/],
  ["work that goes on after a failure", [failAfter(2, "upstream_error"), stillRuns], /not cancelled/],
  ["a create lost in a death", [lostCreate, killed, stillRuns], /^a lost create/],
  ["the same break with no cause", [lostCreate], /no exception/],
  ["the same break of a response that was named", [lostCreate, killed, sent("stream")], /no exception/],
])("openai: the checker, shown %s, says so", judged(openai));

function approval() {
  const prompt = "p-approved";
  const { steps, answer } = taskOf(prompt);
  const texts = [...steps.flatMap(({ say, result }) => [say, result]), answer].slice(1);
  const events = texts.map((content) => ({ type: "response.output_item.done", item: { content } }));
  const legs = [{ ...OF_TURN, prompt, history: [{ role: "user", content: prompt }] }];
  return record("databricks", events, { legs, approvedCalls: [{ prompt }] }, { plan: "approves", prompt });
}

test.each([
  ["nothing", [], /^served/],
  ["a call that ran twice", [({ world }) => world.approvedCalls.push(world.approvedCalls[0])], /ran twice/],
  [
    "a takeover before its result",
    [failAfter(0, "outcome_unknown"), takenOver],
    /^an approved call in doubt/,
  ],
  ["the same error after its result", [failAfter(1, "outcome_unknown"), takenOver], /no exception/],
  ["the same error with no cause", [failAfter(0, "outcome_unknown")], /no exception/],
])("An approved call: the checker, shown %s, says so", judged(approval));
