/** Which requests become runs: those that are sent in the background, and those with `store: false`. */
import { RequestBody } from "../../core/json/request-body.ts";
import { asArray, asObject, asString, parseObject } from "../../core/json/value.ts";
import { asModel } from "../../core/log/shapes.ts";
import type { Admission, Candidate, Declined, ServerTraits } from "../../core/run/admission.ts";
import type { HoldSettings } from "../mending/hold.ts";
import { admitStateless } from "./stateless/admission.ts";

/** What a run's spec holds. */
export type Options = {
  /** The path under which the upstream serves its responses by id. */
  responses: string;
  /** What the client asked to have included. A later request gets only what it asks for again. */
  include: string[];
  /** The create went to an agent's `/invocations`. */
  invocations?: true;
};

export interface AdmissionSettings extends HoldSettings {
  background?: "always" | "if-stored" | "never";
  upstreamHost: string;
  server: ServerTraits;
}

export const VIEW = "foreground-3";

/** At OpenAI itself, background mode is known to change what is retained, and for how long. */
const OPENAI_ITSELF = /(^|\.)api\.openai\.com$/;

const CREATE = /\/(responses|invocations)\/*$/i;

export function isRoute(path: string, { server }: AdmissionSettings): boolean {
  return !server.hasServingEndpoints && CREATE.test(path);
}

export function admit(candidate: Candidate, settings: AdmissionSettings): Admission | Declined {
  const { path, body, sent } = candidate;
  if (![body.stream, body.background, body.store].every((flag) => typeof (flag ?? false) === "boolean"))
    return "unrecognised";
  // A client in the background resumes by itself.
  if (body.background) return "own_background";
  // The gateway never widens what the vendor retains.
  if (body.store === false) return admitStateless(candidate, settings);
  const mode = settings.background ?? (OPENAI_ITSELF.test(settings.upstreamHost) ? "if-stored" : "always");
  if (settings.server.lacksBackgroundMode) return "no_background_mode";
  if (mode === "never") return "background_off";
  const invocations = /invocations\/*$/i.test(path);
  if (invocations && !sent.isList("input")) return "unrecognised";

  const stream = body.stream === true;
  const options: Options = {
    responses: path.replace(CREATE, "/responses"),
    include: asArray(body.include).flatMap((name) => asString(name) ?? []),
    ...(invocations && { invocations }),
  };
  const reliesOnStorage = body.store === true || Boolean(body.previous_response_id || body.conversation);
  return {
    model: asModel(asString(body.model)) ?? "",
    view: VIEW,
    options,
    // Unless it asks to be stored, a background response may be deleted within minutes.
    firstLeg: new RequestBody(sent.with({ background: "true", stream: "true", store: "true" })),
    stream,
    background: false,
    ephemeral: false,
    inBackground: { needsEvidence: mode === "if-stored" && !reliesOnStorage, streams: stream, isStored },
    // A refusal need not name the field that caused it.
    passesThroughOn: (status, reply) => [400, 422, 501].includes(status) || /\bbackground\b/i.test(reply),
  };
}

export function responseIdIn(path: string, { server }: AdmissionSettings): string | undefined {
  return server.hasServingEndpoints ? undefined : /\/responses\/([^/]+)\/*$/i.exec(path)?.[1];
}

function isStored(json: string): boolean | undefined {
  const value = parseObject(json);
  const { store } = asObject(value?.response) ?? value ?? {};
  return typeof store === "boolean" ? store : undefined;
}
