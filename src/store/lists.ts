/**
 * Decides which of the catalog's lists hold a run. There is a list for each state and scope, and a run
 * has three scopes: all runs, its upstream, and its endpoint on that upstream. The last two are named
 * by keyed hashes. The first is not, so a replica that lacks a secret can still count every run.
 *
 * Lists are sorted by expiry, and an entry expires when its run does at the latest. So live runs come
 * first, sorted by their start, and ended runs follow, sorted by their end.
 *
 * The same updates keep the index of ids, which leads from an id that a client or the operator page
 * showed to its run. The index holds only keyed hashes of those ids.
 */
import { LRUCache } from "lru-cache";
import type { Config } from "../config/config.ts";
import { FIGURES } from "../core/log/account.ts";
import type { Figure } from "../core/log/format.ts";
import type { Outline } from "../core/log/report.ts";
import { shortIdOf } from "../core/run/id.ts";
import type { Keyring } from "./keyring.ts";
import type { IndexUpdate } from "./store.ts";

export const STATES = ["live", "completed", "incomplete", "failed", "cancelled"] as const;
export type State = (typeof STATES)[number];

export const EVERY_RUN = "all";

const CACHED_SCOPES = 1000;
const LONGEST_CACHED_KEY = 256;
const NAME_LENGTH = 32;
/** 60 bits. Among a billion ids, one search in a billion also finds a run that does not have the id. */
const ID_HASH_LENGTH = 15;

export function listOf(state: State, scope: string): string {
  return `list:${state}:${scope}`;
}

/** The runs that a figure on the operator page counts. Such a list has no narrower scopes. */
export function figureList(figure: Figure): string {
  return `list:figure:${figure}`;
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

  /** The id's hash under each secret, the current secret's first. Tools change the case of hex, so case is ignored. */
  hashesOf(id: string): string[] {
    return this.keyring.names("id", id.toLowerCase()).map((name) => name.slice(0, ID_HASH_LENGTH));
  }

  /** With `upstreamIds`, the run is also indexed under those ids and under its short id. */
  indexUpdateOf(run: Outline, upstreamIds?: string[]): IndexUpdate {
    const [own, others] = this.scopesOfRun(run);
    const state = stateOf(run);
    const left = state === "live" ? [] : [...own, ...others];
    return {
      id: run.id,
      into: [...own.map((scope) => listOf(state, scope)), ...(run.figures ?? []).map(figureList)],
      // During a rotation, another replica may have listed the run under another secret.
      outOf: [...left.map((scope) => listOf("live", scope)), ...others.map((scope) => listOf(state, scope))],
      ...(upstreamIds && this.idChangesOf([shortIdOf(run.id), ...upstreamIds])),
      keepFor: this.timeLeftOf(run),
    };
  }

  /** Indexes a live run under more ids, and leaves the lists as they are. */
  additionOf(run: Pick<Outline, "id" | "createdAt">, ids: string[]): IndexUpdate {
    const { addIds } = this.idChangesOf(ids);
    return { id: run.id, into: [], outOf: [], addIds, keepFor: this.timeLeftOf(run) };
  }

  /** For a run that may be listed under any state: Redis can lose a run's ending but keep its index update. */
  correctionOf(run: Outline): IndexUpdate {
    const update = this.indexUpdateOf(run);
    const { outOf } = removalFrom(run.id, this.scopesOfRun(run).flat());
    return { ...update, outOf: outOf.filter((list) => !update.into.includes(list)) };
  }

  removalOf(run: Pick<Outline, "id" | "upstream" | "endpoint">, upstreamIds: string[] = []): IndexUpdate {
    const removeIds = [shortIdOf(run.id), ...upstreamIds].flatMap((id) => this.hashesOf(id));
    return { ...removalFrom(run.id, this.scopesOfRun(run).flat()), removeIds };
  }

  private timeLeftOf({ createdAt, endedAt }: Pick<Outline, "createdAt" | "endedAt">): number {
    const { runTimeout, retention } = this.config;
    return (endedAt ?? createdAt + runTimeout) + retention - Date.now();
  }

  /** During a rotation, an earlier driver may have indexed the run under another secret. */
  private idChangesOf(ids: string[]): Pick<IndexUpdate, "addIds" | "removeIds"> {
    const hashes = ids.map((id) => this.hashesOf(id));
    return {
      addIds: hashes.flatMap((ofOneId) => ofOneId.slice(0, 1)),
      removeIds: hashes.flatMap((ofOneId) => ofOneId.slice(1)),
    };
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
  return { id, into: [], outOf: [...outOf, ...FIGURES.map(figureList)], keepFor: 0 };
}
