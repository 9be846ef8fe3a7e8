/** How a run's ending is put to a client. */
import type { Answer } from "../../core/envelope/records.ts";
import { type Failure, STATUS_OF } from "../../core/errors.ts";
import type { View } from "../../core/log/view.ts";
import { FrameList } from "../../core/sse/frame-list.ts";
import type { Outcome } from "../../runtime/readers/reader.ts";
import { exposingOwnHeaders } from "../../upstream/headers.ts";
import { errorReply } from "./json.ts";

/** What a client reads. */
export interface Style {
  streams: boolean;
  view: View;
  isModelApi: boolean;
  errorBody(failure: Failure): object;
}

export function answerOf({ rest, ending }: Outcome, { streams, view, errorBody }: Style): Answer {
  const { relay, failure, opened, worked } = ending;
  const isTold = streams && opened;
  // A client would retry a 5xx, and so repeat the work.
  const refusal = failure && errorReply(errorBody(failure), worked ? 400 : STATUS_OF[failure.code]);
  const relayed = relay && { ...relay, headers: exposingOwnHeaders(relay.headers) };
  const instead = relayed ?? (isTold ? undefined : ending.breaks ? "break" : refusal);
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
  // Coding agents retry a broken stream, but no error of the gateway's. A run with an id is told of in words, for resuming.
  if (streams && isModelApi && !view.retrievable) return breakOf(failure, view);
  return streams
    ? { parts: [view.errorFrame(failure) + view.lastFrame], instead }
    : { parts: [JSON.stringify(body)], breaks: true, instead };
}

/** A broken connection, which a model's client knows to retry. */
export function breakOf(failure: Failure, view: View): Answer {
  return { parts: [], breaks: true, ifCannotBreak: view.errorFrame(failure), instead: "break" };
}
