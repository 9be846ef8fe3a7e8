/** The changes to a run that its conversation must share. Each is decided on what was read, and tried until that holds. */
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
  legacy: TurnResult;
  report?: KeptReport;
}

/** The conversation as it was last seen is nearly always how it still is, which spares reading it first. */
export async function closeRun(
  runs: RunStore,
  id: string,
  known: QueuePosition & { fence: Fence; conversation?: Conversation },
  write: Write,
  { keepRunFor, legacy, report }: ClosePlan,
): Promise<Appended> {
  const read = async () => leaving(await runs.conversation(tagOf(id)), id, known, legacy);
  for (
    let revision = leaving(known.conversation, id, known, legacy) ?? (await read());
    ;
    revision = await read()
  ) {
    const outcome = await runs.end(id, known.fence, write, { keepFor: keepRunFor, revision, report });
    if (outcome !== "moved") return outcome;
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
