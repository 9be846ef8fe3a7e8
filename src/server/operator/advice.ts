/** What an operator should do about a run. The tables of error codes in docs/operations.md say the same. */
import type { Canceller, ErrorCode } from "../../core/errors.ts";
import type { Cause, Report } from "../../core/log/format.ts";

const LOOK_IT_UP = "Look the request id up in the upstream's logs, or give it to its support.";
const LONG_STEP = "Often one step takes longer than the upstream, or a proxy before it, allows a request.";

const BY_CODE: Partial<Record<ErrorCode, string>> = {
  upstream_unreachable: "Check the upstream's URL, DNS, the proxy variables and certificates.",
  upstream_invalid_response: `The upstream answered with something that this client cannot be given, such as a sign-in page. Check its URL and any proxy before it. ${LOOK_IT_UP}`,
  upstream_interrupted:
    "A leg broke off, and could not be continued or THROUGHLINE_ON_INTERRUPT is fail. The caller can send the request again.",
  credential_expired:
    "The upstream refused the run's credential. Have the caller check its permissions and poll with a fresh token during long runs, or use service credentials.",
  service_credentials_failed: "Check the gateway's client id and secret. The secret may have expired.",
  outcome_unknown:
    "The upstream may have acted, and the request was not repeated. Check what it did before anyone sends it again.",
  too_many_legs: "The agent may be in a loop. If it is not, raise THROUGHLINE_MAX_LEGS.",
  run_timeout:
    "See where the time went. The agent may be in a loop; if it is not, raise THROUGHLINE_RUN_TIMEOUT.",
  no_progress: `The run reached THROUGHLINE_MAX_STALLED_LEGS. ${LONG_STEP}`,
  too_many_interruptions: `The run went past THROUGHLINE_MAX_INTERRUPTIONS. ${LONG_STEP}`,
  history_too_large:
    "The history went past THROUGHLINE_MAX_HISTORY_SIZE. Have tools return less, or split the task.",
  event_too_large:
    "Have the agent send smaller events, or raise THROUGHLINE_MAX_EVENT_SIZE. Traces are the usual cause.",
  run_too_large:
    "Have the agent send less, or raise THROUGHLINE_MAX_LOG_SIZE or the replicas' heap. Traces are the usual cause.",
  conversation_history_missing:
    "An earlier turn was deleted or lost. The caller must start a new conversation.",
  store_unavailable:
    "Redis was away or full: read the log's “Redis failed” line. The caller can send the request again.",
  gateway_restarting:
    "The gateway stopped with no replica to hand the run to. Use Redis, or a longer THROUGHLINE_DRAIN.",
  internal_error: "This is a fault in the gateway. Report it with the log's lines for this run.",
};

const BY_CANCELLER: Record<Canceller, string> = {
  caller: "Nothing: its caller asked for this.",
  operator: "Tell its caller, who got run_cancelled. The log's line “an operator cancels the run” says when.",
  no_reader:
    "Its client closed the connection, or did not come back within THROUGHLINE_ABANDON_AFTER. If nobody pressed Stop, check the time-outs of the client and of proxies, or use background: true.",
  upstream: `Somebody cancelled it at the upstream, past the gateway. ${LOOK_IT_UP}`,
};

export function adviceFor({ status, reason = "", cause = {}, spans }: Report): string | undefined {
  if (status === "cancelled")
    return cause.cancelledBy
      ? BY_CANCELLER[cause.cancelledBy]
      : "The release that cancelled it did not record who asked. Search the log for this run.";
  if (status === "incomplete")
    return reason === "steered"
      ? "Nothing: a newer turn of its conversation took its place."
      : "The upstream stopped short, for the reason given. The caller may need to raise a limit or rephrase.";
  if (status === "failed")
    return reason === "upstream_error"
      ? forUpstream(cause)
      : (BY_CODE[reason as ErrorCode] ?? "Search the log for this run.");
  return spans.at(-1)?.is === "gap" && status !== "completed"
    ? "No replica drives it. If none takes it over within a lease, search the log for “cannot take the run over”, and check that a replica has room."
    : undefined;
}

function forUpstream({ upstreamStatus: status }: Cause): string {
  if (status === undefined)
    return `No status was recorded: the upstream kept closing the connection, or an earlier release ended the run. ${LOOK_IT_UP}`;
  if (status < 300)
    return `The upstream accepted the request, and then reported an error in its answer. ${LOOK_IT_UP}`;
  if (status === 401 || status === 403)
    return "The upstream refused the credential. Check the caller's key or token, and its permissions.";
  if (status === 404) return "Check the endpoint's name, that it still exists, and the upstream's URL.";
  if (status === 429)
    return "The upstream's rate limit or quota is reached. Send less or have it raised. THROUGHLINE_RETRY_FOR sets how long a run under way waits.";
  if (status >= 500) return `The upstream failed or was away. Check its status. ${LOOK_IT_UP}`;
  return `The upstream refused the request, and the caller has its message. ${LOOK_IT_UP}`;
}
