/**
 * What the gateway has learnt from an upstream that stores responses, and shares with the other replicas:
 * whose responses it stores, and which run is the gateway's copy of which response. Both are listed in
 * the index of joins, under keyed hashes.
 */
import { LRUCache } from "lru-cache";
import type { Member } from "../cluster/member.ts";
import { promptly } from "../cluster/slow-store.ts";
import type { Config } from "../config/config.ts";
import { unlessStoreIsAway } from "../errors.ts";
import type { HeaderMap } from "../log/format.ts";
import type { Keyring } from "../store/keyring.ts";
import type { Caller } from "../transport/auth.ts";
import type { Assignment } from "./assignment.ts";

/** `stores`: the last response was stored. `refuses`: one was not, though its request asked for that. */
export type Retention = "stores" | "refuses" | "unknown";

/** A caller, in one of its projects. */
export interface Account {
  caller: Caller;
  headers: { [name: string]: HeaderMap[string] | undefined };
}

const REMEMBER_FOR = 30 * 24 * 3_600_000;

export class VendorRecords {
  /** All that there is without Redis, or while it is away. */
  private readonly known = new LRUCache<string, Retention>({ max: 20_000, ttl: REMEMBER_FOR });

  constructor(
    private readonly member: Member,
    private readonly keyring: Keyring,
    private readonly config: Pick<Config, "runTimeout" | "retention" | "storePatience">,
  ) {}

  async retentionOf(account: Account): Promise<Retention> {
    const { store, lease } = this.member;
    const keys = this.keysOf(account);
    const known = this.known.get(keys[0]) ?? "unknown";
    if (!store.shared || !lease.healthy || known === "refuses") return known;
    const lists = await promptly(Promise.all(keys.map((key) => store.joins.list(key)))).catch(
      unlessStoreIsAway,
    );
    if (!lists) return known;
    const retention = (["refuses", "stores"] as const).find((one) => lists.flat().includes(one)) ?? "unknown";
    this.known.set(keys[0], retention);
    return retention;
  }

  noteRetention(account: Account, retention: Retention): void {
    const { member } = this;
    const { joins, shared } = member.store;
    const keys = this.keysOf(account);
    const known = this.known.get(keys[0]);
    if (known === retention || known === "refuses") return;
    this.known.set(keys[0], retention);
    const tell = async () =>
      retention === "unknown"
        ? Promise.all(keys.map((key) => joins.remove(key, "stores")))
        : joins.add(keys[0], retention, REMEMBER_FOR);
    if (shared) member.inBackground(member.retry(tell, this.config.storePatience));
  }

  /** A run's upstream has named its response. */
  noteResponse({ header, upstream, request, credentials }: Assignment, id: string, stored?: boolean): void {
    const { member, config } = this;
    const [key] = this.keyring.names("response", upstream.identity, id);
    const list = () => member.store.joins.add(key, header.spec.id, config.runTimeout + config.retention);
    member.inBackground(member.retry(list, config.storePatience));
    const caller = upstream.auth.makerOf(credentials.at(-1) ?? {});
    if (caller && stored !== undefined)
      this.noteRetention({ caller, headers: request.headers }, stored ? "stores" : "refuses");
  }

  /** The runs that are copies of the upstream's response. */
  async copiesOf(upstream: string, id: string): Promise<string[]> {
    const { joins } = this.member.store;
    return (
      await Promise.all(this.keyring.names("response", upstream, id).map((key) => joins.list(key)))
    ).flat();
  }

  private keysOf({ caller, headers }: Account): [string, ...string[]] {
    const project = [headers["openai-organization"], headers["openai-project"]];
    return this.keyring.names("retention", caller.upstream, caller.presented, project, ...caller.keys);
  }
}
