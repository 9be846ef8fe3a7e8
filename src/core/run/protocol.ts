/** A protocol: an API whose requests can become runs. Each folder in `src/protocols/` exports one. */

import type { Failure } from "../errors.ts";
import type { RequestBody } from "../json/request-body.ts";
import type { Json, RunSpec, TurnRecord } from "../log/format.ts";
import type { RunLog } from "../log/recorder.ts";
import type { View } from "../log/view.ts";
import type { Admission, Candidate, Declined } from "./admission.ts";
import type { Legs, UpstreamReply } from "./legs.ts";

/** The largest request that can become a run, and the largest follow-up. */
export interface Sizes {
  maxBodyBytes: number;
  maxHistoryBytes: number;
}

export interface Protocol<Settings> {
  /** The kind of upstream whose main API this is. On paths of no protocol, that kind's clients are taken to speak it. */
  ownKind: string;
  /** Whether it is a model's API. Its clients are served well enough with no gateway, so they must never get less. */
  isModelApi: boolean;
  /** The request's field that holds its history. Without `skimmedFields` it is not parsed, and may not be valid JSON. */
  historyField: string;
  /** Set if `admit` must have valid JSON, and looks at these fields of the history's items. See `Skimming`. */
  skimmedFields?: string[];
  /** The defaults, which the settings may replace. */
  sizes: Sizes;
  /**
   * Its views, by the names that runs store. Readers render a stored run again, so a view whose frames
   * would change needs a new name, and the old name stays. So does a run that follows new rules: an
   * earlier release leaves a run alone only if it does not know the view.
   */
  views: Record<string, View>;

  /** Whether a POST to this path may become a run. Any other is passed through with its body unread. */
  isRoute(path: string, settings: Settings): boolean;
  /** Whether the path would be a route, if `THROUGHLINE_ENDPOINTS` listed the endpoint that it names. */
  isUnlistedRoute?(path: string, settings: Settings): boolean;
  admit(candidate: Candidate, settings: Settings): Admission | Declined;
  /** `firstLeg` is the body that `admit` gave. After a takeover, the log holds what earlier drivers read. */
  start(spec: RunSpec, firstLeg: RequestBody, log: RunLog, settings: Settings): Legs;
  /** One of the gateway's own errors, in the shape that this protocol's clients read. */
  errorBody(failure: Failure): object;

  /** For a protocol that holds conversations: the items that a run was given, from its first leg or its turn. */
  inputOf?(spec: RunSpec, own: string | TurnRecord, earlier: TurnRecord[]): Json[];
  /** For a protocol that gives items ids of the gateway's own: the run that such an id belongs to. */
  runOfItem?(itemId: string): string | undefined;
  /** For an upstream that stores responses: the id of the one that a path names. */
  responseIdIn?(path: string, settings: Settings): string | undefined;
  /** For an own kind that refuses a credential with other replies than 401. */
  refusesCredential?(reply: UpstreamReply): boolean;
}
