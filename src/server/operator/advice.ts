/** What an operator should do about a run. The tables of error codes in docs/errors.md say the same. */
import type { Canceller, ErrorCode } from "../../core/errors.ts";
import type { RunDetail } from "./replies.ts";

type Run = Omit<RunDetail, "now" | "advice" | "source">;

const LOOK_IT_UP = "Look the request id up in the upstream's logs, or give it to its support.";
const LONG_STEP = "Often one step takes longer than the upstream, or a proxy before it, allows a request.";
const SEND_AGAIN = "The caller can send the request again.";
const LONGER_DRAIN =
  "Give THROUGHLINE_DRAIN, and the platform's grace period, more time than an answer takes.";
const FIND_DEATH = "Look for a restart or an out-of-memory kill of that replica.";
const CHECK_TIME_OUTS = "If nobody pressed Stop, check the time-outs of the client and of proxies.";

const BY_CODE: Partial<Record<ErrorCode, string>> = {
  upstream_unreachable: "Check the upstream's URL, DNS, the proxy variables and certificates.",
  upstream_invalid_response: `The upstream answered with something that this client cannot be given, such as a sign-in page. Check its URL and any proxy before it. ${LOOK_IT_UP}`,
  credential_expired:
    "The upstream refused the run's credential. Have the caller check its permissions and poll with a fresh token during long runs, or use service credentials.",
  service_credentials_failed: "Check the gateway's client id and secret. The secret may have expired.",
  outcome_unknown:
    "A leg broke off while an approved call may have been running. Check what the tool did before anyone approves it again.",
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
  store_unavailable: `The store was away or full. With Redis, read the log's “Redis failed” line; without, raise THROUGHLINE_MEMORY_STORE_SIZE. ${SEND_AGAIN}`,
  gateway_restarting: `Its replica shut down, and could not hand the run over: there is no Redis, or Redis was away. ${LONGER_DRAIN}`,
  internal_error: "This is a fault in the gateway. Report it with the log's lines for this run.",
};

/** A model has no steps, loops or traces, so the same codes have other causes there. */
const BY_CODE_FOR_MODELS: Partial<Record<ErrorCode, string>> = {
  gateway_restarting: `A shutdown cut the answer when its drain ran out. ${LONGER_DRAIN} With Redis and an edge, another replica would have gone on.`,
  run_log_lost: `Its replica died, and the client's connection with it. Behind an edge the run would have gone on. ${FIND_DEATH}`,
  outcome_unknown: `The upstream's reply was lost before it named the response, which may still be running and billed. The request was not repeated. Look for it at the vendor.`,
  too_many_legs: "Mends and follow-ups went past THROUGHLINE_MAX_LEGS. See below what ended each leg.",
  run_timeout: "See where the time went. If answers may take so long, raise THROUGHLINE_RUN_TIMEOUT.",
  no_progress: `Several mends in a row added nothing to the answer (THROUGHLINE_MAX_STALLED_LEGS). Check the upstream's status. ${LOOK_IT_UP}`,
  too_many_interruptions:
    "The stream broke more often than THROUGHLINE_MAX_INTERRUPTIONS allows. Breaks at a regular time point to a proxy's limit.",
  history_too_large:
    "The request for the rest of the answer went past THROUGHLINE_MAX_HISTORY_SIZE. The caller must send a shorter history.",
  event_too_large:
    "One event, such as an image, was too large. Raise THROUGHLINE_MAX_EVENT_SIZE or the heap.",
  run_too_large: "The answer was too large. Raise THROUGHLINE_MAX_LOG_SIZE or the replicas' heap.",
};

const BY_CANCELLER: Record<Exclude<Canceller, "no_reader">, string> = {
  caller: "Nothing: its caller asked for this.",
  operator: "Tell its caller, who got run_cancelled. The log's line “an operator cancels the run” says when.",
  upstream: `Somebody cancelled it at the upstream, past the gateway. ${LOOK_IT_UP}`,
};

const WHY_CUT_SHORT: [RegExp, string][] = [
  [/^(max_(output_)?tokens|length)$/, "The answer reached its token limit. The caller can raise that limit."],
  [/^max_tool_calls$/, "The answer reached the request's max_tool_calls. The caller can raise that limit."],
  [/context_window/, "The model's context is full. The caller must shorten the history."],
  [/^(refusal|content_filter)$/, "The model or its filter declined. The caller may need to rephrase."],
  [
    /^compaction$/,
    "Nothing: the upstream compacted the history, and the caller goes on with its next request.",
  ],
];

export function adviceFor(run: Run): string | undefined {
  const { status, reason = "", outcome } = run;
  if (status === "cancelled") return forCancelled(run);
  if (status === "failed") return forFailed(run);
  if (outcome === "undelivered") return forUndelivered(run);
  if (outcome === "unconfirmed")
    return "If this stays, the replica that was sending the answer died, or Redis was away just then. Only the caller knows whether it has the answer.";
  if (outcome === "steered") return "Nothing: a newer turn of its conversation took its place.";
  if (outcome === "paused") return forPaused(run);
  if (outcome === "awaits_approval")
    return "Nothing here. The work goes on in a new run, once the caller sends its approval or refusal.";
  if (outcome === "awaits_tool")
    return "Nothing here. The work goes on in a new run, once the caller has run its tool and sends the result.";
  if (status === "incomplete")
    return (
      WHY_CUT_SHORT.find(([reasons]) => reasons.test(reason))?.[1] ??
      `The upstream stopped short, for the reason given. ${LOOK_IT_UP}`
    );
  return run.spans.at(-1)?.is === "gap" && status !== "completed"
    ? "No replica drives it. If none takes it over within a lease, search the log for “cannot take the run over”, and check that a replica has room."
    : undefined;
}

function forCancelled(run: Run): string {
  const by = run.cause?.cancelledBy;
  if (!by) return "The release that cancelled it did not record who asked. Search the log for this run.";
  return by === "no_reader" ? whyNoClient(run) : BY_CANCELLER[by];
}

function forUndelivered(run: Run): string {
  if (run.background)
    return "Its caller has not asked for it yet, and can by its id for as long as it is kept.";
  const isKept = run.erasedEarly === undefined;
  return `${whyNoClient(run)} ${isKept ? "The caller can still retrieve the answer by the run's id." : SEND_AGAIN}`;
}

/** For a run whose client's connection ended, and which no client came back to. */
function whyNoClient({ lostBy, marks, isModelApi }: Run): string {
  const happened = (kind: string) => marks.some((mark) => mark.kind === kind);
  const anEdge = "An edge would have kept the connection open.";
  if (lostBy === "gateway")
    return happened("handover")
      ? `A replica that shut down cut the client's connection, and the client did not come back. ${LONGER_DRAIN} ${anEdge}`
      : "The gateway ended the client's connection, for a shutdown or because Redis was away, and the client did not come back.";
  if (!lostBy && happened("takeover"))
    return `The client's connection died with a replica, and the client did not come back. ${FIND_DEATH} ${anEdge}`;
  return isModelApi
    ? `Its client closed the connection. ${CHECK_TIME_OUTS}`
    : `Its client closed the connection, and did not come back within THROUGHLINE_ABANDON_AFTER. ${CHECK_TIME_OUTS} Long runs can use background: true.`;
}

function forPaused({ cause: { pausedBy, upstreamStatus } = {} }: Run): string {
  const goesOn = "The caller has the paused message, and can go on by sending it back.";
  if (pausedBy === "max_pauses")
    return `The run reached THROUGHLINE_MAX_PAUSES. ${goesOn} Raise the setting to have the gateway go on for longer.`;
  if (pausedBy === "not_continuable")
    return `The paused message had a block that the gateway could not send back. ${goesOn}`;
  const why = pausedBy === "upstream_error" && upstreamStatus ? `status ${upstreamStatus}` : pausedBy;
  return `The follow-up to a pause failed (${why}). ${goesOn}`;
}

function forFailed(run: Run): string {
  const code = run.reason as ErrorCode;
  if (code === "upstream_error") return forUpstreamError(run);
  if (code === "upstream_interrupted") return forInterrupted(run);
  const forModels = run.isModelApi ? BY_CODE_FOR_MODELS[code] : undefined;
  return forModels ?? BY_CODE[code] ?? "Search the log for this run.";
}

function forInterrupted(run: Run): string {
  if (hasReattached(run))
    return `The stream broke, and the upstream had not kept the response, or kept it queued for longer than THROUGHLINE_IDLE_TIMEOUT. Check that it supports background mode. ${SEND_AGAIN}`;
  const stop = run.marks.findLast(
    ({ kind }) => kind === "interruption" || kind === "takeover" || kind === "handover",
  );
  const why = stop?.kind === "interruption" ? stop.detail : stop?.kind;
  const notMended = run.isModelApi
    ? "The break could not be mended."
    : "THROUGHLINE_ON_INTERRUPT is fail, or the leg could not be continued.";
  if (why === "handover")
    return `A shutdown cut the leg when its drain ran out. ${notMended} ${LONGER_DRAIN}`;
  if (why === "takeover") return `Its replica died in mid-leg. ${notMended} ${FIND_DEATH}`;
  if (why === "discarded")
    return `The stream broke, and the model's replies did not go on from the text that the client had. THROUGHLINE_HOLD=all needs no seam. ${SEND_AGAIN}`;
  if (why === "silence")
    return `The upstream was silent for longer than THROUGHLINE_IDLE_TIMEOUT. ${notMended} ${LOOK_IT_UP}`;
  if (!run.isModelApi || !stop) return `A leg broke off. ${notMended} ${SEND_AGAIN}`;
  return `The upstream's stream broke, and no mend was safe or got through in time. If the client had seen part of a call or a thought, a higher THROUGHLINE_HOLD helps. ${SEND_AGAIN}`;
}

function forUpstreamError(run: Run): string {
  const { upstreamStatus: status, refused } = run.cause ?? {};
  if (status === undefined)
    return `No status was recorded: the upstream kept closing the connection, or an earlier release ended the run. ${LOOK_IT_UP}`;
  if (status < 300)
    return `The upstream accepted the request, and then reported an error in its answer. ${LOOK_IT_UP}`;
  if (status === 401 || status === 403)
    return "The upstream refused the credential. Check the caller's key or token, and its permissions.";
  if (status === 404 && hasReattached(run))
    return `The upstream has lost the response: it accepted the request, and later did not know the id. Check that a balancer does not spread requests over servers that share no storage. ${LOOK_IT_UP}`;
  if (status === 404)
    return `Check the ${run.isModelApi ? "model" : "endpoint"}'s name, that it still exists, and the upstream's URL.`;
  if (status === 429)
    return `The upstream's rate limit or quota is reached. Send less or have it raised.${refused ? "" : " THROUGHLINE_RETRY_FOR sets how long a run under way waits."}`;
  if (status >= 500) return `The upstream failed or was away. Check its status. ${LOOK_IT_UP}`;
  if (hasReattached(run)) return `The upstream refused to give the rest of the response. ${LOOK_IT_UP}`;
  return `The upstream refused ${run.legs.length > 1 ? "a later leg" : "the request, and the caller has its message"}. ${LOOK_IT_UP}`;
}

function hasReattached({ legs }: Run): boolean {
  return legs.some(({ reattaches }) => reattaches !== undefined);
}
