/** Sees a run out to one client or edge, and records how that went, for a retry to go by. */
import { randomUUID } from "node:crypto";
import type { ServerResponse } from "node:http";
import { finished } from "node:stream/promises";
import { promptly } from "../cluster/slow-store.ts";
import { EDGE } from "../envelope/headers.ts";
import type { Answer } from "../envelope/records.ts";
import { type Failure, GatewayError } from "../errors.ts";
import { RUN_GONE } from "../intake/edge-keys.ts";
import type { Ticket } from "../intake/joins.ts";
import type { Ending, HeaderMap } from "../log/format.ts";
import { AHEAD_OF_LOG, type Outcome, type Position, Reader } from "../readers/reader.ts";
import type { RunHandle } from "../readers/run-handle.ts";
import { NOT_ACCEPTED } from "../run/failures.ts";
import type { Delivery } from "../run/join.ts";
import { withoutHopByHop } from "../transport/headers.ts";
import { viewOf } from "../views/views.ts";
import { answerOf, breakOf, farewellOf, type Style } from "./answers.ts";
import { Envelope } from "./envelope.ts";
import type { Exchange } from "./pass-through.ts";
import { type Manner, Reply } from "./reply.ts";
import { SoleReader } from "./sole-reader.ts";

export interface Delivering {
  streams: boolean;
  /** Set when a client resumes. Its status is then sent at once, since there is no refusal to wait for. */
  from?: Position;
  /** Whether this ending of a run that has sent nothing means that the request is better passed through. */
  passesOn?(ending: Ending): boolean;
  waitAt?(): string | undefined;
  isHop?: boolean;
  /** The upstream has accepted the request. */
  onOpen?(): void;
}

type Loss = Omit<Delivery & { state: "lost" }, "state">;

const SEE_OTHER = 303;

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
  const { errorBody, isModelApi } = upstream.kind;
  const style = { streams: how.streams, view: viewOf(header.spec), errorBody, isModelApi };
  // These are awaited before the gateway breaks a connection, so that the retry finds them written.
  const record = (write: Promise<unknown>) => (isModelApi ? promptly(write) : write).catch(() => {});
  const lose = async (loss: Loss): Promise<undefined> => {
    if (!attachment) return;
    const delivery: Delivery = { state: "lost", ...loss };
    await record(handle.setDelivery(delivery, handle.textOf(attachment)));
    handle.tellDriver(delivery);
  };
  const edge = attachment?.edge;
  // An edge says so when its client leaves, but may have said it before there was a run to say it of.
  const leftEarly = response.destroyed;
  const clientLoss = (): Loss => {
    if (exchange.edge) return { by: "client", edge: leftEarly ? undefined : edge };
    if (response.statusCode === SEE_OTHER) return { by: "client", hop: randomUUID() };
    // A model's stream stops at once. And a retry is better off alone than with a run that may have stalled.
    const isFinal = how.streams ? reply.committed || isModelApi : home.drivers.get(handle.id)?.isUnprotected;
    return { by: "client", closed: isFinal ? "for_good" : "for_now" };
  };

  nameRun(response, handle);
  const mayBeJoined = attachment && home.member.store.shared && !header.join.keyed;
  const sole = mayBeJoined ? new SoleReader(handle) : undefined;
  // A successor withdraws a run that has not begun, unless someone has joined it.
  const isInDoubt = () => attachment?.original === true && !reader.hasBegun;
  const reply = replyFor(exchange, handle, style, how, {
    isInDoubt,
    confirm: sole && (() => sole.confirm()),
  });
  const reader: Reader = new Reader(home, header.spec, reply, how.from ?? START);
  if (how.from) reply.open();
  const outcome: Outcome | GatewayError | undefined = await reader
    .read()
    .catch((error) => (error instanceof GatewayError ? error : Promise.reject(error)))
    .finally(() => reply.stop());

  const confirming = sole?.confirm();
  if (confirming && !(await confirming)) return void response.destroy();
  if (!outcome || response.writableEnded) return lose(clientLoss());
  if (outcome instanceof GatewayError) {
    const resumable = !reader.sawEnding && ["gateway_restarting", "store_unavailable"].includes(outcome.code);
    await lose({ by: "gateway", edge: resumable ? edge : undefined });
    const advice =
      resumable && style.view.retrievable ? resumeAdvice(exchange, handle.id, reader.cursor) : "";
    if (resumable && reply instanceof Envelope) reply.sendAway();
    // Its cursor means nothing in the log, so it is to retry, as it does after a broken connection.
    else if (isModelApi && outcome.message === AHEAD_OF_LOG.message)
      reply.end(breakOf(AHEAD_OF_LOG, style.view));
    else reply.end(farewellOf({ code: outcome.code, message: outcome.message + advice }, style));
    return;
  }

  const { ending } = outcome;
  // It did nothing, and the edge's next attempt makes another.
  if (reply instanceof Envelope && ending.failure?.message === NOT_ACCEPTED.message) {
    reply.sendAway();
    return;
  }
  // This replica passed for dead, so the run was ended for want of a reader that it had all along.
  if (isModelApi && attachment?.original && ending.failure?.cancelledBy === "no_reader") {
    reply.end(breakOf(ending.failure, style.view));
    return;
  }
  const answer: Answer = { ...answerOf(outcome, style), passes: !reply.committed && how.passesOn?.(ending) };
  // Whether an edge has sent its client's status can only be told by the time.
  const late =
    reply instanceof Reply ? reply.committed : Date.now() - header.spec.createdAt > home.config.commitAfter;
  if (answer.breaks && late && !isModelApi) await lose({ by: "gateway" });
  // A client retries a refusal at once, and its key must not lead it back here.
  else if (!ending.opened || answer.passes) await record(handle.delivered(ending));
  // What is written may yet be lost on its way, and the edge may then be away for long.
  else if (reply instanceof Envelope && header.ephemeral) answer.wantsReceipt = true;
  else {
    // The answer itself must not be kept for as long as a slow client reads.
    const { breaks } = answer;
    const recorded = finished(response).then(
      () => handle.delivered(ending),
      () => (breaks ? handle.delivered(ending) : lose(clientLoss())),
    );
    home.member.inBackground(recorded);
  }
  if (answer.passes && reply instanceof Reply) return "passes";
  reply.end(answer);
}

function replyFor(
  { response, edge }: Exchange,
  handle: RunHandle,
  style: Style,
  how: Delivering,
  checks: Pick<Manner, "isInDoubt" | "confirm">,
) {
  const { config, drivers } = handle.home;
  const { streams, view, isModelApi } = style;
  // A reader that does not stream only hears of the upstream's answer from a driver on its own replica.
  const waitsForUpstream = isModelApi && !how.isHop && (streams || drivers.get(handle.id) !== undefined);
  const manner = { streams, heartbeat: streams ? view.heartbeat : " ", waitsForUpstream };
  if (!edge) {
    const { waitAt, onOpen } = how;
    const isUnprotected = () => drivers.get(handle.id)?.isUnprotected === true;
    return new Reply(response, { ...manner, ...checks, waitAt, onOpen, isUnprotected }, config);
  }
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
