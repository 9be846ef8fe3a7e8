/** Which requests become runs, and what they ask for. */
import { GatewayError } from "../errors.ts";
import { nestsDeeperThan } from "../json/text.ts";
import { asObject, asString, type JsonObject, parseObject } from "../json/value.ts";
import type { Dialect } from "../responses/events.ts";
import {
  additionsTo,
  conversationIdOf,
  firstLegBody,
  type HistoryField,
  historyFieldOf,
  userIdOf,
} from "../supervisor/request.ts";
import { POLICIES, type Policy, type TurnRequest } from "./conversation.ts";
import { isRunId } from "./id.ts";

export interface AdmissionSettings {
  endpoints: string[];
  dialect: Dialect;
  steering: Policy | "off";
  maxJsonDepth: number;
}

export interface Candidate {
  path: string;
  body: string;
  dialectHeader?: string;
  steeringHeader?: string;
}

export interface Turn extends TurnRequest {
  /** The name that the client gave the conversation. */
  conversation?: string;
  /** All that must agree for two requests to mean the same named conversation, besides the caller. */
  scope?: (string | null)[];
  suppliesHistory: boolean;
}

export interface Admission {
  endpoint: string;
  firstLeg: string;
  field: HistoryField;
  stream: boolean;
  background: boolean;
  /** `store: false`. */
  ephemeral: boolean;
  dialect: Dialect;
  /** The fields that the first leg has and the client's request had not. */
  additions: string[];
  /** Set when steering is on. */
  turn?: Turn;
  /** With steering off: a gateway id in `previous_response_id`, which the upstream would not know. */
  foreignPreviousId?: string;
}

const AGENT_PATH = /\/(?:([^/]*)\/)?(invocations|responses)\/*$/i;
const LONGEST_NAME = 128;
const STEERING_FIELDS = ["previous_response_id", "conversation", "agent_session_id", "if_last_input_id"];

/** Whether a POST's body must be read to tell. All others are passed through as they arrive. */
export function mayBecomeRun(path: string, settings: AdmissionSettings): boolean {
  const [, segment = "", verb] = AGENT_PATH.exec(path) ?? [];
  return (
    verb !== undefined &&
    (verb.toLowerCase() === "responses" || matchesEndpoint(segment, settings.endpoints, "i"))
  );
}

/** Globs know `*` and `?`. */
export function matchesEndpoint(name: string, globs: string[], flags = ""): boolean {
  // Matching takes more than linear time, and no endpoint's name is this long.
  if (name.length > LONGEST_NAME) return false;
  return globs.some((glob) => {
    const pattern = glob
      .replace(/[.+^${}()|[\]\\]/g, "\\$&")
      .replaceAll("?", ".")
      .replace(/\*+/g, ".*");
    return new RegExp(`^${pattern}$`, `s${flags}`).test(name);
  });
}

/** Nothing means that the request is passed through. */
export function admit(candidate: Candidate, settings: AdmissionSettings): Admission | undefined {
  const [, segment, verb] = AGENT_PATH.exec(candidate.path) ?? [];
  if (verb === undefined || !candidate.body.trimStart().startsWith("{")) return undefined;
  if (nestsDeeperThan(candidate.body, settings.maxJsonDepth)) {
    const message = `The request body nests deeper than ${settings.maxJsonDepth} levels.`;
    throw new GatewayError({ code: "request_too_deep", message });
  }
  const body = parseObject(candidate.body);
  const byModel = verb.toLowerCase() === "responses";
  const field = body && historyFieldOf(body, byModel);
  if (!field || ![body.stream, body.background].every(isFlag)) return undefined;
  const endpoint = (byModel ? asString(body.model) : segment) ?? "";
  if (!matchesEndpoint(endpoint, settings.endpoints, "i")) return undefined;

  const background = body.background === true;
  const dialect = choice("x-throughline-dialect", candidate.dialectHeader, ["upstream", "openai"]);
  const policy =
    choice("x-throughline-steering", candidate.steeringHeader, [...POLICIES, "off"]) ?? settings.steering;
  const turn = policy === "off" ? undefined : turnOf(body, policy, endpoint);
  const served = ["background", ...(turn ? STEERING_FIELDS : [])];
  return {
    endpoint,
    firstLeg: firstLegBody(candidate.body, body, Object.fromEntries(served.map((key) => [key, undefined]))),
    field,
    stream: body.stream === true,
    background,
    ephemeral: body.store === false,
    dialect: dialect ?? (background ? "openai" : settings.dialect),
    additions: additionsTo(body),
    turn,
    foreignPreviousId: !turn && isRunId(body.previous_response_id) ? body.previous_response_id : undefined,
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

function choice<const T extends string>(
  header: string,
  value: string | undefined,
  options: T[],
): T | undefined {
  if (!value?.trim()) return undefined;
  const chosen = options.find((option) => option === value.trim().toLowerCase());
  if (chosen) return chosen;
  const message = `The header ${header} must be one of: ${options.join(", ")}.`;
  throw new GatewayError({ code: "invalid_request", message, param: header });
}
