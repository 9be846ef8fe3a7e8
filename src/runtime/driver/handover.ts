/** When and how a replica that is shutting down gives one run to another replica. */
import type { Run } from "../../core/run/run.ts";
import { handOver } from "../cluster/takeovers.ts";
import type { Assignment } from "./assignment.ts";
import type { DriverParts } from "./parts.ts";
import type { RunKeeper } from "./run-storage.ts";

export interface HandoverOwner {
  readonly run: Run;
  readonly hasOpenLeg: boolean;
  readonly hasReader: boolean;
  readonly isAheadOfStore: boolean;
  readonly drainIsOver: boolean;
}

export class Handover {
  constructor(
    private readonly parts: DriverParts,
    private readonly assignment: Assignment,
    private readonly storage: RunKeeper,
    private readonly owner: HandoverOwner,
  ) {}

  get isPossible(): boolean {
    const { store, lease } = this.parts.replica;
    return store.shared && !this.owner.isAheadOfStore && (lease.healthy || !this.storage.waitsBriefly);
  }

  get isDue(): boolean {
    return (this.owner.drainIsOver || this.isGoodMoment) && this.isPossible;
  }

  /** Lets any replica claim the run. All of the run must be stored by now. */
  async release(): Promise<void> {
    const { replica, monitor, successors } = this.parts;
    const { header, fence } = this.assignment;
    await handOver(replica, header.spec.id, fence);
    monitor.handedOver(header.spec);
    replica.inBackground(successors.announce());
  }

  /**
   * The end of the drain might cut a leg short, so the run leaves as soon as there is nothing to cut: between
   * legs, or while the upstream keeps the work. Its readers on this replica then follow the log.
   */
  private get isGoodMoment(): boolean {
    const { replica, successors } = this.parts;
    if (replica.status !== "draining") return false;
    const { run, hasOpenLeg, hasReader } = this.owner;
    const nothingToCut = !hasOpenLeg || (run.legs.remote?.isWorking === true && !run.state.pendingFailure);
    return nothingToCut && (!hasReader || successors.mayExist);
  }
}
