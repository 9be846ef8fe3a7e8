/**
 * Puts a live run into the operator's index of ids. The write that lists a run as ended indexes all its ids
 * anyway, so this class waits before it writes: a short run then costs the store no further command.
 */
import type { HeaderMap } from "../../core/log/format.ts";
import { isRequestId } from "../../core/log/shapes.ts";
import { shortIdOf } from "../../core/run/id.ts";
import type { Run } from "../../core/run/run.ts";
import { requestIdsIn } from "../../upstream/headers.ts";
import type { SharedParts } from "./parts.ts";

const DELAY = 2000;

export interface IndexedRun {
  readonly run: Run;
  readonly live: boolean;
  /** The upstream's headers that the run's clients get. */
  readonly upstreamHeaders?: HeaderMap;
}

/** The log has one request id for each request, but the headers that a client got may have had more. */
export function upstreamIdsOf({ run, upstreamHeaders = {} }: IndexedRun): string[] {
  return [...new Set([...run.state.upstreamIds.all(), ...requestIdsIn(upstreamHeaders).filter(isRequestId)])];
}

export class IdIndexer {
  private indexed?: Set<string>;
  /** How many ids the log had at the last write. The first write is due even with none, for the short id. */
  private idsInLog = -1;
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly parts: SharedParts,
    private readonly owner: IndexedRun,
  ) {}

  /** Call whenever the run may have got a new id. */
  check(): void {
    const { run, live } = this.owner;
    if (this.timer || !live || run.state.upstreamIds.size === this.idsInLog) return;
    this.timer = setTimeout(() => this.write(), DELAY);
  }

  stop(): void {
    clearTimeout(this.timer);
  }

  private write(): void {
    const { replica, lists, config } = this.parts;
    const { owner, indexed } = this;
    const { spec, state } = owner.run;
    const ids = [shortIdOf(spec.id), ...upstreamIdsOf(owner)];
    const fresh = ids.filter((id) => !indexed?.has(id));
    this.timer = undefined;
    this.indexed = new Set(ids);
    this.idsInLog = state.upstreamIds.size;
    const add = async () =>
      owner.live ? replica.store.catalog.open(replica.id, lists.additionOf(spec, fresh)) : undefined;
    replica.inBackground(replica.retry(add, config.storePatience));
  }
}
