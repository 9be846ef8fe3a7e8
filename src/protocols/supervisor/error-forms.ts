/** The many ways in which a Databricks endpoint says that something went wrong. */
import type { Failure } from "../../core/errors.ts";
import {
  asArray,
  asNumber,
  asObject,
  asString,
  isFilled,
  isObject,
  type JsonObject,
  parseJson,
  parseObject,
} from "../../core/json/value.ts";
import { typeOfItem, type UpstreamEvent } from "../responses-format/events.ts";

const QUOTED_LENGTH = 300;

const TROUBLE =
  /error|exception|traceback|(?<![a-z])(err(?![a-z])|fail|fault|fatal|abort|cancel|crash|timed?.?out|overload|unavailable|denied|exceed|exhaust|too many|bad gateway)/i;
const EXPLAINS = /^(message|msg|details?|reason)$/i;
const LABELS = /^(type|event|object|status|state|level|code)$/;
const ALL_IS_WELL = /^(ok|done|succe|complete|finish)/i;
const FAILED: unknown[] = ["failed", "cancelled", "error"];

/** The error that an event inside a 200 stream reports, if it reports one. */
export function errorInStream({ value, type, name, data }: UpstreamEvent): Failure | undefined {
  const attached = asObject(value.databricks_output)?.error;
  if (attached) return describe(attached, reported(data));
  const untyped = value.type === undefined;
  const response = untyped && value.object === "response" ? value : asObject(value.response);
  if (type === "response.failed" || type === "response.cancelled" || hasFailed(response)) {
    return describe(response?.error ?? value.error ?? response);
  }
  const saysSo = type === "response.error" || [value.type, value.object, name].includes("error");
  // A tool's own failure, as in `response.mcp_call.failed`, is the agent's to deal with.
  const carriesOne = type !== undefined && !type.endsWith(".failed") && statesError(value.error);
  const isOne = untyped && (value.error || value.error_code || value.detail);
  if (saysSo || carriesOne || isOne) return describe(value.error || value, reported(data));

  const item = asObject(value.item);
  if (item?.type === "error") return describe(item, reported(data));
  if (item && typeOfItem(item) === "message" && hasFailed(item)) return describe(item.error);
  const choice = asObject(asArray(value.choices)[0]) ?? value;
  const broke = choice.finish_reason === "error" || (choice !== value && statesError(choice.error));
  return broke ? describe(choice.error) : undefined;
}

/** What an unfamiliar event says, if it reads like an error. It may only be a note on a tool that failed. */
export function troubleIn({ value, name, data }: UpstreamEvent): Failure | undefined {
  const status = [value.status, value.status_code, value.statusCode, value.code].map(asNumber);
  const troubled =
    readsLikeError(name ?? "") ||
    status.some((number) => number !== undefined && number >= 400) ||
    [value.ok, value.success].includes(false) ||
    [value, asObject(value.data), asObject(value.payload)].some((fields = {}) =>
      Object.entries(fields).some((field) => isTroubled(field, value.type !== undefined)),
    );
  return troubled ? describe(value.error || value, reported(data)) : undefined;
}

/** An event that has a message but no type may well be an error. */
export function bareMessageIn({ value, data }: UpstreamEvent): Failure | undefined {
  const labelled =
    value.type !== undefined ||
    [value.status, value.event].some((label) => ALL_IS_WELL.test(asString(label) ?? ""));
  const explains = Object.entries(value).some(([key, field]) => EXPLAINS.test(key) && isFilled(field));
  return explains && !labelled ? describe(value, reported(data)) : undefined;
}

/** The error in a text that is no event. Half an event is not an error, whatever words it contains. */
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
  const message = `The upstream refused the run's credential: ${failure.message}`;
  return { code: "credential_expired", message };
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

function hasFailed(fields: JsonObject | undefined): boolean {
  return FAILED.includes(fields?.status) || statesError(fields?.error) || isFilled(fields?.error_code);
}

/** Some servers send an error with empty fields to mean that there is no error. */
function statesError(error: unknown): boolean {
  return isObject(error) ? Object.values(error).some(isFilled) : isFilled(error);
}

/** Numbers never suggest an error. In a `typed` event, only labels and messages do: other values may quote anything. */
function isTroubled([key, field]: [string, unknown], typed: boolean): boolean {
  if (!isFilled(field) || typeof field === "number" || /(^|_)id$/.test(key)) return false;
  const valueCounts = !typed || LABELS.test(key) || EXPLAINS.test(key);
  return readsLikeError(key) || (valueCounts && readsLikeError(asString(field) ?? ""));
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
