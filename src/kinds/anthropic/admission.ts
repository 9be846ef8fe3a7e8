/** Which requests to the Messages API become runs. */
import { splice } from "../../json/text.ts";
import { asString } from "../../json/value.ts";
import { asModel } from "../../log/shapes.ts";
import type { Options } from "../../messages/events.ts";
import type { Admission, Candidate } from "../../run/admission.ts";

export function mayBecomeRun(path: string): boolean {
  return /\/messages\/*$/i.test(path);
}

export function admit({ body, text }: Candidate): Admission | undefined {
  if (!Array.isArray(body.messages) || typeof (body.stream ?? false) !== "boolean") return undefined;
  // With these the upstream keeps the turn's state, and the client carries it on by a token of its own.
  if (body.resumption || body.thread) return undefined;
  // Such a request only warms the cache, and may not be streamed.
  if (body.max_tokens === 0) return undefined;

  const streams = body.stream === true;
  const options: Options = { streams };
  return {
    model: asModel(asString(body.model)) ?? "",
    view: "messages-2",
    options,
    firstLeg: streams ? text : splice(text, { stream: "true" }),
    stream: streams,
    background: false,
    // The API keeps no messages, so nobody expects the gateway to.
    ephemeral: true,
    passesThroughOn: (status, reply) =>
      !streams && (status === 413 || (status === 400 && /stream/i.test(reply))),
  };
}
