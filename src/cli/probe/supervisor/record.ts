/** Sends one request straight to the endpoint, and writes down all that comes back. */
import type { Failure } from "../../../core/errors.ts";
import type { HeaderMap } from "../../../core/log/format.ts";
import { DONE } from "../../../core/sse/frames.ts";
import {
  ITEM_DONE,
  type Item,
  isTerminal,
  itemOf,
  readEvent,
  type UpstreamEvent,
} from "../../../protocols/responses-format/events.ts";
import { AFTER_CHECKPOINT, isCheckpoint } from "../../../protocols/supervisor/checkpoint.ts";
import {
  bareMessageIn,
  errorInReply,
  errorInStream,
  troubleIn,
} from "../../../protocols/supervisor/error-forms.ts";
import { isKeepAlive, weighStrayLine } from "../../../protocols/supervisor/suspected-errors.ts";
import { type Connections, unreachable } from "../../../upstream/connections.ts";
import { requestIdIn } from "../../../upstream/headers.ts";
import { LegExchange, type LegOutcome } from "../../../upstream/leg.ts";

export interface Recording {
  /** Unset if the upstream never answered. */
  status?: number;
  requestId?: string;
  /** `at` is the milliseconds since the request was sent. */
  events: (UpstreamEvent & { at: number })[];
  items: Item[];
  checkpoint?: Item;
  /** `left`: the probe closed the connection on purpose. `cut`: the body ended in mid-item or mid-call, or could not be read. */
  end: "done" | "body_ended" | "cut" | "reset" | "silence" | "left" | "refused";
  took: number;
  failure?: Failure;
}

type Unfinished = Omit<Recording, "end" | "took">;

export interface Target {
  upstream: Connections;
  path: string;
  headers(): Promise<HeaderMap>;
  maxEventBytes: number;
}

/** If `onEvent` returns false, the connection is closed. */
export async function record(
  target: Target,
  body: string,
  onEvent: (event: UpstreamEvent) => boolean,
): Promise<Recording> {
  const headers = await target.headers();
  const startedAt = Date.now();
  const seen: Unfinished = { events: [], items: [] };
  return new Promise((resolve) => {
    let silenceTimer: NodeJS.Timeout | undefined;
    const finish = (end: Recording["end"]) => {
      clearTimeout(silenceTimer);
      exchange.abort();
      const last = seen.events.findLast((event) => !isKeepAlive(event));
      if (last && last.type === undefined && !seen.checkpoint)
        seen.failure ??= troubleIn(last) ?? bareMessageIn(last);
      resolve({ ...seen, end, took: Date.now() - startedAt });
    };
    const exchange = new LegExchange(target.maxEventBytes, {
      onStream: (headers) => Object.assign(seen, { status: 200, requestId: requestIdIn(headers) }),
      onFrame(data, name) {
        if (data.trim() === DONE) return finish("done");
        const event = readEvent(data, name);
        if (event.unparsed && !isKeepAlive(event)) return finish("cut");
        const item = event.type === ITEM_DONE ? itemOf(event) : undefined;
        seen.events.push({ ...event, at: Date.now() - startedAt });
        seen.failure ??= errorInStream(event);
        if (item && isCheckpoint(item.value)) {
          seen.checkpoint = item;
          silenceTimer ??= setTimeout(() => finish("silence"), AFTER_CHECKPOINT);
        } else if (item) seen.items.push(item);
        if (!onEvent(event)) finish("left");
      },
      onStrayLine(line) {
        if (weighStrayLine(line)) finish("cut");
      },
      onRead() {},
      onOutcome(outcome) {
        if (outcome.kind === "stopped")
          return finish(outcome.how === "body_ended" && !endsBetweenItems(seen) ? "cut" : outcome.how);
        if (outcome.kind === "reply") seen.status = outcome.reply.status;
        seen.failure = failureOf(outcome);
        finish("refused");
      },
    });
    target.upstream.dispatch({ method: "POST", path: target.path, headers, body }, "fresh", exchange);
  });
}

function endsBetweenItems({ events, items, checkpoint }: Unfinished): boolean {
  const last = events.at(-1)?.type;
  if (checkpoint || isTerminal(last)) return true;
  return last === ITEM_DONE && !/^function_call/.test(String(items.at(-1)?.value.type));
}

function failureOf(outcome: Exclude<LegOutcome, { kind: "stopped" }>): Failure {
  if (outcome.kind === "unreadable") return outcome.failure;
  if (outcome.kind === "unsent") return unreachable(outcome.error);
  const { status, body } = outcome.reply;
  if (status >= 300) return errorInReply(status, body.toString());
  return { code: "upstream_invalid_response", message: "The endpoint did not answer with a stream." };
}
