/** Stand-ins for signatures and encrypted fields. Each is a digest, so that it can be checked with no state. */
import { createHash } from "node:crypto";
import type { Block, Message } from "./request.ts";
import type { Switches } from "./switches.ts";

export function digest(...parts: unknown[]): string {
  return createHash("sha256").update(JSON.stringify(parts)).digest("hex").slice(0, 8);
}

/** `earlier` are the blocks that come before the thinking in its own message. */
export function signatureOf(
  thinking: unknown,
  history: Message[],
  earlier: Block[],
  { bindsThinking }: Switches,
): string {
  if (!bindsThinking) return digest(thinking);
  return digest(thinking, transcriptOf([...history, { role: "assistant", content: earlier }]));
}

/**
 * Who said what, and which calls and results came between. The changes that a client may make leave the
 * transcript the same: dropping thinking, splitting or merging text or messages, and moving a cache mark.
 */
function transcriptOf(messages: Message[]): string {
  let transcript = "";
  let speaker: Message["role"] | undefined;
  for (const { role, content } of messages) {
    for (const { type, text, id, tool_use_id: answers } of content) {
      if (type === "thinking") continue;
      if (role !== speaker) transcript += `\0${role}\0`;
      speaker = role;
      transcript += type === "text" ? text : `\0${type} ${id ?? answers}\0`;
    }
  }
  return transcript;
}
