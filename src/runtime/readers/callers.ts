/**
 * Decides whether a caller owns a run. To anyone else, and under any other upstream, the run does not exist.
 * A run's maker is the credential that created it. Its owner is the user behind that credential.
 */
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { type Failure, GatewayError, unlessStoreIsAway } from "../../core/errors.ts";
import type { Credential, Header } from "../../core/log/format.ts";
import type { Keyring } from "../../store/keyring.ts";
import { Records } from "../../store/records.ts";
import { type Caller, type Identity, REMEMBER_ANSWER, REMEMBER_FAILURE } from "../../upstream/auth.ts";
import type { Upstreams } from "../../upstream/upstreams.ts";
import type { LocalReplica } from "../cluster/local-replica.ts";

/** For how long the workspace is asked again who made a run, if it could not say at the start. */
const KEEP_ASKING = 600_000;
const MOST_SPARES = 8;

export const IDENTITY_UNAVAILABLE: Failure = {
  code: "identity_unavailable",
  message: "The workspace did not say who the caller is. Try again.",
};

const REVOKED: Failure = {
  code: "credential_refused",
  message: "The workspace no longer accepts this token. A fresh one of the same user reaches the response.",
};

export class Callers {
  /** By run id, the makers whose user is not known yet. */
  private readonly unnamed = new Map<string, Caller>();

  constructor(
    private readonly replica: LocalReplica,
    private readonly keyring: Keyring,
    private readonly upstreams: Upstreams,
    private readonly isDrivenHere: (id: string) => boolean,
  ) {}

  async owns(caller: Caller, header: Header): Promise<boolean> {
    if (header.unstored) return false;
    const upstream = this.upstreams.of(header);
    if (upstream?.identity !== caller.upstream) {
      const { former } = this.upstreams.all.find(({ identity }) => identity === caller.upstream) ?? {};
      const asBefore = former && former === upstream && former.auth.makerOf(caller.credential);
      return asBefore ? this.owns(asBefore, header) : false;
    }
    const names = this.namesOf("credentials", caller.presented, caller, header);
    const madeIt = names.includes(header.caller.credentials);
    if (madeIt) await this.checkMaker(caller, header);
    return madeIt || this.isSameUser(caller, header);
  }

  /** Keeps the maker until the workspace has named its user, since the store erases it when the run ends. */
  async keepAsking(header: Header, credential: Credential): Promise<void> {
    const maker = !header.unstored && header.caller.user === undefined && this.makerOf(header, credential);
    if (!maker) return;
    this.unnamed.set(header.spec.id, maker);
    for (let left = KEEP_ASKING; left > 0 && header.caller.user === undefined; left -= REMEMBER_FAILURE) {
      await sleep(REMEMBER_FAILURE, undefined, { ref: false });
      if (this.replica.status === "closed") break;
      await this.learnOwner(header, maker, false).catch(() => {});
    }
    this.unnamed.delete(header.spec.id);
  }

  /** Throws if the credentials that made the run are no longer good for it. */
  private async checkMaker(maker: Caller, header: Header): Promise<void> {
    const known = await maker.identify();
    if (!known && (await this.goesUnchecked(header))) return;
    if (!known) throw new GatewayError(IDENTITY_UNAVAILABLE);
    const owner = header.caller.user ?? (await this.learnOwner(header, maker, false));
    const isOwner = ({ user }: Identity) => this.namesOf("user", user, maker, header).includes(owner ?? "");
    // A token for which the workspace never named a user is its own owner.
    if (owner === undefined || isOwner(known)) return;
    // One odd answer from the workspace must not lock a good token out for as long as it is remembered.
    const identity = (await maker.identify(true)) ?? known;
    if (isOwner(identity)) return;
    if (!identity.named) throw new GatewayError(REVOKED);
    await this.nameOwner(header, maker, identity);
  }

  /** A caller who turns out to be the run's user under a new credential also lends the run that credential. */
  private async isSameUser(caller: Caller, header: Header): Promise<boolean> {
    const identity = await caller.identify();
    if (!identity) throw new GatewayError(IDENTITY_UNAVAILABLE);
    const owner = header.caller.user ?? (await this.learnOwner(header, undefined, true));
    if (owner === undefined && (await this.mayYetBeNamed(header)))
      throw new GatewayError(IDENTITY_UNAVAILABLE);
    if (!this.namesOf("user", identity.user, caller, header).includes(owner ?? "")) return false;
    await this.lend(header.spec.id, caller.credential).catch(unlessStoreIsAway);
    return true;
  }

  /** An outage of the workspace must not cut a live or recent run off from its reader. Older runs can wait. */
  private async goesUnchecked({ spec, caller }: Header): Promise<boolean> {
    return caller.user === undefined || Date.now() - spec.createdAt < REMEMBER_ANSWER || this.isLive(spec.id);
  }

  private async mayYetBeNamed({ spec }: Header): Promise<boolean> {
    return Date.now() - spec.createdAt < KEEP_ASKING || this.isLive(spec.id);
  }

  private async isLive(id: string): Promise<boolean> {
    return this.isDrivenHere(id) || (await this.replica.store.runs.inspect(id))?.ended === false;
  }

  /** Another replica may have found out first, and then its answer stands. */
  private async learnOwner(
    header: Header,
    known: Caller | undefined,
    insist: boolean,
  ): Promise<string | undefined> {
    const { id } = header.spec;
    const { runs } = this.replica.store;
    const records = new Records(this.keyring, id);
    const stored = await runs.inspect(id).catch(unlessStoreIsAway);
    if (!stored) return undefined;
    header.caller.user ??= records.open("header", stored.header).caller.user;
    if (header.caller.user !== undefined) return header.caller.user;

    const fromStore = () =>
      stored.credential && this.makerOf(header, records.open("credential", stored.credential));
    const maker = known ?? this.unnamed.get(id) ?? fromStore();
    const identity = await maker?.identify(insist);
    return maker && identity ? this.nameOwner(header, maker, identity) : undefined;
  }

  private async nameOwner(header: Header, maker: Caller, identity: Identity): Promise<string> {
    const { id } = header.spec;
    const [user] = this.namesOf("user", identity.user, maker, header);
    const named = { ...header, caller: { ...header.caller, user } };
    const change = { header: new Records(this.keyring, id).seal("header", named) };
    const { runs } = this.replica.store;
    await runs.amend(id, change).then(() => Object.assign(header, named), unlessStoreIsAway);
    return user;
  }

  /** Adds a spare credential to a live run. The maker's is never replaced, since a newer token may expire sooner. */
  private async lend(id: string, credential: Credential): Promise<void> {
    const { runs } = this.replica.store;
    const records = new Records(this.keyring, id);
    const stored = await runs.inspect(id);
    if (!stored || stored.ended) return;
    const spares = stored.spares ? records.open("spares", stored.spares) : [];
    if (spares.some((spare) => isDeepStrictEqual(spare, credential))) return;
    await runs.amend(id, { spares: records.seal("spares", [credential, ...spares].slice(0, MOST_SPARES)) });
  }

  private makerOf(header: Header, credential: Credential): Caller | undefined {
    return this.upstreams.of(header)?.auth.makerOf(credential);
  }

  private namesOf(what: "credentials" | "user", value: unknown, caller: Caller, header: Header) {
    return this.keyring.names(what, value, ...(header.upstream === undefined ? [] : caller.keys));
  }
}
