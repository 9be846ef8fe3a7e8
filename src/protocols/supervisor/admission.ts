/** Which requests to a workspace become runs. */

import { GatewayError } from "../../core/errors.ts";
import { RequestBody } from "../../core/json/request-body.ts";
import { lengthOf } from "../../core/json/slices.ts";
import { elements, membersOf, patch } from "../../core/json/text.ts";
import { asArray, asObject, asString, isObject, type JsonObject } from "../../core/json/value.ts";
import type { Output } from "../../core/log/output.ts";
import {
  type Admission,
  type AdmissionSettings,
  type Candidate,
  choiceIn,
  type Declined,
  isProtected,
  type Turn,
} from "../../core/run/admission.ts";
import { POLICIES, type Policy } from "../../core/run/conversation.ts";
import { historyTooLarge } from "../../core/run/failures.ts";
import { isRunId } from "../../core/run/id.ts";
import { presentationFor } from "./clients.ts";
import { blamesAddition } from "./error-forms.ts";
import { withHistory } from "./history.ts";
import { readItemId } from "./item-ids.ts";
import type { HistoryField, Options, Settings } from "./options.ts";
import { resolve, runsNamedIn } from "./references.ts";

const AGENT_PATH = /\/(?:([^/]*)\/)?(invocations|responses)\/*$/i;
const STEERING_FIELDS = ["conversation", "agent_session_id", "if_last_input_id"];

export function isRoute(path: string, settings: AdmissionSettings): boolean {
  const [, segment = "", verb] = AGENT_PATH.exec(path) ?? [];
  if (verb === undefined || !settings.server.hasServingEndpoints) return false;
  return verb.toLowerCase() === "responses" || isProtected(segment, settings);
}

export function isUnlistedRoute(path: string, settings: AdmissionSettings): boolean {
  return settings.server.hasServingEndpoints === true && AGENT_PATH.test(path) && !isRoute(path, settings);
}

export function admit(candidate: Candidate, settings: Settings & AdmissionSettings): Admission | Declined {
  const [, segment, verb] = AGENT_PATH.exec(candidate.path) ?? [];
  const { body } = candidate;
  const byModel = verb?.toLowerCase() === "responses";
  const field = verb !== undefined && historyFieldOf(body, byModel);
  // The same path serves embeddings and classic models, which hold no conversation.
  if (!field && !byModel && !Array.isArray(body.messages) && !asArray(body.input).some(isItem))
    return undefined;
  if (!field || ![body.stream, body.background].every(isFlag)) return "unrecognised";
  const endpoint = (byModel ? asString(body.model) : segment) ?? "";
  if (!isProtected(endpoint, settings)) return "endpoint_not_listed";

  const stream = body.stream === true;
  const { dialect, presentation } = presentationFor(candidate, body, settings);
  const policy = choiceIn(candidate, "x-throughline-steering", [...POLICIES, "off"]) ?? settings.steering;
  const turn = policy === "off" ? forkOf(body) : turnOf(body, policy, endpoint);
  const served = ["background", ...(turn ? ["previous_response_id"] : [])];
  if (policy !== "off") served.push(...STEERING_FIELDS);
  const firstLeg = firstLegBody(candidate, served);
  const options: Options = { field, relaysAll: stream && dialect === "upstream", ...presentation };
  const runs = runsNamedBy(candidate, field);
  const additions = [
    ...(asObject(body.databricks_options)?.long_task === true ? [] : ["databricks_options", "long_task"]),
    ...(stream ? [] : ["stream"]),
  ];
  const needsGateway = turn?.suppliesHistory || turn?.ifLastId !== undefined || runs.length > 0;
  return {
    model: endpoint,
    view: dialect,
    variant: presentation.tools,
    options,
    firstLeg,
    stream,
    background: body.background === true,
    ephemeral: body.store === false,
    turn,
    references:
      runs.length > 0 || presentation.tools === "hosted"
        ? { runs, resolve: (found) => withUpstreamItems(firstLeg, options, found, settings.maxHistoryBytes) }
        : undefined,
    // An endpoint that rejects what the gateway added is no Supervisor, and is better left to its client.
    passesThroughOn: (status, refusal) => !needsGateway && blamesAddition(status, refusal, additions),
  };
}

/** Apart from `admit`, whose closures last as long as the run, and would keep the parsed request with them. */
function runsNamedBy({ body, sent }: Candidate, field: HistoryField): string[] {
  return runsNamedIn(asArray(body[field]), () => asArray(sent.value(field)));
}

/** The field that holds the history, if this is a request that a Supervisor could be continuing. */
function historyFieldOf(body: JsonObject, takesString: boolean): HistoryField | undefined {
  const options = body.databricks_options;
  if (options != null && !isObject(options)) return undefined;
  const hasItems = Array.isArray(body.input) && body.input.length > 0 && body.input.every(isItem);
  if (hasItems || (takesString && typeof body.input === "string")) return "input";
  return Array.isArray(body.messages) && options?.long_task === true ? "messages" : undefined;
}

function isItem(item: unknown): boolean {
  const { role, type, id } = asObject(item) ?? {};
  return typeof role === "string" || typeof type === "string" || readItemId(id) !== undefined;
}

/** The client's request as a streamed long task, without the fields that the gateway serves itself. */
function firstLegBody({ sent, body }: Candidate, served: string[]): RequestBody {
  const asItem = typeof body.input === "string" && [{ role: "user", content: body.input }];
  return sent.rewritten({
    ...Object.fromEntries(served.map((key) => [key, undefined])),
    ...(asItem && { input: JSON.stringify(asItem) }),
    databricks_options: patch(sent.textOf("databricks_options") ?? "{}", { long_task: true }),
    stream: "true",
  });
}

/** The first leg with the upstream's own items in place of the gateway's. */
function withUpstreamItems(
  firstLeg: RequestBody,
  options: Options,
  found: Map<string, Output>,
  limit: number,
) {
  const { field, tools } = options;
  const members = membersOf(firstLeg.text());
  const input = elements(members.get(field));
  const { history, approvals } = resolve(input, found);
  // A short reference can stand for megabytes, and be sent many times.
  const length = lengthOf(history);
  if (length > Math.max(limit, lengthOf(input))) throw new GatewayError(historyTooLarge(length, limit));
  return {
    firstLeg: new RequestBody(withHistory(members, field, field, history)),
    options: { ...options, ...(tools === "hosted" && { approvals }) },
  };
}

/** With steering off, only the id of one of the gateway's runs starts a turn. Any other id is left to the upstream. */
function forkOf({ previous_response_id: previousId }: JsonObject): Turn | undefined {
  return isRunId(previousId) ? { policy: "fork", previousId, suppliesHistory: true } : undefined;
}

function turnOf(body: JsonObject, policy: Policy, endpoint: string): Turn {
  const previousId = text(body.previous_response_id, "previous_response_id");
  const conversation = text(asObject(body.conversation)?.id ?? body.conversation, "conversation");
  const session = text(body.agent_session_id, "agent_session_id");
  // Databricks' own clients send a conversation id along with their whole history.
  const [context, options] = [body.context, body.databricks_options].map(asObject);
  const name = conversation ?? nameOf(context?.conversation_id) ?? nameOf(options?.conversation_id);
  return {
    policy,
    previousId,
    ifLastId: text(body.if_last_input_id, "if_last_input_id"),
    conversation,
    scope:
      name === undefined ? undefined : [endpoint, session ?? null, nameOf(context?.user_id) ?? null, name],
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

function nameOf(value: unknown): string | undefined {
  return (typeof value === "number" ? String(value) : asString(value)) || undefined;
}
