/** An operator cancels a run, whoever made it and whichever replica drives it. */
import { setTimeout as sleep } from "node:timers/promises";
import { GatewayError } from "../../core/errors.ts";
import { isRunId } from "../../core/run/id.ts";
import { alreadyEnded, locate, NOT_FOUND } from "../../runtime/readers/run-handle.ts";
import type { StoreRuntime, StoreRuntimes } from "../../runtime/readers/store-runtime.ts";
import { readReport } from "../../store/outlines.ts";
import type { Logger } from "../../telemetry/log.ts";

const LOOK_EVERY = 100;

export async function cancelRun(runtimes: StoreRuntimes, id: string, log: Logger): Promise<void> {
  if (!isRunId(id)) throw NOT_FOUND;
  const handle = await locate(runtimes, id);
  const shared = runtimes.at(-1) as StoreRuntime;
  const report = handle ? undefined : await readReport(shared.replica.store.runs, shared.keyring, id);
  if (!handle && !report) throw NOT_FOUND;
  if (report?.endedAt !== undefined) throw alreadyEnded(report.status);
  log.info({ run: id }, "an operator cancels the run");
  await (report ? cancelUnstored(shared, id, report.replica) : handle?.cancel("operator"));
}

/** The store has only the run's report, so its replica is told directly. */
async function cancelUnstored({ replica, keyring, config }: StoreRuntime, id: string, owner: string) {
  await replica.askToCancel(owner, id);
  for (let left = 3 * config.lease; left > 0; left -= LOOK_EVERY) {
    await sleep(LOOK_EVERY);
    const { status = "running" } = (await readReport(replica.store.runs, keyring, id)) ?? {};
    if (status === "cancelled") return;
    if (status !== "running") throw alreadyEnded(status);
  }
  const message = "The run's replica has been told to cancel it, but has not answered yet.";
  throw new GatewayError({ code: "store_unavailable", message });
}
