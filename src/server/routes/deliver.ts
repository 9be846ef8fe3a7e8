/** Sends a run to one client or edge, and records in the delivery state how the connection ended. */
import { randomUUID } from "node:crypto";
import type { ServerResponse } from "node:http";
import { finished } from "node:stream/promises";
import { EDGE } from "../../core/envelope/headers.ts";
import { type Failure, GatewayError } from "../../core/errors.ts";
import type { Ending, HeaderMap } from "../../core/log/format.ts";
import type { Loss } from "../../core/run/delivery.ts";
import { protocolOf, viewOf } from "../../protocols/protocols.ts";
import { mayBeWithdrawn } from "../../runtime/cluster/creation-race.ts";
import { promptly } from "../../runtime/cluster/slow-store.ts";
import { RUN_GONE } from "../../runtime/intake/edge-keys.ts";
import type { Ticket } from "../../runtime/intake/joins.ts";
import { type Outcome, Reader, type ReadPosition } from "../../runtime/readers/reader.ts";
import type { RunHandle } from "../../runtime/readers/run-handle.ts";
import { withoutHopByHop } from "../../upstream/headers.ts";
import { type Conclusion, concludeEnding, concludeInterruption, farewellOf, type Style } from "./answers.ts";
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
  waitAt?: ReplyOptions["waitAt"];
  /** Whether the client has come by following a 303. */
  isHop?: boolean;
  /** The upstream has accepted the request. */
  onOpen?(): void;
}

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
  // A write is awaited before the gateway breaks a connection, so that the client's retry finds it stored.
  const record = (write: Promise<unknown>) => (isModelApi ? promptly(write) : write).catch(() => {});
  const lose = async (loss: Loss): Promise<undefined> => {
    if (!attachment) return;
    await record(handle.changeDelivery(attachment, { type: "reader_lost", loss }));
    handle.tellDriver(loss);
  };
  const edge = attachment?.edge;
  // An edge reports that its client has left, but that report is lost if it arrives before the run exists.
  const leftEarly = response.destroyed;
  const clientLoss = (): Loss => {
    const hadAll = (isModelApi && how.streams && hasSentLastEvent(handle, reader.cursor)) || undefined;
    if (exchange.edge) return { by: "client", edge: leftEarly ? undefined : edge, hadAll };
    if (response.statusCode === SEE_OTHER) return { by: "client", hop: randomUUID() };
    // A model's stream stops at once. And a retry is better off alone than with a run that may have stalled.
    const isFinal = how.streams
      ? reply.committed || isModelApi
      : runtime.drivers.get(handle.id)?.isUnprotected;
    return { by: "client", closed: isFinal ? "for_good" : "for_now", hadAll };
  };

  nameRun(response, handle);
  const mayBeJoined = attachment && runtime.replica.store.shared && !header.join.keyed && !header.unstored;
  const sole = mayBeJoined ? new SoleReader(handle) : undefined;
  const reply = replyFor(exchange, handle, style, how, {
    mayBeWithdrawn: () => mayBeWithdrawn(attachment, reader.hasBegun),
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

  const viaEdge = reply instanceof Envelope;
  let conclusion: Conclusion;
  if (outcome instanceof GatewayError) {
    const advice = reader.sawEnding ? undefined : resumeAdvice(exchange, handle.id, reader.cursor);
    conclusion = concludeInterruption(outcome, style, viaEdge, advice);
  } else {
    const { ending } = outcome;
    conclusion = concludeEnding(outcome, style, {
      viaEdge,
      // Only the time can tell whether an edge has sent its client's status.
      hasStatus: viaEdge ? Date.now() - header.spec.createdAt > runtime.config.commitAfter : reply.committed,
      isCreator: attachment?.original === true,
      ephemeral: Boolean(header.ephemeral),
      passes: !reply.committed && how.passesOn?.(ending),
    });
    if (conclusion.record === "delivered") await record(handle.delivered(ending));
    if (conclusion.record === "delivered_once_sent") {
      // The callbacks must not refer to the answer, or a slow client would keep it in memory.
      const breaks = conclusion.answer?.breaks;
      const recorded = finished(response).then(
        () => handle.delivered(ending),
        () => (breaks ? handle.delivered(ending) : lose(clientLoss())),
      );
      runtime.replica.inBackground(recorded);
    }
  }
  if (conclusion.record === "lost") await lose({ by: "gateway" });
  if (conclusion.record === "lost_until_edge_returns") await lose({ by: "gateway", edge });

  const { answer } = conclusion;
  if (answer?.passes && !viaEdge) return "passes";
  if (answer) reply.end(answer);
  else if (viaEdge) reply.askToReconnect();
}

/** Whether the upstream's answer is over, and a reader with this cursor has all its events. */
function hasSentLastEvent({ runtime, id }: RunHandle, cursor: number): boolean {
  const driver = runtime.drivers.get(id);
  if (!driver || cursor < driver.playback.cursor) return false;
  const { state, legs } = driver.run;
  return state.ending !== undefined || legs.lingerFor !== undefined;
}

function replyFor(
  { response, edge }: Exchange,
  handle: RunHandle,
  style: Style,
  how: Delivering,
  checks: Pick<ReplyOptions, "mayBeWithdrawn" | "confirm">,
) {
  const { config, drivers } = handle.runtime;
  const { streams, view, isModelApi } = style;
  // A reader that does not stream only hears of the upstream's answer from a driver on its own replica.
  const waitsForUpstream = isModelApi && !how.isHop && (streams || drivers.get(handle.id) !== undefined);
  const options = { streams, heartbeat: streams ? view.heartbeat : " ", waitsForUpstream };
  if (!edge) {
    const { waitAt, onOpen } = how;
    const wouldHideStall = () => drivers.get(handle.id)?.wouldHideStall === true;
    return new ClientReply(response, { ...options, ...checks, waitAt, onOpen, wouldHideStall }, config);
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
