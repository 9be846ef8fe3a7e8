/** Ending or erasing a run also changes its conversation. If another replica changes it first, these functions read it again and retry. */
import {
  type Conversation,
  deleting,
  leaving,
  type QueuePosition,
  type TurnResult,
} from "../core/run/conversation.ts";
import { tagOf } from "../core/run/id.ts";
import type { Appended, Fence, KeptReport, RunStore, Write } from "./store.ts";

export interface ClosePlan {
  keepRunFor: number;
  turnResult: TurnResult;
  report?: KeptReport;
}

/** The first try uses the conversation as the driver last saw it. That is nearly always current, and saves a read. */
export async function closeRun(
  runs: RunStore,
  id: string,
  known: QueuePosition & { fence: Fence; conversation?: Conversation },
  write: Write,
  { keepRunFor, turnResult, report }: ClosePlan,
): Promise<Appended> {
  let revision = leaving(known.conversation, id, known, turnResult);
  for (;;) {
    revision ??= leaving(await runs.conversation(tagOf(id)), id, known, turnResult);
    const outcome = await runs.end(id, known.fence, write, { keepFor: keepRunFor, revision, report });
    if (outcome !== "moved") return outcome;
    revision = undefined;
  }
}

/** Erases a run that has ended, and what it added to its conversation. */
export async function eraseRun(runs: RunStore, id: string, slot: number): Promise<void> {
  const tag = tagOf(id);
  for (;;) {
    const [conversation, [stored]] = await Promise.all([runs.conversation(tag), runs.lineage(tag, slot, 1)]);
    const revision = deleting(conversation, id, slot, stored);
    if (!revision || (await runs.revise(tag, revision))) return runs.erase(id);
  }
}
