/** Stand-ins for signatures and encrypted fields. Each is a digest, so that it can be checked with no state. */
import { createHash } from "node:crypto";
import { type Message, textOf } from "./request.ts";
import type { Switches } from "./switches.ts";

export function seal(...parts: unknown[]): string {
  return createHash("sha256").update(JSON.stringify(parts)).digest("hex").slice(0, 8);
}

/** Bound to the user's words alone, which stay the same however a client regroups the assistant's blocks. */
export function signatureOf(thinking: unknown, before: Message[], { bindsThinking }: Switches): string {
  const bound = bindsThinking ? before.filter(({ role }) => role === "user") : [];
  return seal(thinking, ...bound.map(({ content }) => textOf(content)));
}
