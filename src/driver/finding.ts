/** Finds a run by its id. */
import type { Caller } from "../upstream/auth.ts";
import type { Replica } from "./replica.ts";
import { handleOf, RunHandle } from "./run-handle.ts";

/** Any run, whoever made it. */
export async function locate(replicas: Replica[], id: string): Promise<RunHandle | undefined> {
  for (const replica of replicas) {
    const driven = replica.drivers.get(id)?.seat.header;
    if (driven) return new RunHandle(replica, driven);
    const stored = await replica.briefly(() => replica.store.runs.inspect(id));
    if (stored) return handleOf(replica, id, stored);
  }
  return undefined;
}

/** To anyone but its caller, a run does not exist. */
export async function findRun(
  replicas: Replica[],
  id: string,
  caller: Caller,
): Promise<RunHandle | undefined> {
  const handle = await locate(replicas, id);
  return handle && (await handle.belongsTo(caller)) ? handle : undefined;
}
