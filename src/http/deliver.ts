/** Sees a run out to one client or edge, and records how that went, for a retry to go by. */
import type { ServerResponse } from "node:http";
import { finished } from "node:stream/promises";
import { EDGE } from "../envelope/headers.ts";
import type { Answer } from "../envelope/records.ts";
import { type Failure, GatewayError } from "../errors.ts";
import { RUN_GONE } from "../intake/edge-keys.ts";
import type { Ticket } from "../intake/joins.ts";
import type { Ending, HeaderMap } from "../log/format.ts";
import { type Outcome, type Position, Reader } from "../readers/reader.ts";
import type { RunHandle } from "../readers/run-handle.ts";
import { NOT_ACCEPTED } from "../run/failures.ts";
import { withoutHopByHop } from "../transport/headers.ts";
import { viewOf } from "../views/views.ts";
import { answerOf, farewellOf, type Style } from "./answers.ts";
import { Envelope } from "./envelope.ts";
import type { Exchange } from "./pass-through.ts";
import { Reply } from "./reply.ts";

export interface Delivering {
  streams: boolean;
  /** Set when a client resumes. Its status is then sent at once, since there is no refusal to wait for. */
  from?: Position;
  /** Whether this ending of a run that has sent nothing means that the request is better passed through. */
  passesOn?(ending: Ending): boolean;
  waitAt?(): string | undefined;
}

const START: Position = { writes: 0, cursor: -1 };

const EDGE_GAVE_UP: Failure = {
  code: "pool_unreachable",
  message: "The edge lost its connection to the pool, and could not get it back in time.",
};

export function nameRun(response: ServerResponse, { id, home }: RunHandle): void {
  response.setHeader("x-throughline-response-id", id);
  if (home.isFallback) response.setHeader("x-throughline-durable", "false");
}

/** Resolves to `passes` if nothing was sent, and the request is yet to be passed through. */
export async function deliver(
  exchange: Exchange,
  ticket: Ticket,
  how: Delivering,
): Promise<"passes" | undefined> {
  const { response, upstream } = exchange;
  const { handle, attachment } = ticket;
  const { home, header } = handle;
  const style = { streams: how.streams, view: viewOf(header.spec), errorBody: upstream.kind.errorBody };
  // Awaited before the gateway breaks a connection, so that the retry finds it written.
  const lose = async (by: "client" | "gateway", mayComeBack = true): Promise<undefined> => {
    const edge = mayComeBack ? attachment?.edge : undefined;
    if (attachment)
      await handle.setDelivery({ state: "lost", by, edge }, JSON.stringify(attachment)).catch(() => {});
  };
  // An edge says so when its client leaves, but may have said it before there was a run to say it of.
  const leftEarly = response.destroyed;

  nameRun(response, handle);
  const reply = replyFor(exchange, handle, style, how);
  const reader = new Reader(home, header.spec, reply, how.from ?? START);
  if (how.from) reply.open();
  const outcome: Outcome | GatewayError | undefined = await reader
    .read()
    .catch((error) => (error instanceof GatewayError ? error : Promise.reject(error)))
    .finally(() => reply.stop());

  if (!outcome || response.writableEnded) return lose("client", !leftEarly);
  if (outcome instanceof GatewayError) {
    const resumable = !reader.sawEnding && ["gateway_restarting", "store_unavailable"].includes(outcome.code);
    await lose("gateway", resumable);
    const advice =
      resumable && style.view.retrievable ? resumeAdvice(exchange, handle.id, reader.cursor) : "";
    if (resumable && reply instanceof Envelope) reply.sendAway();
    else reply.end(farewellOf({ code: outcome.code, message: outcome.message + advice }, style));
    return;
  }

  const { ending } = outcome;
  // It did nothing, and the edge's next attempt makes another.
  if (reply instanceof Envelope && ending.failure?.message === NOT_ACCEPTED.message) {
    reply.sendAway();
    return;
  }
  const answer: Answer = { ...answerOf(outcome, style), passes: !reply.committed && how.passesOn?.(ending) };
  // Whether an edge has sent its client's status can only be told by the time.
  const late =
    reply instanceof Reply ? reply.committed : Date.now() - header.spec.createdAt > home.config.commitAfter;
  if (answer.breaks && late) await lose("gateway", false);
  // A client retries a refusal at once, and its key must not lead it back here.
  else if (!ending.opened || answer.passes) await handle.delivered(ending).catch(() => {});
  // What is written may yet be lost on its way, and the edge may then be away for long.
  else if (reply instanceof Envelope && header.ephemeral) answer.wantsReceipt = true;
  else {
    const recorded = finished(response).then(
      () => handle.delivered(ending),
      () => lose("client"),
    );
    home.member.inBackground(recorded);
  }
  if (answer.passes && reply instanceof Reply) return "passes";
  reply.end(answer);
}

function replyFor({ response, edge }: Exchange, handle: RunHandle, style: Style, how: Delivering) {
  const { config } = handle.home;
  const manner = { streams: style.streams, heartbeat: style.streams ? style.view.heartbeat : " " };
  if (!edge) return new Reply(response, { ...manner, waitAt: how.waitAt }, config);
  const introduction = {
    ...manner,
    id: handle.id,
    headers: withoutHopByHop(response.getHeaders() as HeaderMap, [EDGE]),
    // An edge should notice a dead replica about as soon as the other replicas do.
    pace: Math.min(config.heartbeat, config.lease / 2),
    farewells: { unreachable: farewellOf(EDGE_GAVE_UP, style), refused: farewellOf(RUN_GONE, style) },
  };
  return new Envelope(response, introduction, config, how.from ?? START);
}

function resumeAdvice({ mount, path }: Exchange, id: string, cursor: number): string {
  const prefix = (mount + path).replace(/\/(invocations|responses)(\/[^/]*)?\/*$/i, "");
  return ` Resume with GET ${prefix}/responses/${id}?stream=true${cursor < 0 ? "" : `&starting_after=${cursor}`}`;
}
