/** Sends a message, whole or as a stream, with the faults that only this simulator has. */
import { setTimeout as sleep } from "node:timers/promises";
import type { Fields, WireEvent } from "../json.ts";
import { Refusal } from "../model-api.ts";
import type { Reply } from "../reply.ts";
import { type Block, isServerResult } from "./request.ts";
import type { Switches } from "./switches.ts";

export interface MessageFault {
  /** Sends an error of this `type` after so many events. */
  errorAfter?: number;
  type?: string;
  /** Waits for `until` after so many events. */
  holdAfter?: number;
  until?: Promise<unknown>;
  /** Sets that switch for this one request. */
  afterQuote?: Switches["afterQuote"];
}

export function errorBody({ code, message }: Refusal, { headers }: Reply): WireEvent {
  return { type: "error", error: { type: code ?? "api_error", message }, request_id: headers["request-id"] };
}

const overloaded = ({ type = "overloaded_error" }: MessageFault) =>
  new Refusal(529, "Overloaded", null, type);

/** With no events to count, a hold or an error comes before the whole message. */
export async function sendWhole(reply: Reply, message: Fields, fault: MessageFault): Promise<void> {
  if (fault.errorAfter !== undefined) throw overloaded(fault);
  if (fault.holdAfter !== undefined) await hold(reply, fault);
  await reply.json(message);
}

export async function sendStream(reply: Reply, events: WireEvent[], fault: MessageFault, switches: Switches) {
  await reply.openStream({ "cache-control": "no-cache" });
  for (let at = 0; at <= events.length && !reply.closed; at++) {
    if (fault.holdAfter === at) await hold(reply, fault);
    const event = fault.errorAfter === at ? errorBody(overloaded(fault), reply) : events[at];
    if (!event) break;
    const wait = waitBefore(event, switches);
    if (wait > 0) await sleep(wait);
    // The API pads its JSON with spaces. This padding is not random, so byte offsets repeat between replies.
    await reply.frame(`${JSON.stringify(event).slice(0, -1)}${" ".repeat(at % 3)}}`, event.type);
    if (event.type === "error") break;
  }
  reply.end();
}

async function hold({ received }: Reply, { until }: MessageFault): Promise<void> {
  received.held = true;
  await until;
}

function waitBefore(event: WireEvent, { deltaMs, toolMs }: Switches): number {
  if (event.type === "content_block_start") return isServerResult(event.content_block as Block) ? toolMs : 0;
  return event.type === "content_block_delta" && "text" in (event.delta as Fields) ? deltaMs : 0;
}
