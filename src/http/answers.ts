/** How a run's ending is put to a client. */
import type { Answer } from "../envelope/records.ts";
import { type Failure, STATUS_OF } from "../errors.ts";
import type { View } from "../log/view.ts";
import type { Outcome } from "../readers/reader.ts";
import { FrameList } from "../sse/frame-list.ts";
import { errorReply } from "./json.ts";

/** What a client reads. */
export interface Style {
  streams: boolean;
  view: View;
  errorBody(failure: Failure): object;
}

export function answerOf({ rest, ending }: Outcome, { streams, view, errorBody }: Style): Answer {
  const { relay, failure, opened, worked } = ending;
  const refusal =
    failure && !(streams && opened)
      ? // A client would retry a 5xx, and so repeat the work.
        errorReply(errorBody(failure), worked ? 400 : STATUS_OF[failure.code])
      : undefined;
  const instead = relay ?? (ending.breaks ? "break" : refusal);
  if (streams && failure && ending.breaks)
    return { parts: rest.parts, breaks: true, ifCannotBreak: view.errorFrame(failure), instead };
  if (streams) return { parts: new FrameList().addAll(rest).add(view.lastFrame).parts, instead };
  if (relay?.status === 200) return { parts: [Buffer.from(relay.body, "base64")], instead };
  if (failure) return { parts: [JSON.stringify(errorBody(failure))], breaks: true, instead };
  return { parts: rest.parts, instead };
}

/** For a connection that cannot have the rest of its run, which may well go on. */
export function farewellOf(failure: Failure, { streams, view, errorBody }: Style): Answer {
  const body = errorBody(failure);
  // An SDK retries a broken connection, and the retry joins the run.
  const instead = failure.code === "gateway_restarting" ? "break" : errorReply(body, 400);
  return streams
    ? { parts: [view.errorFrame(failure) + view.lastFrame], instead }
    : { parts: [JSON.stringify(body)], breaks: true, instead };
}
