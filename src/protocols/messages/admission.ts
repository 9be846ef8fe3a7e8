/** Which requests to the Messages API become runs. */
import { asObject, asString } from "../../core/json/value.ts";
import { asModel } from "../../core/log/shapes.ts";
import type { Admission, Candidate } from "../../core/run/admission.ts";
import type { Options } from "./events.ts";

export function mayBecomeRun(path: string): boolean {
  return /\/messages\/*$/i.test(path);
}

export function admit({ path, body, text }: Candidate): Admission | undefined {
  if (!Array.isArray(body.messages) || typeof (body.stream ?? false) !== "boolean") return undefined;
  // With these the upstream keeps the turn's state, and the client carries it on by a token of its own.
  if (body.thread || (body.resumption && asObject(body.resumption)?.type !== "disabled")) return undefined;
  // Such a request only warms the cache.
  if (body.max_tokens === 0) return undefined;

  const streams = body.stream === true;
  const options: Options = { streams, ...(/\/agents\//i.test(path) && { hosted: true }) };
  return {
    model: asModel(asString(body.model)) ?? "",
    view: "messages-2",
    options,
    firstLeg: text,
    stream: streams,
    background: false,
    // The API keeps no messages, so nobody expects the gateway to.
    ephemeral: true,
  };
}
