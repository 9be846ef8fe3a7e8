/** Finds a run by its id, and says whose it is. */
import { GatewayError } from "../errors.ts";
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
  return handle && (await belongsTo(handle, caller)) ? handle : undefined;
}

/** A caller who turns out to be the run's user under a new credential also hands the run that credential. */
export async function belongsTo({ replica, header, id }: RunHandle, caller: Caller): Promise<boolean> {
  const { keyring } = replica.services;
  if (keyring.names("credentials", caller.presented).includes(header.caller.credentials)) return true;
  const user = await requireUser(caller);
  if (header.caller.user === undefined || !keyring.names("user", user).includes(header.caller.user)) {
    return false;
  }
  await replica.store.runs.amend(id, {
    credential: replica.recordsOf(id).seal("credential", caller.credential),
  });
  return true;
}

export async function requireUser(caller: Caller): Promise<unknown> {
  const user = await caller.user();
  if (user !== undefined) return user;
  throw new GatewayError({
    code: "identity_unavailable",
    message: "The workspace did not say who the caller is. Try again.",
  });
}
