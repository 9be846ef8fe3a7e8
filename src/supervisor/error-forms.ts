/** The many ways in which a Databricks endpoint says that something went wrong. */
import type { Failure } from "../errors.ts";
import {
  asNumber,
  asObject,
  asString,
  isFilled,
  type JsonObject,
  parseJson,
  parseObject,
} from "../json/value.ts";
import { chatChunkOf } from "../responses/chat.ts";
import type { UpstreamEvent } from "../responses/events.ts";

const QUOTED_LENGTH = 300;

const TROUBLE =
  /error|exception|traceback|(?<![a-z])(err(?![a-z])|fail|fault|fatal|abort|cancel|crash|timed?.?out|overload|unavailable|denied|exceed|bad gateway)/i;
const EXPLAINS = /^(message|msg|details?|reason|title|description)$/i;
const ALL_IS_WELL = /^(ok|done|succe|complete|finish)/i;

/** The error that an event inside a 200 stream reports, if it reports one. */
export function errorInStream({ value, type, name, data }: UpstreamEvent): Failure | undefined {
  const riding = asObject(value.databricks_output)?.error;
  if (riding) return describe(riding, reported(data));
  const untyped = value.type === undefined;
  const response = untyped && value.object === "response" ? value : asObject(value.response);
  if (
    type === "response.failed" ||
    type === "response.cancelled" ||
    response?.status === "failed" ||
    response?.status === "cancelled" ||
    Object.values(response?.error ?? {}).some(isFilled)
  ) {
    return describe(response?.error ?? value.error);
  }
  const saysSo = type === "response.error" || [value.type, value.object, name].includes("error");
  const hasOne = untyped && (value.error || value.error_code || value.detail);
  if (saysSo || hasOne) return describe(value.error || value, reported(data));
  return type === undefined && chatChunkOf(value)?.finishReason === "error" ? describe(undefined) : undefined;
}

/**
 * What an unfamiliar event says, if it reads like an error. It may only be a note on a tool that
 * failed, so it counts against a leg only as its last word.
 */
export function troubleIn({ value, name, data }: UpstreamEvent): Failure | undefined {
  const labels = [name, value.type, value.event, value.object, value.status, value.state, value.level];
  const status = [value.status, value.status_code, value.statusCode, value.code].map(asNumber);
  const fields = Object.entries(value).filter(([, field]) => isFilled(field));
  const marked =
    labels.some((label) => readsLikeError(asString(label) ?? "")) ||
    status.some((number) => number !== undefined && number >= 400) ||
    [value.ok, value.success].includes(false) ||
    fields.some(([key]) => readsLikeError(key));
  // Without a type to say what it is about, a message is as likely an error's as anything.
  const unexplained =
    value.type === undefined &&
    !labels.some((label) => ALL_IS_WELL.test(asString(label) ?? "")) &&
    fields.some(
      ([key, field]) => EXPLAINS.test(key) || (!key.endsWith("id") && readsLikeError(asString(field) ?? "")),
    );
  return marked || unexplained ? describe(value.error || value, reported(data)) : undefined;
}

/** The same for text that is no event at all. Half an event is not an error, whatever words it has. */
export function errorInText(text: string): Failure | undefined {
  const torn = /^\s*(data:\s*)?[{[]/i.test(text) && parseJson(text) === undefined;
  return !torn && readsLikeError(text) ? describe(quote(text)) : undefined;
}

/** The error in a reply that refused a leg. The body may be JSON, HTML, text or nothing. */
export function errorInReply(status: number, body: string): Failure {
  const json = parseObject(body);
  const stated = json && (asObject(json.error) ?? asString(json.error) ?? json);
  const failure = describe(stated, `The upstream answered ${status}. ${quote(body)}`.trim());
  if (!refusesCredential(status, body)) return failure;
  return {
    code: "credential_expired",
    message: `The upstream refused the run's credential: ${failure.message}`,
  };
}

/** An expired token gets 401 or 403, and at times 400. */
export function refusesCredential(status: number, body: string): boolean {
  if (status === 400) return /token.{0,40}expired|expired.{0,40}token|invalid access token/i.test(body);
  return status === 401 || status === 403;
}

/** Whether a refusal blames one of the fields that the gateway added to the client's request. */
export function blamesAddition(status: number, body: string, added: string[]): boolean {
  if (status !== 400 && status !== 422) return false;
  return added.some((field) => new RegExp(`\\b${field}`, "i").test(body));
}

function describe(error: unknown, fallback = "The upstream reported an error without a message."): Failure {
  const fields: JsonObject = asObject(error) ?? { message: error };
  return {
    code: "upstream_error",
    message: asString(fields.message) || asString(fields.detail) || fallback,
    upstreamCode: asString(fields.error_code) ?? asString(fields.code),
  };
}

function readsLikeError(text: string): boolean {
  return TROUBLE.test(text.slice(0, QUOTED_LENGTH));
}

function reported(data: string): string | undefined {
  return data.trim() === "" ? undefined : `The upstream reported an error: ${quote(data)}`;
}

export function quote(body: string): string {
  const start = body.slice(0, QUOTED_LENGTH * 10);
  return start
    .replace(/<[^<>]*>/g, " ")
    .replace(/\s+/g, " ")
    .trim()
    .slice(0, QUOTED_LENGTH);
}
