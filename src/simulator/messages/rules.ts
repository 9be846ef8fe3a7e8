/** What the API demands of any history, whatever task it belongs to. */
import { isFields, objectsIn } from "../json.ts";
import { type Block, InvalidRequest, isServerResult, type Message, type MessagesRequest } from "./request.ts";
import { CODE_TOOL, codeCallId } from "./script.ts";
import { digest, signatureOf } from "./signatures.ts";
import type { Switches } from "./switches.ts";

export function checkHistory({ messages, container }: MessagesRequest, switches: Switches): void {
  for (const [at, { content }] of messages.entries()) {
    for (const [index, block] of content.entries()) {
      const sign = (words: unknown) =>
        signatureOf(words, messages.slice(0, at), content.slice(0, index), switches);
      const fault = problemIn(block, sign);
      if (fault) throw new InvalidRequest(`messages.${at}.content.${index}: ${fault}`);
    }
  }
  checkCalls(messages);
  const paused = messages.slice(messages.findLastIndex(({ role }) => role === "user") + 1);
  checkPause(
    paused.flatMap(({ content }) => content),
    container,
  );
}

function problemIn(block: Block, sign: (thinking: unknown) => string): string | undefined {
  if (block.type === "thinking" && block.signature !== sign(block.thinking)) {
    return "Invalid `signature` in `thinking` block";
  }
  if (block.type === "server_tool_use" && !isFields(block.input)) return "`input` must be an object";
  if (block.type === "web_search_tool_result") {
    const changed = objectsIn(block.content).some(
      (page) => page.encrypted_content !== digest(block.tool_use_id, page.url),
    );
    if (changed) return "Invalid `encrypted_content` in `web_search_result` block";
  }
  if (block.type !== "text") return undefined;
  if (typeof block.text !== "string" || !/\S/.test(block.text)) {
    return "text content blocks must be non-empty";
  }
  const changed = objectsIn(block.citations).some(
    ({ type, encrypted_index, cited_text }) =>
      type === "web_search_result_location" && encrypted_index !== digest(cited_text),
  );
  return changed ? "Invalid `encrypted_index` in citation" : undefined;
}

function checkCalls(messages: Message[]): void {
  const seen = new Set<unknown>();
  const open = new Map<unknown, string>();
  for (const [at, { role, content }] of messages.entries()) {
    const refusal = (why: string) => new InvalidRequest(`messages.${at}: ${why}`);
    for (const block of content) {
      if (block.type.endsWith("tool_use")) {
        if (seen.has(block.id)) throw refusal(`\`${block.type}\` ids must be unique`);
        seen.add(block.id);
        open.set(block.id, block.type);
      } else if (block.type.endsWith("tool_result") && !open.delete(block.tool_use_id)) {
        throw refusal(`\`${block.type}\` has no call with the id ${block.tool_use_id} before it`);
      }
    }
    if (role !== "user") continue;
    // A server's call may wait while the client answers calls of its own.
    const onlyResults = content.every(({ type }) => type === "tool_result");
    for (const [id, type] of open) {
      if (type === "tool_use" || !onlyResults) throw refusal(`\`${type}\` ${id} was found without a result`);
    }
  }
}

/** `blocks` are all that follows the last user message. */
function checkPause(blocks: Block[], container: string | undefined): void {
  const last = blocks.at(-1);
  if (last && last.type !== "server_tool_use" && !isServerResult(last)) {
    throw new InvalidRequest(
      "This model does not support assistant message prefill. The conversation must end with a user message.",
    );
  }
  if (blocks.some(({ name, id }) => name === CODE_TOOL && (!container || id !== codeCallId(container)))) {
    throw new InvalidRequest("container: the id of the container that ran this turn's code is required");
  }
}
