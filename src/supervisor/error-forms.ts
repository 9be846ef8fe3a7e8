/** The many ways in which a Databricks endpoint says that something went wrong. */
import type { Failure } from "../errors.ts";
import { asObject, asString, type JsonObject, parseObject } from "../json/value.ts";
import type { UpstreamEvent } from "../responses/events.ts";

const QUOTED_LENGTH = 300;

/** The error that an event inside a 200 stream reports, if it reports one. */
export function errorInStream({ value, type, name, data }: UpstreamEvent): Failure | undefined {
  const riding = asObject(value.databricks_output)?.error;
  if (riding) return describe(riding);
  const response = asObject(value.response);
  if (
    type === "response.failed" ||
    type === "response.cancelled" ||
    response?.status === "failed" ||
    response?.status === "cancelled"
  ) {
    return describe(response?.error ?? value.error);
  }
  if (type === "response.error" || value.type === "error") return describe(value.error ?? value);
  if (value.type === undefined && (value.error || value.error_code)) return describe(value.error ?? value);
  return name === "error" ? describe(value.message ? value : data) : undefined;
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
    message: asString(fields.message) || fallback,
    upstreamCode: asString(fields.error_code) ?? asString(fields.code),
  };
}

function quote(body: string): string {
  const start = body.slice(0, QUOTED_LENGTH * 10);
  return start
    .replace(/<[^<>]*>/g, " ")
    .replace(/\s+/g, " ")
    .trim()
    .slice(0, QUOTED_LENGTH);
}
