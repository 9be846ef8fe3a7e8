/** Answers whose stored size means something: they deflate as prose does, and come as real streams do. */
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";

/** The manual's own sentences. */
const PROSE = ["supervisor", "runs", "replicas", "steering", "security"]
  .flatMap((page) => readFileSync(new URL(`../../docs/${page}.md`, import.meta.url), "utf8").split("\n"))
  .filter((line) => /^[A-Z]/.test(line))
  .join(" ");

/** No stretch comes twice within deflate's reach. */
export function prose(length, from = 0) {
  const text = PROSE.repeat(Math.ceil((from + length) / PROSE.length));
  return text.slice(from, from + length);
}

/** Base64 of random bytes, which is as hard to deflate as a tool's output gets. */
export const noise = (length) => randomBytes(length).toString("base64").slice(0, length);

/** Of uneven lengths, as tokens are. */
function piecesOf(text, count) {
  const cuts = Array.from({ length: count + 1 }, (_, n) =>
    Math.round(((n + (n % count && Math.sin(n * n) / 2.5)) * text.length) / count),
  );
  return cuts.slice(1).map((end, n) => text.slice(cuts[n], end));
}

const ID = "msg_68b1f0c2a3e48a514f0e9d570b1c2d3e4f5068b1f0c2a3e4";
const partOf = (text) => ({ type: "output_text", text, annotations: [] });
const messageOf = (text) => ({ type: "message", id: ID, role: "assistant", content: [partOf(text)] });

/** The events of one message, by the shape of the stream. */
export const SHAPES = {
  sparse: (text, count) => [
    ...piecesOf(text, count).map((delta) => ({
      type: "response.output_text.delta",
      item_id: ID,
      delta,
      id: "resp_1",
      step: 1,
    })),
    { type: "response.output_item.done", item: messageOf(text), id: "resp_1", step: 1 },
  ],

  /** As OpenAI sends it, with each delta padded to 16 characters by random ones. */
  numbered(text, count) {
    const about = { item_id: ID, output_index: 0, content_index: 0 };
    const response = (status, output) => ({ id: "resp_1", object: "response", status, output });
    const padding = (delta) => noise(16 - (delta.length % 16));
    return [
      { type: "response.created", response: response("in_progress", []) },
      { type: "response.output_item.added", output_index: 0, item: { ...messageOf(""), content: [] } },
      { type: "response.content_part.added", ...about, part: partOf("") },
      ...piecesOf(text, count).map((delta) => ({
        type: "response.output_text.delta",
        ...about,
        delta,
        logprobs: [],
        obfuscation: padding(delta),
      })),
      { type: "response.output_text.done", ...about, text },
      { type: "response.content_part.done", ...about, part: partOf(text) },
      { type: "response.output_item.done", output_index: 0, item: messageOf(text) },
      { type: "response.completed", response: response("completed", [messageOf(text)]) },
    ].map(({ type, ...event }, sequence_number) => ({ type, sequence_number, ...event }));
  },

  chat(text, count) {
    const chunk = (delta, finish_reason = null) => ({
      id: "chatcmpl-1",
      object: "chat.completion.chunk",
      created: 1,
      model: "agent",
      choices: [{ index: 0, delta, finish_reason }],
    });
    return [...piecesOf(text, count).map((content) => chunk({ content })), chunk({}, "stop")];
  },
};

/** What Redis itself says that the runs and their conversations take. */
export async function bytesInRedis({ client }) {
  const keys = [...(await client.keys("*}:run:*")), ...(await client.keys("*:conversation"))];
  const sizes = await Promise.all(keys.map((key) => client.memory("USAGE", key, "SAMPLES", 0)));
  return sizes.reduce((sum, size) => sum + size, 0);
}
