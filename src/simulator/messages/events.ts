/** One leg as a message, and as the events that stream it. */

import { randomBytes } from "node:crypto";
import type { Fields, WireEvent } from "../json.ts";
import { type Block, isServerResult, type MessagesRequest } from "./request.ts";
import { CODE_TOOL, CONTAINER, type ScriptLine } from "./script.ts";
import { signatureOf } from "./signatures.ts";
import type { Switches } from "./switches.ts";

export const newId = (prefix: string) => `${prefix}_${randomBytes(4).toString("hex")}`;

const firstRoundTokens = ({ messages }: MessagesRequest) =>
  100 + 10 * messages.flatMap(({ content }) => content).length;

export function messageOf(lines: ScriptLine[], request: MessagesRequest, switches: Switches) {
  const blocks = lines.map(({ block }) => block);
  const content = blocks.map((block, at) =>
    block.type === "thinking"
      ? { ...block, signature: signatureOf(block.thinking, request.messages, blocks.slice(0, at), switches) }
      : block,
  );
  const results = content.filter(isServerResult);
  const searches = results.filter(({ type }) => type === "web_search_tool_result").length;
  const container = { id: request.container ?? CONTAINER, expires_at: "2099-01-01T00:00:00Z" };
  return {
    id: newId("msg"),
    type: "message",
    role: "assistant",
    model: request.model,
    content,
    stop_reason: lines.at(-1)?.stop ?? "end_turn",
    stop_sequence: null,
    ...(content.some(({ name }) => name === CODE_TOOL) && { container }),
    usage: {
      // Each result starts another round, which reads the history again.
      input_tokens: firstRoundTokens(request) * (1 + results.length),
      output_tokens: Math.min(request.maxTokens, 1 + 7 * content.length),
      ...(searches > 0 && { server_tool_use: { web_search_requests: searches } }),
    },
  };
}

export function eventsOf(message: ReturnType<typeof messageOf>, request: MessagesRequest): WireEvent[] {
  const { content, stop_reason, stop_sequence, container, usage, ...head } = message;
  const opening = { input_tokens: firstRoundTokens(request), output_tokens: 1 };
  const blocks = content.flatMap((block, index): WireEvent[] => {
    const [start, deltas] = piecesOf(block);
    return [
      { type: "content_block_start", index, content_block: start },
      ...(index === 0 ? [{ type: "ping" }] : []),
      ...deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
      { type: "content_block_stop", index },
    ];
  });
  return [
    { type: "message_start", message: { ...head, content: [], stop_reason: null, usage: opening } },
    ...blocks,
    { type: "message_delta", delta: { stop_reason, stop_sequence, container }, usage },
    { type: "message_stop" },
  ];
}

/** Splits a block into the empty block of its start event, and its deltas. */
function piecesOf(block: Block): [Block, Fields[]] {
  if (block.type === "thinking") {
    return [
      { ...block, thinking: "", signature: "" },
      [
        { type: "thinking_delta", thinking: block.thinking },
        { type: "signature_delta", signature: block.signature },
      ],
    ];
  }
  if (block.type === "text") {
    const citations: unknown[] = Array.isArray(block.citations) ? block.citations : [];
    return [
      { ...block, text: "", ...(citations.length > 0 && { citations: [] }) },
      [
        ...citations.map((citation) => ({ type: "citations_delta", citation })),
        ...split(String(block.text), 14).map((text) => ({ type: "text_delta", text })),
      ],
    ];
  }
  if (!block.type.endsWith("tool_use")) return [block, []];
  const pieces = split(JSON.stringify(block.input), 16);
  return [
    { ...block, input: {} },
    pieces.map((partial_json) => ({ type: "input_json_delta", partial_json })),
  ];
}

function split(text: string, size: number): string[] {
  return Array.from({ length: Math.ceil(text.length / size) }, (_, at) =>
    text.slice(at * size, (at + 1) * size),
  );
}
