import { errorBody, type Failure } from "../../core/errors.ts";
import { escapeLineSeparators } from "../../core/json/text.ts";
import type { Json } from "../../core/log/format.ts";
import { frame } from "../../core/sse/frames.ts";

/** The event has the error both as flat fields and as a nested object, because clients differ in which they read. */
export function errorEvent(failure: Failure): Json {
  const { error } = errorBody(failure);
  const { code, message, param } = error;
  return escapeLineSeparators(JSON.stringify({ type: "error", code, message, param, error }));
}

export function errorFrame(failure: Failure): string {
  return frame(errorEvent(failure));
}

/** The `error` of a response object that has failed. */
export function responseError(failure: Failure): object {
  return { code: errorBody(failure).error.code, message: failure.message };
}
