/** Which requests become runs, and what they ask for. Each protocol decides that for its own. */

import { GatewayError } from "../errors.ts";
import type { RequestBody } from "../json/request-body.ts";
import type { JsonObject } from "../json/value.ts";
import type { RunSpec } from "../log/format.ts";
import type { Output } from "../log/output.ts";
import type { Policy, TurnRequest } from "./conversation.ts";
import type { Unprotected } from "./unprotected.ts";

/** What is known of a kind of upstream, from `config/kinds.ts`. */
export interface ServerTraits {
  /** Its `/responses` and `/invocations` lead to agents with checkpoints, and `model` names an endpoint. */
  hasServingEndpoints?: true;
  /** It continues a last assistant message when it is told to, as if it had just written that text. */
  continuesPrefix?: true;
  /** It ignores or refuses `background`. */
  lacksBackgroundMode?: true;
}

export interface AdmissionSettings {
  kind: string;
  server: ServerTraits;
  endpoints: string[];
  steering: Policy | "off";
}

export interface Candidate {
  path: string;
  /** The body as the client sent it. */
  sent: RequestBody;
  /** Its fields. Reading a field may parse it, so ask `sent` about the protocol's `historyField`. */
  body: JsonObject;
  /** Whether its client could come back for the run after a break, through an edge or by a key. */
  canComeBack: boolean;
  header(name: string): string | undefined;
}

export interface Turn extends TurnRequest {
  /** The name that the client gave the conversation. */
  conversation?: string;
  /** All that must agree for two requests to mean the same named conversation, besides the caller. */
  scope?: (string | null)[];
  suppliesHistory: boolean;
}

export interface Background {
  /** True if only an earlier response can show that the vendor stores this caller's responses. */
  needsEvidence: boolean;
  /** Whether the client itself asked for a stream. */
  streams: boolean;
  /** Whether this response or event says that the vendor stores it. Undefined if it does not say. */
  isStored(json: string): boolean | undefined;
}

export interface Admission extends Pick<RunSpec, "view" | "options" | "model" | "background"> {
  firstLeg: RequestBody;
  stream: boolean;
  /** Whether the run is erased soon after its delivery. */
  ephemeral: boolean;
  /** Whether a model may pause this turn. Its finished legs are then worth keeping for a retry. */
  mayPause?: boolean;
  /** Set if the request is a turn of a conversation. */
  turn?: Turn;
  /** Besides the view, what a retry must agree on to be shown the same run. */
  variant?: string;
  /** The earlier runs whose items the request names. `resolve` puts those items into the request. */
  references?: {
    runs: string[];
    resolve(found: Map<string, Output>): Pick<Admission, "firstLeg" | "options">;
  };
  /** Set if the gateway has turned the upstream's background mode on. */
  inBackground?: Background;
  /** Whether this refusal of the first leg means that the client's own request is better passed through. */
  passesThroughOn?(status: number, body: string): boolean;
}

/**
 * The request is to be passed through, for this reason. There is no reason if the request has no answer that
 * could need protection, as when it only counts tokens.
 */
export type Declined = Unprotected | undefined;

const LONGEST_NAME = 128;

/** Whether `THROUGHLINE_ENDPOINTS` lets requests to this model or endpoint become runs. */
export function isProtected(name: string, { server, endpoints }: AdmissionSettings): boolean {
  return !server.hasServingEndpoints || matchesEndpoint(name, endpoints, "i");
}

/** Globs know `*` and `?`. */
export function matchesEndpoint(name: string, globs: string[], flags = ""): boolean {
  // Matching takes more than linear time, and no endpoint's name is this long.
  if (name.length > LONGEST_NAME) return false;
  return globs.some((glob) => {
    const pattern = glob
      .replace(/[.+^${}()|[\]\\]/g, "\\$&")
      .replaceAll("?", ".")
      .replace(/\*+/g, ".*");
    return new RegExp(`^${pattern}$`, `s${flags}`).test(name);
  });
}

export function choiceIn<const T extends string>(
  candidate: Candidate,
  header: string,
  options: T[],
): T | undefined {
  const value = candidate.header(header)?.trim().toLowerCase();
  const chosen = options.find((option) => option === value);
  if (chosen || !value) return chosen;
  const message = `The header ${header} must be one of: ${options.join(", ")}.`;
  throw new GatewayError({ code: "invalid_request", message, param: header });
}
