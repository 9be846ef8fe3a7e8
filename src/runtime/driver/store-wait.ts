/**
 * How long a run waits for a store that hangs. Most runs wait for as long as the settings allow. Two wait
 * only briefly, and then go on without the store: a model's run with no edge and no idempotency key, whose
 * client gains little from the store, and a model's run that is being cancelled or failed.
 */

import { unlessStoreIsAway } from "../../core/errors.ts";
import type { RunState } from "../../core/log/state.ts";
import { promptly, whenSlow } from "../cluster/slow-store.ts";
import type { Assignment } from "./assignment.ts";
import type { LogWriter } from "./log-writer.ts";

export class StoreWait {
  private readonly isModelApi: boolean;
  private readonly canComeBack: boolean;
  private stopWatching?: () => void;

  constructor(
    { header, api }: Assignment,
    private readonly state: RunState,
    private readonly writer: LogWriter,
    private readonly onBypass: () => void,
  ) {
    this.isModelApi = api.protocol.isModelApi;
    this.canComeBack = header.join.keyed || header.spec.viaEdge === true;
  }

  get isBrief(): boolean {
    return this.isModelApi && (!this.canComeBack || this.state.pendingFailure !== undefined);
  }

  /** Has the writer bypass the store if the write in flight hangs and the run may wait only briefly. */
  watchWrite(): void {
    const { writer } = this;
    if (writer.beingWritten === undefined || writer.closed || !this.isBrief) return;
    this.stopWatching ??= whenSlow(() => {
      writer.bypassStore();
      this.onBypass();
    }, writer.beingWritten);
  }

  /** Call when the watched write has finished, or no longer matters. */
  forgetWrite(): void {
    this.stopWatching?.();
    this.stopWatching = undefined;
  }

  /** Resolves when a call to the store has ended, or the run has waited long enough. The call must not reject. */
  async for(call: Promise<unknown>): Promise<void> {
    if (!this.isBrief) await call;
    else if (!this.writer.hurried) await promptly(call).catch(unlessStoreIsAway);
  }
}
