/**
 * Why a request on a protocol's route gets no protection, or loses it. The names are in metrics and in the
 * header `x-throughline-unprotected`. The log and the operator page show each with its remedy.
 */

export const REMEDIES = {
  bypass: "The client sent x-throughline-bypass. Have it leave that header out.",
  protocol_off: "THROUGHLINE_PROTOCOLS leaves this protocol out. Add it there.",
  endpoint_not_listed: "THROUGHLINE_ENDPOINTS does not match the endpoint or model. Add it there.",
  signed:
    "A SigV4 signature covers the host, so AWS refuses it through a proxy. Have the client use an API key.",
  websocket: "The gateway does not read WebSockets. Have the client stream over HTTP.",
  unrecognised: "The body is not a request that this protocol can continue. Check the client's API and path.",
  not_streaming:
    "The request does not stream, so its SDK retries it. To protect it, stream it, send an Idempotency-Key or use an edge.",
  several_choices: "Several choices cannot be joined from two attempts. Ask for one choice in each request.",
  speech: "Speech cannot be joined from two attempts. Only requests for text are protected.",
  stored_completion:
    "After a mend, the vendor would have stored half of this chat completion. Leave out store: true.",
  upstream_state:
    "A thread, conversation or hosted agent would keep each attempt. Send the whole history, or allow store: true for Responses.",
  own_background: "The client asked for background mode, and resumes by itself. Nothing needs doing.",
  background_off: "THROUGHLINE_BACKGROUND is never. Change it, or have the client send store: false.",
  no_background_mode: "This kind of upstream has no background mode. Have the client send store: false.",
  no_evidence:
    "No reply has shown yet that the vendor stores this caller's responses. Send store: true, or set THROUGHLINE_BACKGROUND=always.",
  not_stored: "The vendor does not store this caller's responses. Have the client send store: false.",
  background_ignored:
    "The upstream ignores background mode, so nothing can be re-attached to. Have the client send store: false.",
  upstream_refused:
    "The upstream refused the request with the gateway's additions, so it was sent again as it came. Run throughline probe.",
  relayed:
    "The gateway could not follow the upstream's events, and only passed them on. Run throughline probe.",
  too_large:
    "The body is past THROUGHLINE_MAX_BODY_SIZE, or too large to parse. Raise that limit, or the heap.",
  too_deep: "The body nests deeper than THROUGHLINE_MAX_JSON_DEPTH. Raise that limit.",
  unreadable_encoding:
    "The body's content-encoding is unknown or does not fit it. Send it plain, or with gzip.",
  no_memory: "The replica's memory was taken by other runs. Add replicas, or raise the heap.",
  no_slot: "The replica had THROUGHLINE_MAX_RUNS runs. Add replicas, or raise that limit.",
  store_away: "Redis was away, or the store was full. The log's Redis failed line has the cause.",
};

export type Unprotected = keyof typeof REMEDIES;

export const UNPROTECTED_REASONS = Object.keys(REMEDIES) as Unprotected[];
