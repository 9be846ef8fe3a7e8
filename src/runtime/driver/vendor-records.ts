/**
 * What the gateway has learnt about an upstream that stores responses: for which accounts it stores them, and
 * which run is the gateway's copy of which response. Replicas share both facts through the index of joins,
 * under keyed hashes.
 */
import { LRUCache } from "lru-cache";
import type { Config } from "../../config/config.ts";
import { unlessStoreIsAway } from "../../core/errors.ts";
import type { Ending, HeaderMap } from "../../core/log/format.ts";
import type { Remote } from "../../core/run/legs.ts";
import type { Keyring } from "../../store/keyring.ts";
import type { Caller } from "../../upstream/auth.ts";
import type { LocalReplica } from "../cluster/local-replica.ts";
import { promptly } from "../cluster/slow-store.ts";
import type { Assignment } from "./assignment.ts";

/** `stores`: the upstream stored the last response. `refuses`: it did not store a response that it was asked to. */
export type Retention = "stores" | "refuses" | "unknown";

/** A caller, in one of its projects. */
export interface Account {
  caller: Caller;
  headers: { [name: string]: HeaderMap[string] | undefined };
}

const TIME_FOR_RETRIES = 60_000;
const REMEMBER_FOR = 30 * 24 * 3_600_000;

export class VendorRecords {
  /** This replica's own knowledge, which is used without Redis or while Redis is away. */
  private readonly known = new LRUCache<string, Retention>({ max: 20_000, ttl: REMEMBER_FOR });
  private readonly betterUnstreamed = new LRUCache<string, true>({ max: 20_000, ttl: TIME_FOR_RETRIES });
  private readonly indexed = new WeakSet<Assignment>();

  constructor(
    private readonly replica: LocalReplica,
    private readonly keyring: Keyring,
    private readonly config: Pick<Config, "runTimeout" | "retention" | "storePatience">,
  ) {}

  async retentionOf(account: Account): Promise<Retention> {
    const { store, lease } = this.replica;
    const keys = this.keysOf(account);
    const known = this.known.get(keys[0]) ?? "unknown";
    if (!store.shared || !lease.healthy || known === "refuses") return known;
    const listed = await promptly(this.listedUnder(keys)).catch(unlessStoreIsAway);
    if (!listed) return known;
    const retention = (["refuses", "stores"] as const).find((one) => listed.includes(one)) ?? "unknown";
    this.known.set(keys[0], retention);
    return retention;
  }

  noteRetention(account: Account, retention: Retention): void {
    const { replica } = this;
    const { joins, shared } = replica.store;
    const keys = this.keysOf(account);
    const known = this.known.get(keys[0]);
    if (known === retention || known === "refuses") return;
    this.known.set(keys[0], retention);
    const tell = async () =>
      retention === "unknown"
        ? Promise.all(keys.map((key) => joins.remove(key, "stores")))
        : joins.add(keys[0], retention, REMEMBER_FOR);
    if (shared) replica.inBackground(replica.retry(tell, this.config.storePatience));
  }

  /** Records whatever is new about a run whose upstream was asked to keep the work. */
  follow(assignment: Assignment, { response, ignoresBackground }: Remote, ending: Ending | undefined): void {
    const hasNewId = response && !this.indexed.has(assignment);
    const brokeUnstreamedRequest = ending?.breaks && ignoresBackground && !assignment.header.spec.streams;
    if (!hasNewId && !brokeUnstreamedRequest) return;
    const { replica, config } = this;
    const { header, upstream, request, credentials } = assignment;
    const caller = upstream.auth.makerOf(credentials.at(-1) ?? {}) as Caller;
    const account = { caller, headers: request.headers };
    if (brokeUnstreamedRequest) this.betterUnstreamed.set(this.keysOf(account)[0], true);
    if (!hasNewId) return;

    this.indexed.add(assignment);
    const [key] = this.keyring.names("response", upstream.identity, response.id);
    const list = () => replica.store.joins.add(key, header.spec.id, config.runTimeout + config.retention);
    replica.inBackground(replica.retry(list, config.storePatience));
    if (response.stored !== undefined) this.noteRetention(account, response.stored ? "stores" : "refuses");
  }

  /**
   * Whether the gateway has just turned this account's unstreamed request into a stream that broke and could
   * not be re-attached. The retry is then better left unstreamed.
   */
  hasSpoiltRequest(account: Account): boolean {
    return this.betterUnstreamed.has(this.keysOf(account)[0]);
  }

  /** The runs that are copies of the upstream's response. */
  copiesOf(upstream: string, id: string): Promise<string[]> {
    return this.listedUnder(this.keyring.names("response", upstream, id));
  }

  private async listedUnder(keys: string[]): Promise<string[]> {
    return (await Promise.all(keys.map((key) => this.replica.store.joins.list(key)))).flat();
  }

  private keysOf({ caller, headers }: Account): [string, ...string[]] {
    const project = [headers["openai-organization"], headers["openai-project"]];
    return this.keyring.names("retention", caller.upstream, caller.presented, project, ...caller.keys);
  }
}
