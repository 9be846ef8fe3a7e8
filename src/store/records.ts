/**
 * What is stored of a run, and how each part is sealed. Any change but a new optional field, which
 * every reader can do without, is a new stored format.
 */
import type { Changes } from "../json/ledger.ts";
import type { Fingerprint } from "../run/fingerprint.ts";
import type { Ending, HeaderMap, RunSpec } from "../run/spec.ts";
import type { TurnRecord } from "../supervisor/turns.ts";
import type { Sealer } from "./keyring.ts";

/** Kept for as long as the run is. */
export interface Header {
  spec: RunSpec;
  /** The upstream's name. Release 0.1.0 stored none, and did not count API keys as part of the caller. */
  upstream?: string;
  /** Keyed hashes: of the credentials that made the run, and of the user behind them if known. */
  caller: { credentials: string; user?: string };
  /** `store: false`. */
  ephemeral: boolean;
  /** Whether its conversation has a name under which the gateway keeps the history. */
  named: boolean;
  /** A hash of the path and the body. */
  digest: string;
  /** A hash of each header and cookie that it came with. */
  fingerprint?: Fingerprint;
  /** Where it is listed for retries. `keyed` means by an `Idempotency-Key`. */
  join: { key: string; keyed: boolean };
}

/** The first leg, less its credential. */
export interface StoredRequest {
  path: string;
  headers: HeaderMap;
  body: string;
}

/** The headers that say who is asking. */
export type Credential = Record<string, string>;

/** One write to a run's log. */
export interface Entry {
  /** Its frames, as `responses/packed.ts` has them. */
  packed: string;
  /** The last sequence number given out, in this entry or before. */
  cursor: number;
  /** Whether the client's stream has begun. */
  opened: boolean;
  changes: Changes;
  ending?: Ending;
  /** Entries before this one were lost, so the log cannot be streamed past them. */
  afterGap?: true;
}

interface Slots {
  header: Header;
  request: StoredRequest;
  credential: Credential;
  /** Other credentials that the same user has shown since, the newest first. */
  spares: Credential[];
  turn: TurnRecord;
}

export class Records {
  constructor(private readonly sealer: Sealer) {}

  seal<S extends keyof Slots>(slot: S, value: Slots[S]): Buffer {
    return this.sealer.seal(slot, JSON.stringify(value));
  }

  open<S extends keyof Slots>(slot: S, sealed: Buffer): Slots[S] {
    return JSON.parse(this.sealer.open(slot, sealed)) as Slots[S];
  }

  /** The frames follow the JSON on a line of their own, which spares escaping every quote in them. */
  sealEntry(index: number, { packed, ...rest }: Entry): Buffer {
    return this.sealer.seal(`entry/${index}`, `${JSON.stringify(rest)}\n${packed}`);
  }

  openEntry(index: number, sealed: Buffer): Entry {
    const text = this.sealer.open(`entry/${index}`, sealed);
    const cut = text.indexOf("\n");
    return { ...(JSON.parse(text.slice(0, cut)) as Omit<Entry, "packed">), packed: text.slice(cut + 1) };
  }
}
