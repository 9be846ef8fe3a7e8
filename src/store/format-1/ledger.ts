/** The state that format 1 stored beside its frames, as changes to some records, tables and texts. */
import type { Failure } from "../../core/errors.ts";
import type { JsonObject } from "../../core/json/value.ts";
import type { Leg, Mark, Retry, Stage } from "../../core/log/format.ts";
import type { Phase } from "../../core/log/state.ts";
import type { LegNotes } from "../../protocols/supervisor/notes.ts";
import type { HistoryField } from "../../protocols/supervisor/options.ts";

/** Every entry holds these records in full. */
export interface LedgerRecords {
  run: {
    phase: Phase;
    began: boolean;
    opened: boolean;
    worked: boolean;
    stalls: number;
    retry?: Retry;
    notBefore: number;
    steeredAt?: number;
    end?: { at: number; reason?: string };
  };
  outbox: { next: number; named: boolean };
  items: { count: number; leg: number; upstreamIndexes: boolean; breakDue?: boolean };
  lifecycle: { sent: string[]; usage?: JsonObject };
  reading: {
    seen: LegNotes & { checkpoint?: string; itemsAtCheckpoint?: number; finishedItems: number };
    sendsDone: boolean;
    speaksResponses?: boolean;
  };
  steps: { highest?: number };
  field: { field: HistoryField; settled: boolean; firstRefusal?: Failure };
}

export interface LedgerItem {
  type: string;
  id?: string;
  upstreamId?: string;
  announced?: string;
  indexed: boolean;
  step?: number;
  parts: (Stage | "none")[];
}

interface Tables {
  legs: Map<number, Leg>;
  marks: Map<number, Mark>;
  /** By leg: the `databricks_output` of an event that the client was not shown. */
  hidden: Map<number, string>;
  open: Map<number, LedgerItem>;
  /** Finished items as the client saw them, and in `history` as the upstream wrote them. */
  output: Map<number, string>;
  history: Map<number, { index: number; text: string; hidden?: true }>;
  ids: Map<string, number>;
  calls: Map<string, number | null>;
  approved: Map<string, true>;
  asked: Map<string, true>;
  kept: Map<"response" | "terminal" | "custom_outputs" | "databricks_output", string>;
}

export interface Changes {
  records: LedgerRecords;
  /** A row without a value was deleted. */
  rows: [table: keyof Tables, key: unknown, value?: unknown][];
  /** Appended to the text of `<item>.<part>`. One without text was deleted. */
  texts: [key: string, appended?: string][];
}

export class Ledger {
  records = {} as LedgerRecords;
  readonly texts = new Map<string, string>();
  private readonly tables = new Map<keyof Tables, Map<unknown, unknown>>();

  table<Name extends keyof Tables>(name: Name): Tables[Name] {
    if (!this.tables.has(name)) this.tables.set(name, new Map());
    return this.tables.get(name) as Tables[Name];
  }

  apply({ records, rows, texts }: Changes): void {
    this.records = records;
    for (const [name, key, value] of rows) {
      const table: Map<unknown, unknown> = this.table(name);
      if (value === undefined) table.delete(key);
      else table.set(key, value);
    }
    for (const [key, appended] of texts) {
      if (appended === undefined) this.texts.delete(key);
      else this.texts.set(key, (this.texts.get(key) ?? "") + appended);
    }
  }
}
