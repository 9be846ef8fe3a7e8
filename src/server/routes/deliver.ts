/** Sees a run out to one client or edge, and records how that went, for a retry to go by. */
import { randomUUID } from "node:crypto";
import type { ServerResponse } from "node:http";
import { finished } from "node:stream/promises";
import { EDGE } from "../../core/envelope/headers.ts";
import type { Answer } from "../../core/envelope/records.ts";
import { type Failure, GatewayError } from "../../core/errors.ts";
import type { Ending, HeaderMap } from "../../core/log/format.ts";
import { NOT_ACCEPTED } from "../../core/run/failures.ts";
import type { Delivery } from "../../core/run/join.ts";
import { protocolOf, viewOf } from "../../protocols/protocols.ts";
import { promptly } from "../../runtime/cluster/slow-store.ts";
import { RUN_GONE } from "../../runtime/intake/edge-keys.ts";
import type { Ticket } from "../../runtime/intake/joins.ts";
import { AHEAD_OF_LOG, type Outcome, Reader, type ReadPosition } from "../../runtime/readers/reader.ts";
import type { RunHandle } from "../../runtime/readers/run-handle.ts";
import { withoutHopByHop } from "../../upstream/headers.ts";
import { answerOf, breakOf, farewellOf, type Style } from "./answers.ts";
import { Envelope } from "./envelope.ts";
import type { Exchange } from "./pass-through.ts";
import { ClientReply, type ReplyOptions } from "./reply.ts";
import { SoleReader } from "./sole-reader.ts";

export interface Delivering {
  streams: boolean;
  /** Set when a client resumes. Its status is then sent at once, since there is no refusal to wait for. */
  from?: ReadPosition;
  /** Whether this ending of a run that has sent nothing means that the request is better passed through. */
  passesOn?(ending: Ending): boolean;
  waitAt?(): string | undefined;
  isHop?: boolean;
  /** The upstream has accepted the request. */
  onOpen?(): void;
}

type Loss = Omit<Delivery & { state: "lost" }, "state">;

const SEE_OTHER = 303;

const START: ReadPosition = { writes: 0, cursor: -1 };

const EDGE_GAVE_UP: Failure = {
  code: "pool_unreachable",
  message: "The edge lost its connection to the pool, and could not get it back in time.",
};

export function nameRun(response: ServerResponse, { id, runtime }: RunHandle): void {
  response.setHeader("x-throughline-response-id", id);
  if (runtime.isFallback) response.setHeader("x-throughline-durable", "false");
}

/** Resolves to `passes` if nothing was sent, and the request is yet to be passed through. */
export async function deliver(
  exchange: Exchange,
  ticket: Ticket,
  how: Delivering,
): Promise<"passes" | undefined> {
  const { response } = exchange;
  const { handle, attachment } = ticket;
  const { runtime, header } = handle;
  const { errorBody, isModelApi } = protocolOf(header.spec);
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
    const isFinal = how.streams
      ? reply.committed || isModelApi
      : runtime.drivers.get(handle.id)?.isUnprotected;
    return { by: "client", closed: isFinal ? "for_good" : "for_now" };
  };

  nameRun(response, handle);
  const mayBeJoined = attachment && runtime.replica.store.shared && !header.join.keyed;
  const sole = mayBeJoined ? new SoleReader(handle) : undefined;
  // A successor withdraws a run that has not begun, unless someone has joined it.
  const isInDoubt = () => attachment?.original === true && !reader.hasBegun;
  const reply = replyFor(exchange, handle, style, how, {
    isInDoubt,
    confirm: sole && (() => sole.confirm()),
  });
  const reader: Reader = new Reader(runtime, header.spec, reply, how.from ?? START);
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
    reply instanceof ClientReply
      ? reply.committed
      : Date.now() - header.spec.createdAt > runtime.config.commitAfter;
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
    runtime.replica.inBackground(recorded);
  }
  if (answer.passes && reply instanceof ClientReply) return "passes";
  reply.end(answer);
}

function replyFor(
  { response, edge }: Exchange,
  handle: RunHandle,
  style: Style,
  how: Delivering,
  checks: Pick<ReplyOptions, "isInDoubt" | "confirm">,
) {
  const { config, drivers } = handle.runtime;
  const { streams, view, isModelApi } = style;
  // A reader that does not stream only hears of the upstream's answer from a driver on its own replica.
  const waitsForUpstream = isModelApi && !how.isHop && (streams || drivers.get(handle.id) !== undefined);
  const options = { streams, heartbeat: streams ? view.heartbeat : " ", waitsForUpstream };
  if (!edge) {
    const { waitAt, onOpen } = how;
    const isUnprotected = () => drivers.get(handle.id)?.isUnprotected === true;
    return new ClientReply(response, { ...options, ...checks, waitAt, onOpen, isUnprotected }, config);
  }
  const introduction = {
    ...options,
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
