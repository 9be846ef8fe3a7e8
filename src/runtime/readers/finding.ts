/** Finds a run by its id. */
import type { Caller } from "../../upstream/auth.ts";
import { handleOf, RunHandle } from "./run-handle.ts";
import type { StoreRuntime } from "./store-runtime.ts";

/** Any run, whoever made it. */
export async function locate(runtimes: StoreRuntime[], id: string): Promise<RunHandle | undefined> {
  for (const runtime of runtimes) {
    const { drivers, replica } = runtime;
    const driven = drivers.get(id)?.assignment.header;
    if (driven) return new RunHandle(runtime, driven);
    const stored = await replica.retryBriefly(() => replica.store.runs.inspect(id));
    if (stored) return handleOf(runtime, id, stored);
  }
  return undefined;
}

/** To anyone but its caller, a run does not exist. */
export async function findRun(
  runtimes: StoreRuntime[],
  id: string,
  caller: Caller,
): Promise<RunHandle | undefined> {
  const handle = await locate(runtimes, id);
  return handle && (await handle.belongsTo(caller)) ? handle : undefined;
}
