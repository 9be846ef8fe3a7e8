/** What the operator API answers. The page imports these too, so nothing here may need Node's types. */
import type { ErrorCode } from "../../core/errors.ts";
import type { FinalStatus, Report } from "../../core/log/format.ts";

export type Counts = Record<"live" | FinalStatus, number>;

export type RunRow = Omit<Report, "legs" | "marks" | "spans">;
export type Row = RunRow | { id: string; unreadable: ErrorCode };
/** Only the id, if the run is no longer stored or the store is away. */
export type HeldRow = Row | { id: string };

/** `GET /api/runs`. `replicas` and `counts` are `null` while Redis is away. */
export interface RunList {
  now: number;
  /** The replica that answered. */
  replica?: string;
  store: { kind: "Redis" | "in-process"; up: boolean };
  upstreams: string[];
  replicas: { id: string; alive: boolean; runs: number }[] | null;
  counts: Counts | null;
  /** Runs of an earlier release, runs that this replica's filters cannot find, and runs that Redis has lost. */
  uncounted: { earlier: number; unsearchable: number; onlyHere: number };
  runs: Row[];
  held: HeldRow[];
  next: string | null;
}

/** `GET /api/runs/:id` */
export interface RunDetail extends Report {
  now: number;
  /** `report`: the run itself has been erased. `driver`: the store is away or has lost the run. */
  source: "log" | "report" | "driver";
  advice?: string;
}
