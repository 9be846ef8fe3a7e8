/**
 * Which lists of the catalog a run is in. For its state, it is in three: of all runs, of its
 * upstream's, and of its endpoint's there. Only the first has a name that needs no secret, so that a
 * replica which lacks one can still count what it cannot read.
 *
 * An entry lasts as long as its run can. That orders live runs by their start, and after them the
 * rest by their end.
 */
import { LRUCache } from "lru-cache";
import type { Config } from "../config/config.ts";
import type { Outline } from "../core/log/report.ts";
import type { Keyring } from "./keyring.ts";
import type { IndexUpdate } from "./store.ts";

export const STATES = ["live", "completed", "incomplete", "failed", "cancelled"] as const;
export type State = (typeof STATES)[number];

export const EVERY_RUN = "all";

const NAMES_KEPT = 1000;
const LONGEST_KEPT = 256;
const NAME_LENGTH = 32;

export function listOf(state: State, scope: string): string {
  return `list:${state}:${scope}`;
}

export function stateOf({ status }: Pick<Outline, "status">): State {
  return status === "queued" || status === "running" ? "live" : status;
}

export class Lists {
  private readonly scopes = new LRUCache<string, string[]>({ max: NAMES_KEPT });

  constructor(
    private readonly keyring: Keyring,
    private readonly config: Pick<Config, "runTimeout" | "retention">,
  ) {}

  /** One under each secret, that which seals first. */
  scopesOf(upstream: string | undefined, endpoint?: string): string[] {
    const key = JSON.stringify([upstream, endpoint]);
    const known = this.scopes.get(key);
    if (known) return known;
    const scopes = this.keyring.names("list", key).map((name) => name.slice(0, NAME_LENGTH));
    if (key.length <= LONGEST_KEPT) this.scopes.set(key, scopes);
    return scopes;
  }

  indexUpdateOf(run: Outline): IndexUpdate {
    const { runTimeout, retention } = this.config;
    const [own, others] = this.scopesOfRun(run);
    const state = stateOf(run);
    const left = state === "live" ? [] : [...own, ...others];
    return {
      id: run.id,
      into: own.map((scope) => listOf(state, scope)),
      // During a rotation, another replica may have filed it under another secret.
      outOf: [...left.map((scope) => listOf("live", scope)), ...others.map((scope) => listOf(state, scope))],
      keepFor: (run.endedAt ?? run.createdAt + runTimeout) + retention - Date.now(),
    };
  }

  /** For a run that may be listed under any state: Redis can lose an ending, and keep its filing. */
  correctionOf(run: Outline): IndexUpdate {
    const indexUpdate = this.indexUpdateOf(run);
    return {
      ...indexUpdate,
      outOf: this.removalOf(run).outOf.filter((list) => !indexUpdate.into.includes(list)),
    };
  }

  removalOf(run: Pick<Outline, "id" | "upstream" | "endpoint">): IndexUpdate {
    return removalFrom(run.id, this.scopesOfRun(run).flat());
  }

  private scopesOfRun({ upstream, endpoint }: Pick<Outline, "upstream" | "endpoint">): [string[], string[]] {
    const hashed = [this.scopesOf(upstream), this.scopesOf(upstream, endpoint)];
    return [
      [EVERY_RUN, ...hashed.flatMap((scopes) => scopes.slice(0, 1))],
      hashed.flatMap((scopes) => scopes.slice(1)),
    ];
  }
}

export function removalFrom(id: string, scopes: string[]): IndexUpdate {
  const outOf = STATES.flatMap((state) => scopes.map((scope) => listOf(state, scope)));
  return { id, into: [], outOf, keepFor: 0 };
}
