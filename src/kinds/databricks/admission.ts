/** Which requests to a workspace become runs. */
import { GatewayError } from "../../errors.ts";
import { asObject, asString, type JsonObject } from "../../json/value.ts";
import {
  type Admission,
  type AdmissionSettings,
  type Candidate,
  choiceIn,
  matchesEndpoint,
  objectIn,
  type Turn,
} from "../../run/admission.ts";
import { POLICIES, type Policy } from "../../run/conversation.ts";
import { isRunId } from "../../run/id.ts";
import { blamesAddition } from "./error-forms.ts";
import type { Options, Settings } from "./options.ts";
import { additionsTo, conversationIdOf, firstLegBody, historyFieldOf, userIdOf } from "./request.ts";

const AGENT_PATH = /\/(?:([^/]*)\/)?(invocations|responses)\/*$/i;
const STEERING_FIELDS = ["previous_response_id", "conversation", "agent_session_id", "if_last_input_id"];

export function mayBecomeRun(path: string, settings: Settings): boolean {
  const [, segment = "", verb] = AGENT_PATH.exec(path) ?? [];
  return (
    verb !== undefined &&
    (verb.toLowerCase() === "responses" || matchesEndpoint(segment, settings.endpoints, "i"))
  );
}

export function admit(candidate: Candidate, settings: Settings & AdmissionSettings): Admission | undefined {
  const [, segment, verb] = AGENT_PATH.exec(candidate.path) ?? [];
  const body = verb === undefined ? undefined : objectIn(candidate, settings);
  const byModel = verb?.toLowerCase() === "responses";
  const field = body && historyFieldOf(body, byModel);
  if (!field || ![body.stream, body.background].every(isFlag)) return undefined;
  const endpoint = (byModel ? asString(body.model) : segment) ?? "";
  if (!matchesEndpoint(endpoint, settings.endpoints, "i")) return undefined;

  const background = body.background === true;
  const stream = body.stream === true;
  const view =
    choiceIn(candidate, "x-throughline-dialect", ["upstream", "openai"]) ??
    (background ? "openai" : settings.dialect);
  const policy = choiceIn(candidate, "x-throughline-steering", [...POLICIES, "off"]) ?? settings.steering;
  const turn = policy === "off" ? undefined : turnOf(body, policy, endpoint);
  const served = ["background", ...(turn ? STEERING_FIELDS : [])];
  const additions = additionsTo(body);
  const needsGateway = turn?.suppliesHistory || turn?.ifLastId !== undefined;
  return {
    model: endpoint,
    view,
    options: { field, relaysAll: stream && view === "upstream" } satisfies Options,
    firstLeg: firstLegBody(candidate.body, body, Object.fromEntries(served.map((key) => [key, undefined]))),
    stream,
    background,
    ephemeral: body.store === false,
    turn,
    foreignPreviousId: !turn && isRunId(body.previous_response_id) ? body.previous_response_id : undefined,
    // An endpoint that rejects what the gateway added is no Supervisor, and is better left to its client.
    passesThroughOn: (status, refusal) => !needsGateway && blamesAddition(status, refusal, additions),
  };
}

function turnOf(body: JsonObject, policy: Policy, endpoint: string): Turn {
  const previousId = text(body.previous_response_id, "previous_response_id");
  const conversation = text(asObject(body.conversation)?.id ?? body.conversation, "conversation");
  const session = text(body.agent_session_id, "agent_session_id");
  const name = conversation ?? conversationIdOf(body);
  return {
    policy,
    previousId,
    ifLastId: text(body.if_last_input_id, "if_last_input_id"),
    conversation,
    scope: name === undefined ? undefined : [endpoint, session ?? null, userIdOf(body) ?? null, name],
    suppliesHistory: previousId !== undefined || conversation !== undefined,
  };
}

function isFlag(value: unknown): boolean {
  return value == null || typeof value === "boolean";
}

function text(value: unknown, param: string): string | undefined {
  if (value == null || typeof value === "string") return value || undefined;
  throw new GatewayError({ code: "invalid_request", message: `${param} must be a string.`, param });
}
