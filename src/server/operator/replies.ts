/** What the operator API answers. The page imports these too, so nothing here may need Node's types. */
import type { ErrorCode } from "../../core/errors.ts";
import type { FinalStatus, Report, Rescue } from "../../core/log/format.ts";
import type { ClientEnding } from "../../core/log/outcome.ts";

export type Counts = Record<"live" | FinalStatus, number>;

export type RunRow = Omit<Report, "legs" | "marks" | "spans" | "view" | "turns"> & ClientEnding;
export type Row = RunRow | { id: string; unreadable: ErrorCode };
/** Only the id, if the run is no longer stored or the store is away. */
export type HeldRow = Row | { id: string };

export interface ReplicaRow {
  id: string;
  alive: boolean;
  /** `stopped`: it shut down in good order. `lapsed`: it stopped renewing its lease. */
  state: "serving" | "draining" | "stopped" | "lapsed";
  /** The live runs that it drives or, if it has lapsed, that still wait for a takeover. */
  runs: number;
  /** The runs that only this replica lists and counts, because Redis was away or lost them. */
  runsInMemory: number;
}

/** `GET /api/runs`. `replicas` and `counts` are `null` while Redis is away. */
export interface RunList {
  now: number;
  /** The replica that answered. */
  replica?: string;
  store: { kind: "Redis" | "in-process"; up: boolean };
  upstreams: string[];
  replicas: ReplicaRow[] | null;
  counts: Counts | null;
  /** Runs of an earlier release, runs that this replica's filters cannot find, and runs that Redis has lost. */
  uncounted: { earlier: number; unsearchable: number; onlyHere: number };
  runs: Row[];
  held: HeldRow[];
  next: string | null;
}

/** `GET /api/runs/:id` */
export interface RunDetail extends Report, ClientEnding {
  now: number;
  /** As `THROUGHLINE_PROTOCOLS` names it. */
  protocol?: string;
  isModelApi: boolean;
  /** Why the run is not kept for the whole retention, if it is not. `protocol`: no run of its protocol is. */
  erasedEarly?: "refused" | "protocol" | "store_false";
  /** `report`: the run itself has been erased. `driver`: the store is away or has lost the run. */
  source: "log" | "report" | "driver";
  advice?: string;
}

/** `GET /api/runs/:id`, for an id that is not the run's own. Several runs may share such an id. */
export interface FoundRun extends RunDetail {
  /** The next newest runs that have the same id. `more` says that there are older runs still. */
  sameId?: { runs: Row[]; more: boolean };
}

/** What the fleet has done from `since` until now. A run counts when it ends. */
export interface Period
  extends Record<"protected" | "rescued" | "failed" | "refused" | "unprotected", number> {
  since: number;
  rescues: Partial<Record<Rescue, number>>;
  /** `runs` of the `requests` lost their protection. The others were passed through, and made no run. */
  reasons: Record<string, { requests: number; runs: number }>;
  tokens: { total: number; extra: number };
  /** Attempts that reported no tokens. */
  unreported: { total: number; extra: number };
}

/** `GET /api/accounts` */
export interface AccountsReply {
  now: number;
  /** Redis is away, so the figures are only those of the replica that answered. */
  onlyHere: boolean;
  /** Runs that ended before this are still counted, but no longer stored. */
  keptSince: number;
  hour: Period;
  day: Period;
  remedies: Record<string, string>;
}
