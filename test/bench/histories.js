/** Requests as an agent sends them: a system prompt, tools, and a history of calls with their results. */
import { prose } from "../support/prose.js";
import { STREAMS } from "./shapes.js";

const SYSTEM = "You are a careful analyst. Look facts up with the tools, and answer in the user’s language.";
const FOREIGN = [
  "Größe prüfen, s’il vous plaît",
  "注文の履歴を確認します",
  "Проверь заказ №7",
  "ready ✅ → 🚀",
];
const TEXT = prose(20_000);

const TOOLS = ["search_orders", "read_file"].map((name) => ({
  name,
  description: `Runs ${name}.`,
  schema: { type: "object", properties: { query: { type: "string" } }, required: ["query"] },
}));

const sentence = (n, length) => `${FOREIGN[n % FOREIGN.length]}: ${TEXT.substr((n * 131) % 19_000, length)}`;

/** One use of a tool. The results are JSON inside a string, and have from 1 to 24 rows. */
function stepOf(n) {
  const rows = Array.from({ length: 1 + ((n * 7) % 24) }, (_, row) => ({
    id: n * 100 + row,
    note: sentence(n + row, 60),
  }));
  return {
    id: `call_${n}`,
    name: TOOLS[n % TOOLS.length].name,
    words: sentence(n, 20 + ((n * 37) % 200)),
    input: { query: FOREIGN[n % FOREIGN.length] },
    result: JSON.stringify({ rows }),
  };
}

const RESPONSES = {
  list: "input",
  fields: {
    instructions: SYSTEM,
    tools: TOOLS.map(({ schema, ...tool }) => ({ type: "function", ...tool, parameters: schema })),
  },
  messagesOf: ({ id, name, words, input, result }) => [
    { type: "message", role: "assistant", content: [{ type: "output_text", text: words }] },
    { type: "function_call", call_id: id, name, arguments: JSON.stringify(input) },
    { type: "function_call_output", call_id: id, output: result },
  ],
};

const MESSAGES = {
  list: "messages",
  fields: {
    max_tokens: 4096,
    system: SYSTEM,
    tools: TOOLS.map(({ schema, ...tool }) => ({ ...tool, input_schema: schema })),
  },
  messagesOf: ({ id, name, words, input, result }) => [
    {
      role: "assistant",
      content: [
        { type: "text", text: words },
        { type: "tool_use", id, name, input },
      ],
    },
    { role: "user", content: [{ type: "tool_result", tool_use_id: id, content: result }] },
  ],
};

const CHAT = {
  list: "messages",
  opening: [{ role: "system", content: SYSTEM }],
  fields: {
    tools: TOOLS.map(({ schema, ...tool }) => ({
      type: "function",
      function: { ...tool, parameters: schema },
    })),
  },
  messagesOf: ({ id, name, words, input, result }) => [
    {
      role: "assistant",
      content: words,
      tool_calls: [{ id, type: "function", function: { name, arguments: JSON.stringify(input) } }],
    },
    { role: "tool", tool_call_id: id, content: result },
  ],
};

/** By the name that `PROTOCOLS` gives each. `shape` is the stream that answers it. */
export const PROTOCOLS = {
  supervisor: { ...RESPONSES, shape: "sparse" },
  messages: { ...MESSAGES, shape: "messages" },
  stateless: { ...RESPONSES, shape: "stateless" },
  background: { ...RESPONSES, shape: "background" },
  chat: { ...CHAT, shape: "chat" },
};

const bytesOf = (value) => Buffer.byteLength(JSON.stringify(value));
let questions = 0;

/**
 * Returns a function that makes a body of about `bytes`. Each body ends with a question of its own, so
 * that the gateway takes none for a retry.
 */
export function bodiesOf(protocol, bytes) {
  const { shape, list, opening = [], fields, messagesOf } = PROTOCOLS[protocol];
  const history = [...opening, { role: "user", content: sentence(1, 20) }];
  for (let n = 0, size = bytesOf([fields, history]); size < bytes || n === 0; n++) {
    const messages = messagesOf(stepOf(n));
    history.push(...messages);
    size += bytesOf(messages);
  }
  const allButEnd = Buffer.from(JSON.stringify({ ...fields, [list]: history }).slice(1, -2));
  return (stream, plan) => {
    const custom_inputs = { mode: "answer", shape, atLeast: allButEnd.length, ...plan };
    const start = JSON.stringify({ custom_inputs, stream, model: "agent", ...STREAMS[shape].fields });
    const question = JSON.stringify({ role: "user", content: `Question ${questions++}` });
    return Buffer.concat([Buffer.from(`${start.slice(0, -1)},`), allButEnd, Buffer.from(`,${question}]}`)]);
  };
}
