/**
 * For how long a run waits for its store. With no edge and no key, a model's client gains little from
 * the store, so its run goes on without it once a write hangs. Nor must the cancel of a response wait.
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
    private readonly onHurried: () => void,
  ) {
    this.isModelApi = api.protocol.isModelApi;
    this.canComeBack = header.join.keyed || header.spec.viaEdge === true;
  }

  get isBrief(): boolean {
    return this.isModelApi && (!this.canComeBack || this.state.pendingFailure !== undefined);
  }

  /** Hurries the writer if its write in flight hangs. */
  watchWrite(): void {
    const { writer } = this;
    if (writer.beingWritten === undefined || writer.closed || !this.isBrief) return;
    this.stopWatching ??= whenSlow(() => {
      writer.hurry();
      this.onHurried();
    }, writer.beingWritten);
  }

  /** That write has landed, or no longer matters. */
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
