/** What OpenAI demands of the input of a request with `store: false`, for which it can look nothing up. */
import { createHash } from "node:crypto";
import type { Fields } from "../json.ts";
import { Refusal } from "../model-api.ts";

/** Stands in for encrypted reasoning, which only opens under the id of the item that it came with. */
export const encryptedContentOf = (id: unknown) =>
  createHash("sha256").update(String(id)).digest("base64url").slice(0, 16);

export const isFromUser = ({ role }: Fields) => role === "user";

const isFromModel = ({ role, type }: Fields) => role === "assistant" || String(type).endsWith("_call");

export function checkStatelessInput(input: Fields[]): void {
  const ids = new Set<unknown>();
  const unanswered = new Set<unknown>();
  const checkAnswered = () => {
    for (const id of unanswered) throw invalid(`The function call ${id} has no output.`);
  };
  for (const [at, item] of input.entries()) {
    const { type, id, call_id } = item;
    if (id && ids.has(id)) throw invalid(`The item '${id}' is in the input twice.`);
    ids.add(id);
    if (lacksContent(item)) throw invalid(`There is no item '${id}', since \`store\` is false.`);
    if (type === "reasoning") checkReasoning(item, input.slice(at + 1));
    if (type === "function_call") unanswered.add(call_id);
    if (type === "function_call_output" && !unanswered.delete(call_id)) {
      throw invalid(`There is no function call ${call_id} before its output.`);
    }
    if (isFromUser(item)) checkAnswered();
  }
  checkAnswered();
}

function lacksContent({ type, role, id, content, encrypted_content }: Fields): boolean {
  if (type === "reasoning") return !encrypted_content;
  const isMessage = type === "message" || role !== undefined;
  return isMessage ? content === undefined : type === "item_reference" || (!type && id !== undefined);
}

function checkReasoning({ id, encrypted_content }: Fields, after: Fields[]): void {
  // Codex sends reasoning back without its id.
  if (id && encrypted_content !== encryptedContentOf(id)) {
    throw invalid(`The encrypted content of '${id}' could not be verified.`, "invalid_encrypted_content");
  }
  const next = after.find(({ type }) => type !== "reasoning");
  if (!next || !isFromModel(next))
    throw invalid(`The reasoning '${id}' came without the item that followed it.`);
}

const invalid = (message: string, code?: string) => new Refusal(400, message, "input", code);
