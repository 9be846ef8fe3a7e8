import type { Store } from "../store.ts";
import { MemoryCatalog } from "./catalog.ts";
import { MemoryJoins } from "./joins.ts";
import { MemoryRoster } from "./roster.ts";
import { MemoryRuns } from "./runs.ts";

/** Reads ignore what has expired, so sweeping only gives the memory back. */
const SWEEP_EVERY = 10_000;

export function memoryStore(capacity: number): Store {
  const runs = new MemoryRuns(capacity);
  const joins = new MemoryJoins();
  const roster = new MemoryRoster();
  const catalog = new MemoryCatalog(roster);
  const sweeper = setInterval(() => {
    runs.sweep();
    joins.sweep((id) => runs.has(id));
    catalog.sweep((id) => runs.has(id) || runs.hasReport(id));
  }, SWEEP_EVERY).unref();
  return {
    runs,
    joins,
    roster,
    catalog,
    shared: false,
    close: async () => clearInterval(sweeper),
  };
}
