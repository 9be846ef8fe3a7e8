/** What a model's server means by an error: whether another attempt may go through. */
import type { Failure } from "../../core/errors.ts";
import { asObject, asString, type JsonObject, parseObject } from "../../core/json/value.ts";
import type { ReplyVerdict, UpstreamReply } from "../../core/run/legs.ts";

/** The status that an error's code or type stands for, where that is one that clients retry. */
const RETRYABLE: [RegExp, number][] = [
  [/rate_?limit|too_many_requests|insufficient_quota/i, 429],
  [/overload|slow_down|unavailable|no_capacity/i, 503],
  [/server_?error|internal|api_error|time_?out|gateway|upstream|connection|network/i, 500],
];

/** For an error status. */
export function judgeRefusal({ status, headers }: UpstreamReply, failure: Failure): ReplyVerdict {
  if (headers["x-should-retry"] === "false") return { is: "refused", failure };
  if ([408, 429, 503, 529].includes(status)) return { is: "busy", failure };
  return { is: status >= 500 ? "lost" : "refused", failure };
}

/** The error of a reply, a response or an event in OpenAI's shape, which may have its fields at the top. */
export function errorIn(
  holder: JsonObject | undefined,
  otherwise = "The upstream reported an error.",
): Failure {
  const error = asObject(holder?.error) ?? holder ?? {};
  const message = asString(error.message) || asString(holder?.error) || asString(error.detail) || otherwise;
  return {
    code: "upstream_error",
    message,
    param: asString(error.param),
    upstreamCode: asString(error.code),
  };
}

/** The status that such an error stands for, if clients retry that status. */
export function retryableStatusOf(holder: JsonObject): number | undefined {
  const { code, type } = asObject(holder.error) ?? { code: holder.code };
  // llama.cpp and vLLM give the status itself as the code.
  const status = Number(code);
  if (Number.isInteger(status) && status >= 400 && status < 600)
    return status === 429 || status >= 500 ? status : undefined;
  const names = [asString(code), asString(type)].filter((name): name is string => !!name && name !== "error");
  // An error that names no cause is the server's, since the request was accepted.
  if (names.length === 0) return 500;
  return names.flatMap((name) => RETRYABLE.find(([words]) => words.test(name))?.[1] ?? [])[0];
}

/** Whether an error event is worth a mend. An empty account has the status 429, but does not fill up in a minute. */
export function mayPass(event: string): boolean {
  const holder = parseObject(event) ?? {};
  return retryableStatusOf(holder) !== undefined && errorIn(holder).upstreamCode !== "insufficient_quota";
}
