/** Finds a run by its id. */
import type { Caller } from "../transport/auth.ts";
import type { Home } from "./home.ts";
import { handleOf, RunHandle } from "./run-handle.ts";

/** Any run, whoever made it. */
export async function locate(homes: Home[], id: string): Promise<RunHandle | undefined> {
  for (const home of homes) {
    const { drivers, member } = home;
    const driven = drivers.get(id)?.assignment.header;
    if (driven) return new RunHandle(home, driven);
    const stored = await member.retryBriefly(() => member.store.runs.inspect(id));
    if (stored) return handleOf(home, id, stored);
  }
  return undefined;
}

/** To anyone but its caller, a run does not exist. */
export async function findRun(homes: Home[], id: string, caller: Caller): Promise<RunHandle | undefined> {
  const handle = await locate(homes, id);
  return handle && (await handle.belongsTo(caller)) ? handle : undefined;
}
