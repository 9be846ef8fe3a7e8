/** Compares what an endpoint did with each of the gateway's assumptions that Databricks has not documented. */
import { asNumber, asObject } from "../../../core/json/value.ts";
import { isTerminal } from "../../../protocols/responses-format/events.ts";
import { isCheckpoint } from "../../../protocols/supervisor/checkpoint.ts";
import type { HistoryField } from "../../../protocols/supervisor/options.ts";
import { confirmed, contradicted, notSeen, type Questions } from "../verdicts.ts";
import type { Recording } from "./record.ts";

export interface Evidence {
  legs: Recording[];
  /** The field in which a follow-up was accepted, or `neither`. */
  field?: HistoryField | "neither";
  /** The reply to a history with an interrupted call. */
  mended?: Recording;
}

const NO_CHECKPOINT = notSeen("It needs a task long enough for a checkpoint, about five minutes.");

export const QUESTIONS: Questions<Evidence> = {
  "A follow-up's history goes in `input`"({ field, legs }) {
    if (field === "input") return { ...confirmed(), setting: "THROUGHLINE_FOLLOW_UP_FIELD=input" };
    if (field === "messages") {
      return contradicted("It goes in `messages`.", "THROUGHLINE_FOLLOW_UP_FIELD=messages");
    }
    if (field === "neither") {
      return contradicted("It was refused in both fields. Please report this, with --save.");
    }
    return legs.some((leg) => leg.checkpoint) ? notSeen("No follow-up was accepted.") : NO_CHECKPOINT;
  },

  "A leg ends right after its checkpoint"({ legs }) {
    const cut = legs.filter((leg) => leg.checkpoint);
    if (cut.length === 0) return NO_CHECKPOINT;
    const hasMoreEvents = ({ events }: Recording) => {
      const rest = events.slice(events.findLastIndex(({ value }) => isCheckpoint(asObject(value.item))) + 1);
      return rest.some(({ type }) => !isTerminal(type));
    };
    if (cut.some(hasMoreEvents)) return contradicted("More events follow. The gateway passes them on.");
    if (cut.some(({ end }) => end === "silence")) {
      return contradicted("It stays open, which costs 3 s at each checkpoint.");
    }
    return cut.some(({ end }) => end === "reset")
      ? contradicted("It is reset, which does no harm.")
      : confirmed();
  },

  "`step` counts on in a new leg"({ legs }) {
    const stepsOf = ({ events }: Recording) => events.flatMap(({ value }) => asNumber(value.step) ?? []);
    const firsts = legs.flatMap((leg) => stepsOf(leg).slice(0, 1));
    if (firsts.length < 2) return notSeen("It needs two legs with steps.");
    const restarts = firsts.slice(1).some((first, before) => first <= (firsts[before] as number));
    return restarts ? contradicted("It starts again. The gateway renumbers.") : confirmed();
  },

  "Asking for a trace brings no `response.completed`"({ legs }) {
    const types = legs.flatMap(({ events }) => events.map(({ type }) => type));
    if (types.includes("response.created")) return notSeen("This endpoint sends the whole lifecycle anyway.");
    if (types.includes("response.completed")) {
      return contradicted("It does. The gateway merges them into one.");
    }
    return cleanlyEnded(legs).length > 0 ? confirmed() : notSeen("No leg ended well.");
  },

  "Every leg ends with [DONE]"({ legs }) {
    const ends = cleanlyEnded(legs).map(({ end }) => end);
    if (ends.length === 0) return notSeen("No leg ended well.");
    if (ends.every((end) => end === "done")) return confirmed();
    return contradicted("Without it, a leg that is closed between two messages looks finished.");
  },

  "An approval request comes without a checkpoint"({ legs }) {
    const asking = legs.filter(asksApproval);
    if (asking.length === 0) return notSeen("It needs a task that uses an MCP tool.");
    return asking.some((leg) => leg.checkpoint)
      ? contradicted("They came together. The approval goes first.")
      : confirmed();
  },

  "A history with an interrupted call and `continue` is accepted"({ mended }) {
    if (!mended) return notSeen("It needs a task that calls a tool.");
    const refused =
      mended.status === 400 || mended.status === 422 || (mended.status === 200 && mended.failure);
    if (refused) {
      return contradicted(`The endpoint said: ${mended.failure?.message}`, "THROUGHLINE_ON_INTERRUPT=fail");
    }
    return mended.status === 200 ? confirmed() : notSeen(`The request failed: ${mended.failure?.message}`);
  },

  "Closing the connection stops the agent"({ mended }) {
    const hint = mended?.end === "left" && mended.requestId;
    return notSeen(
      `No client can see this.${hint ? ` Request ${hint} was closed at its first event: see whether its trace goes on.` : ""}`,
    );
  },
};

export function asksApproval({ items }: Recording): boolean {
  return items.some(({ value }) => value.type === "mcp_approval_request");
}

function cleanlyEnded(legs: Recording[]): Recording[] {
  return legs.filter(({ end, failure }) => !failure && (end === "done" || end === "body_ended"));
}
