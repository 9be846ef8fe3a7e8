/** Decides, without I/O, how a connection ends: what the client is sent, and what is recorded for a retry. */
import type { Answer } from "../../core/envelope/records.ts";
import { type Failure, failureOf, type GatewayError, STATUS_OF } from "../../core/errors.ts";
import type { View } from "../../core/log/view.ts";
import { FrameList } from "../../core/sse/frame-list.ts";
import { AHEAD_OF_LOG, type Outcome } from "../../runtime/readers/reader.ts";
import { exposingOwnHeaders } from "../../upstream/headers.ts";
import { errorReply } from "./json.ts";

/** The form in which a client expects its answer. */
export interface Style {
  streams: boolean;
  view: View;
  isModelApi: boolean;
  errorBody(failure: Failure): object;
}

/** What is known about the connection when its reader stops. */
export interface Connection {
  viaEdge: boolean;
  /** Whether the client has had its status, as far as this replica can tell. */
  hasStatus: boolean;
  /** Whether this request created the run. */
  isCreator: boolean;
  /** Whether the run is erased once it has been delivered. */
  ephemeral: boolean;
  /** Whether the request is better passed through than answered with this ending. */
  passes?: boolean;
}

export interface Conclusion {
  /** Without an answer, the edge is told to reconnect. */
  answer?: Answer;
  /**
   * What becomes of the delivery state. `lost_until_edge_returns` keeps the run for an edge that reads it.
   * `delivered_once_sent` waits until the connection has taken the answer. The others are stored first.
   */
  record?: "lost" | "lost_until_edge_returns" | "delivered" | "delivered_once_sent";
}

/** For a run that has ended. */
export function concludeEnding(outcome: Outcome, style: Style, connection: Connection): Conclusion {
  const { failure, opened } = outcome.ending;
  const { viaEdge, hasStatus, isCreator, ephemeral, passes } = connection;
  // The run did nothing, and the edge's next attempt makes a new run.
  if (viaEdge && failure?.withdrawn) return {};
  // Other replicas took this replica for dead, and cancelled the run as unread although its client was here.
  if (style.isModelApi && isCreator && failure?.cancelledBy === "no_reader")
    return { answer: breakOf(failure, style.view) };

  const answer = { ...answerOf(outcome, style), passes };
  // The broken connection tells an agent's client nothing. Its retry must join the run to learn of the failure.
  if (answer.breaks && hasStatus && !style.isModelApi) return { answer, record: "lost" };
  // A client retries a refusal at once, and its idempotency key must not lead back to this run.
  if (!opened || passes) return { answer, record: "delivered" };
  // The answer may be lost on its way to the edge, so the run is not erased until the edge confirms it.
  if (viaEdge && ephemeral) return { answer: { ...answer, wantsReceipt: true } };
  return { answer, record: "delivered_once_sent" };
}

/** For a run that the connection cannot follow further. There is no `resumeAdvice` if the run has ended. */
export function concludeInterruption(
  error: GatewayError,
  style: Style,
  viaEdge: boolean,
  resumeAdvice: string | undefined,
): Conclusion {
  const { code, message } = error;
  if (resumeAdvice !== undefined && (code === "gateway_restarting" || code === "store_unavailable")) {
    const failure = { code, message: style.view.retrievable ? message + resumeAdvice : message };
    return { answer: viaEdge ? undefined : farewellOf(failure, style), record: "lost_until_edge_returns" };
  }
  // The client's cursor means nothing in the log, so a broken connection makes the client retry.
  const mustRetry = style.isModelApi && error === AHEAD_OF_LOG;
  const answer = mustRetry ? breakOf(failureOf(error), style.view) : farewellOf({ code, message }, style);
  return { answer, record: "lost" };
}

function answerOf({ rest, ending }: Outcome, { streams, view, errorBody }: Style): Answer {
  const { relay, failure, opened, worked } = ending;
  const streamHasEnding = streams && opened;
  // A client would retry a 5xx, and so repeat the work.
  const refusal = failure && errorReply(errorBody(failure), worked ? 400 : STATUS_OF[failure.code]);
  const relayed = relay && { ...relay, headers: exposingOwnHeaders(relay.headers) };
  const instead = relayed ?? (streamHasEnding ? undefined : ending.breaks ? "break" : refusal);
  if (streams && failure && ending.breaks)
    return { parts: rest.parts, breaks: true, ifCannotBreak: view.errorFrame(failure), instead };
  if (streams) return { parts: new FrameList().addAll(rest).add(view.lastFrame).parts, instead };
  if (relay?.status === 200) return { parts: [Buffer.from(relay.body, "base64")], instead };
  if (failure) return { parts: [JSON.stringify(errorBody(failure))], breaks: true, instead };
  return { parts: rest.parts, instead };
}

/** For a connection that cannot have the rest of its run, which may well go on. */
export function farewellOf(failure: Failure, { streams, view, errorBody, isModelApi }: Style): Answer {
  const body = errorBody(failure);
  // An SDK retries a broken connection, and the retry joins the run.
  const instead = isModelApi || failure.code === "gateway_restarting" ? "break" : errorReply(body, 400);
  // Coding agents retry a broken stream, but no error of the gateway's. A client that can resume by id gets
  // the error, which says how.
  if (streams && isModelApi && !view.retrievable) return breakOf(failure, view);
  return streams
    ? { parts: [view.errorFrame(failure) + view.lastFrame], instead }
    : { parts: [JSON.stringify(body)], breaks: true, instead };
}

/** A broken connection, which a model's client knows to retry. */
function breakOf(failure: Failure, view: View): Answer {
  return { parts: [], breaks: true, ifCannotBreak: view.errorFrame(failure), instead: "break" };
}
