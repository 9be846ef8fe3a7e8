import type { Failure } from "../../errors.ts";
import { asObject, asString, parseObject } from "../../json/value.ts";

export const NOT_A_MESSAGE: Failure = {
  code: "upstream_invalid_response",
  message: "The upstream's reply is neither a stream nor a finished message.",
};

export const NOT_REBUILT: Failure = {
  code: "upstream_invalid_response",
  message:
    "The upstream streamed a block that the gateway cannot put together. Ask for a stream, or send x-throughline-bypass: true.",
};

export function outOfPlace(type: string): Failure {
  return {
    code: "upstream_invalid_response",
    message: `The upstream sent a ${type} event that fits nowhere.`,
  };
}

/** An error in Anthropic's shape, as a body or an event. */
export function errorIn(text: string, otherwise: string): Failure {
  const error = asObject(parseObject(text)?.error);
  return {
    code: "upstream_error",
    message: asString(error?.message) || otherwise,
    upstreamCode: asString(error?.type),
  };
}
