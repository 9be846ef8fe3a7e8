/** Every error code a client can see, with its HTTP status when nothing has been sent yet. */
export const STATUS_OF = {
  invalid_request: 400,
  request_too_deep: 400,
  previous_response_not_found: 400,
  item_not_found: 400,
  conversation_history_missing: 400,
  run_in_progress: 400,
  run_already_ended: 400,
  invalid_api_key: 401,
  credential_refused: 401,
  endpoint_not_allowed: 403,
  response_not_found: 404,
  upstream_not_found: 404,
  conversation_locked: 409,
  conversation_fork_not_supported: 409,
  last_input_id_precondition_failed: 412,
  request_too_large: 413,
  idempotency_key_reused: 422,
  steering_queue_full: 429,
  internal_error: 500,
  secret_mismatch: 500,
  stored_data_unreadable: 500,
  upstream_unreachable: 502,
  pool_unreachable: 502,
  service_credentials_failed: 502,
  too_many_runs: 503,
  store_unavailable: 503,
  identity_unavailable: 503,
  gateway_restarting: 503,

  // These end a run. They are 400 because clients retry a 5xx, which would repeat the run's work.
  upstream_error: 400,
  upstream_invalid_response: 400,
  upstream_interrupted: 400,
  credential_expired: 400,
  outcome_unknown: 400,
  too_many_legs: 400,
  too_many_interruptions: 400,
  no_progress: 400,
  run_timeout: 400,
  history_too_large: 400,
  event_too_large: 400,
  run_too_large: 400,
  run_cancelled: 400,
  run_log_lost: 400,
} as const;

export type ErrorCode = keyof typeof STATUS_OF;

export const CANCELLERS = ["caller", "operator", "no_reader", "upstream"] as const;
export type Canceller = (typeof CANCELLERS)[number];

/** What went wrong, as plain data that can be stored with a run. */
export interface Failure {
  code: ErrorCode;
  /** May quote the upstream or the request, so it goes to the caller and never to a log. */
  message: string;
  param?: string;
  /** The upstream's own code, which the client sees in place of ours. */
  upstreamCode?: string;
  /** Only operators see this and `cancelledBy`. An error inside a stream has the status 200. */
  upstreamStatus?: number;
  cancelledBy?: Canceller;
  /** The run was withdrawn before it began, so its request can safely be sent again. No client sees this. */
  withdrawn?: true;
}

export class GatewayError extends Error implements Failure {
  readonly code: ErrorCode;
  readonly param?: string;

  constructor({ code, message, param }: Failure, cause?: unknown) {
    super(message, { cause });
    this.code = code;
    this.param = param;
  }
}

export function hasCode(error: unknown, code: ErrorCode): error is GatewayError {
  return error instanceof GatewayError && error.code === code;
}

/** Whether a stored value cannot be opened: its secret is missing, it was altered, or its format is newer. */
export function isUnreadable(error: unknown): error is GatewayError {
  return hasCode(error, "secret_mismatch") || hasCode(error, "stored_data_unreadable");
}

/** A `catch` handler for an optional call to the store. It rethrows every error but `store_unavailable`. */
export function unlessStoreIsAway(error: unknown): undefined {
  if (!hasCode(error, "store_unavailable")) throw error;
  return undefined;
}

export function failureOf(error: unknown): Failure {
  if (error instanceof GatewayError) return { code: error.code, message: error.message, param: error.param };
  return { code: "internal_error", message: "The gateway hit an internal error. Its log has the details." };
}

export function isRetryable(status: number): boolean {
  return status === 429 || status === 502 || status === 503;
}

function typeOf(status: number): string {
  if (status === 401) return "authentication_error";
  if (status === 403) return "permission_error";
  if (status === 409) return "conflict";
  if (status === 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

/** OpenAI's error shape and Databricks' in one object, so that either kind of client finds its fields. */
export function errorBody(failure: Failure) {
  const { message, param = null } = failure;
  const code = failure.upstreamCode ?? failure.code;
  return {
    error: { type: typeOf(STATUS_OF[failure.code]), code, message, param },
    error_code: failure.upstreamCode ?? code.toUpperCase(),
    message,
  };
}
