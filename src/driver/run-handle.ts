/** What can be done to a run by its id, whichever replica drives it. */
import { setTimeout as sleep } from "node:timers/promises";
import { GatewayError, hasCode } from "../errors.ts";
import { member, patch, Raw } from "../json/text.ts";
import { placeOf } from "../run/conversation.ts";
import type { Delivery } from "../run/join.ts";
import { Run } from "../run/run.ts";
import { type Ending, wasRefused } from "../run/spec.ts";
import type { Header } from "../store/records.ts";
import type { StoredRun } from "../store/store.ts";
import type { Caller } from "../upstream/auth.ts";
import type { Driver } from "./driver.ts";
import { replay } from "./replay.ts";
import type { Replica } from "./replica.ts";

export interface Standing {
  response: string;
  ending?: Ending;
  /** What the upstream called its last response. */
  upstreamId?: string;
}

const LONGEST_CANCEL_POLL = 250;

export const NOT_FOUND = new GatewayError({
  code: "response_not_found",
  message: "No such response. It may have expired.",
});

export class RunHandle {
  constructor(
    readonly replica: Replica,
    readonly header: Header,
  ) {}

  get id(): string {
    return this.header.spec.id;
  }

  belongsTo(caller: Caller): Promise<boolean> {
    return this.replica.callers.owns(caller, this.header);
  }

  /** Also counts as reading the run, so that polling keeps it from being abandoned. */
  async standing(): Promise<Standing> {
    const detached = this.detachedDriver()?.run;
    if (detached) return standingOf(detached);

    const stored = await this.inspect();
    const standing = stored.ended ? await this.lastWord(stored) : await this.soFar(stored);
    const waiting = { pending_input_count: placeOf(this.id, stored.queue).waiting };
    const throughline = new Raw(patch(member(standing.response, "throughline") ?? "{}", waiting));
    return { ...standing, response: patch(standing.response, { throughline }) };
  }

  /** Returns once the run has ended, which waits for a takeover if its driver is dead. */
  async cancel(): Promise<Standing> {
    const driver = this.replica.drivers.get(this.id);
    const stored = this.detachedDriver() ? Promise.resolve() : this.cancelThroughStore();
    // A driver here need not wait for the store to stop the agent.
    driver?.cancel();
    const standing = await stored
      .then(() => this.standing())
      .catch((error) => this.cancelledAlone(driver, error));
    if (standing.ending?.status === "cancelled") return standing;
    throw new GatewayError({
      code: "run_already_ended",
      message: `The run has already ended as ${standing.ending?.status}.`,
    });
  }

  async delete(): Promise<void> {
    if (this.detachedDriver() || !(await this.inspect()).ended) {
      throw new GatewayError({ code: "run_in_progress", message: "The run has not ended. Cancel it first." });
    }
    const { replica, id } = this;
    await replica.briefly(() => replica.store.runs.erase(id, { turn: true, conversation: true }));
    await this.unlist();
  }

  /** The ending has been written to a client, which does not prove that it arrived. */
  async delivered(ending: Ending): Promise<void> {
    // Whoever joined it before it was refused has yet to read the ending.
    if (wasRefused(ending)) return this.unlist();
    const { replica, id } = this;
    const { ephemeral, named, join } = this.header;
    await this.setDelivery({ state: "delivered" });
    if (!ephemeral) return;
    const time = replica.services.config.abandonAfter;
    await replica.briefly(() =>
      replica.store.runs.keep(id, { bound: "at_most", time, conversation: !named }),
    );
    await (join.keyed
      ? replica.briefly(() => replica.store.joins.add(join.key, id, time, true))
      : this.unlist());
  }

  /** With `expected`, only if nobody has changed it since. */
  setDelivery(delivery: Delivery, expected?: string): Promise<boolean> {
    const swap = () => this.replica.store.runs.swapDelivery(this.id, expected, JSON.stringify(delivery));
    return this.replica.briefly(swap);
  }

  private async cancelThroughStore(): Promise<void> {
    const { replica, id } = this;
    const deadline = Date.now() + 3 * replica.services.config.lease;
    await replica.briefly(() => replica.store.runs.amend(id, { cancelled: true }));
    for (let pause = 1; !(await this.inspect()).ended; pause = Math.min(pause * 2, LONGEST_CANCEL_POLL)) {
      if (Date.now() > deadline) {
        const message = "The cancellation is stored, but no replica has acted on it yet.";
        throw new GatewayError({ code: "store_unavailable", message });
      }
      await replica.poke(id);
      await sleep(pause);
    }
  }

  /** The store is away. It is told when it is back, in case another replica has taken the run over by then. */
  private cancelledAlone(driver: Driver | undefined, error: unknown): Standing {
    if (!driver?.run.ending || !hasCode(error, "store_unavailable")) throw error;
    const { replica, id } = this;
    if (driver.run.ending.status === "cancelled") {
      const tell = () => replica.store.runs.amend(id, { cancelled: true }).then(() => replica.poke(id));
      replica.chore(replica.persist(tell));
    }
    return standingOf(driver.run);
  }

  private unlist(): Promise<void> {
    return this.replica.briefly(() => this.replica.store.joins.remove(this.header.join.key, this.id));
  }

  private async soFar(stored: StoredRun): Promise<Standing> {
    const { replica, id } = this;
    const driver = replica.drivers.get(id);
    // Replaying the log is the long way round when its driver is here and holds nothing back.
    if (driver?.journal.caughtUp && stored.fence.replica === replica.id) return standingOf(driver.run);
    const { ledger } = await replay(replica.store.runs, id, replica.recordsOf(id));
    const run = new Run(this.header.spec, replica.services.config, ledger);
    return run.state.phase === "ended" ? this.lastWord(await this.inspect()) : standingOf(run);
  }

  private async lastWord({ length }: StoredRun): Promise<Standing> {
    const [last] = (await this.replica.store.runs.read(this.id, length - 1))?.entries ?? [];
    if (!last) throw NOT_FOUND;
    const ending = this.replica.recordsOf(this.id).openEntry(length - 1, last).ending as Ending;
    return { response: ending.response, ending, upstreamId: ending.upstreamId };
  }

  private async inspect(): Promise<StoredRun> {
    const stored = await this.replica.briefly(() => this.replica.store.runs.inspect(this.id, true));
    if (!stored) throw NOT_FOUND;
    return stored;
  }

  private detachedDriver(): Driver | undefined {
    const driver = this.replica.drivers.get(this.id);
    return driver?.journal.detached ? driver : undefined;
  }
}

export function handleOf(replica: Replica, id: string, stored: StoredRun): RunHandle {
  return new RunHandle(replica, replica.recordsOf(id).open("header", stored.header));
}

function standingOf(run: Run): Standing {
  return { response: run.ending?.response ?? run.snapshot(), ending: run.ending, upstreamId: run.upstreamId };
}
