/**
 * Decides which of the catalog's lists hold a run. There is a list for each state and scope, and a run
 * has three scopes: all runs, its upstream, and its endpoint on that upstream. The last two are named
 * by keyed hashes. The first is not, so a replica that lacks a secret can still count every run.
 *
 * Lists are sorted by expiry, and an entry expires when its run does at the latest. So live runs come
 * first, sorted by their start, and ended runs follow, sorted by their end.
 */
import { LRUCache } from "lru-cache";
import type { Config } from "../config/config.ts";
import type { Outline } from "../core/log/report.ts";
import type { Keyring } from "./keyring.ts";
import type { IndexUpdate } from "./store.ts";

export const STATES = ["live", "completed", "incomplete", "failed", "cancelled"] as const;
export type State = (typeof STATES)[number];

export const EVERY_RUN = "all";

const CACHED_SCOPES = 1000;
const LONGEST_CACHED_KEY = 256;
const NAME_LENGTH = 32;

export function listOf(state: State, scope: string): string {
  return `list:${state}:${scope}`;
}

export function stateOf({ status }: Pick<Outline, "status">): State {
  return status === "queued" || status === "running" ? "live" : status;
}

export class Lists {
  private readonly scopes = new LRUCache<string, string[]>({ max: CACHED_SCOPES });

  constructor(
    private readonly keyring: Keyring,
    private readonly config: Pick<Config, "runTimeout" | "retention">,
  ) {}

  /** The scope's name under each secret, the current secret's first. */
  scopesOf(upstream: string | undefined, endpoint?: string): string[] {
    const key = JSON.stringify([upstream, endpoint]);
    const known = this.scopes.get(key);
    if (known) return known;
    const scopes = this.keyring.names("list", key).map((name) => name.slice(0, NAME_LENGTH));
    if (key.length <= LONGEST_CACHED_KEY) this.scopes.set(key, scopes);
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
      // During a rotation, another replica may have listed the run under another secret.
      outOf: [...left.map((scope) => listOf("live", scope)), ...others.map((scope) => listOf(state, scope))],
      keepFor: (run.endedAt ?? run.createdAt + runTimeout) + retention - Date.now(),
    };
  }

  /** For a run that may be listed under any state: Redis can lose a run's ending but keep its index update. */
  correctionOf(run: Outline): IndexUpdate {
    const update = this.indexUpdateOf(run);
    return { ...update, outOf: this.removalOf(run).outOf.filter((list) => !update.into.includes(list)) };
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
