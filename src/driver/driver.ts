/** Carries out what one run decides: waits for its turn, sends its legs, and knows when to let go. */
import { type Failure, failureOf, GatewayError } from "../errors.ts";
import { type Place, placeOf, type QueuedTurn } from "../run/conversation.ts";
import * as failures from "../run/failures.ts";
import { nextLegBody } from "../run/history.ts";
import { Run } from "../run/run.ts";
import type { HeaderMap } from "../run/spec.ts";
import type { Credential, Header, Records, StoredRequest } from "../store/records.ts";
import { type Closing, type Fence, NOBODY, supersedes } from "../store/store.ts";
import { historyIn } from "../supervisor/request.ts";
import type { TurnRecord } from "../supervisor/turns.ts";
import { closingOf, endDetached, tidyUp } from "./aftermath.ts";
import { Attendance } from "./attendance.ts";
import { Bell } from "./bell.ts";
import { Credentials, storedCredentials } from "./credentials.ts";
import { Journal, type JournalOwner } from "./journal.ts";
import { type LegOwner, OpenLeg } from "./open-leg.ts";
import type { Replayed } from "./replay.ts";
import type { Replica } from "./replica.ts";

/** All that it takes to drive a run. */
export interface Seat extends Replayed {
  header: Header;
  request: StoredRequest;
  /** The newest first, and the one that made the run last. */
  credentials: Credential[];
  fence: Fence;
  queue: QueuedTurn[];
  cancelled: boolean;
  /** `withdrawn`: it is only here to be ended, since its client has been answered another way. */
  arrival: "created" | "withdrawn" | "takeover" | "handover";
  /** Whether the request that made it is about to become its reader. */
  awaited?: boolean;
}

/** A waiting turn is poked when its time comes. Polling covers for a replica that died before it poked. */
const QUEUE_POLL = 1000;

export class Driver implements JournalOwner, LegOwner {
  readonly run: Run;
  readonly journal: Journal;
  upstreamHeaders?: HeaderMap;
  private readonly records: Records;
  private readonly bell = new Bell();
  private readonly attendance?: Attendance;
  private place: Place = { waiting: 0, steered: false };
  private leg?: OpenLeg;
  /** Kept once read, so that a run outlasts the loss of its conversation. */
  private earlier?: TurnRecord[];
  private readonly credentials: Credentials;
  private sentWith = { credential: {}, headers: {} };
  private renewedCredential = false;
  private attended = false;
  private evicted = false;
  /** Another driver has the run, or will. */
  private gone = false;

  constructor(
    private readonly replica: Replica,
    readonly seat: Seat,
  ) {
    const { spec } = seat.header;
    this.run = new Run(spec, replica.services.config, seat.ledger);
    this.records = replica.recordsOf(spec.id);
    this.credentials = new Credentials(seat.credentials);
    this.journal = new Journal(replica, this.run, this.records, seat, this);
    if (!spec.background) this.attendance = new Attendance(replica, spec.id, () => this.cancel());
  }

  private get live(): boolean {
    return !this.gone && this.run.state.phase !== "ended";
  }

  async drive(): Promise<void> {
    const { replica, run, journal, seat } = this;
    const { runTimeout } = replica.services.config;
    const timeLeft = run.spec.createdAt + runTimeout - Date.now();
    const timer = setTimeout(() => this.fail(failures.timedOut(runTimeout)), timeLeft);
    this.setAttended(seat.awaited || replica.readers.has(run.spec.id));
    this.act((now) => this.arrive(now));
    while (this.live) await this.step().catch((error) => this.crash(error));
    clearTimeout(timer);
    this.attendance?.stop();

    await journal.flush();
    if (this.gone || !run.ending) return;
    if (journal.detached) await endDetached(replica, run, seat);
    replica.chore(tidyUp(replica, seat.header, run.ending));
  }

  act(change?: (now: number) => void): void {
    const { run, journal } = this;
    if (this.gone) return;
    try {
      if (change && this.live) change(Date.now());
    } catch (error) {
      this.crash(error);
    }
    const { config, monitor } = this.replica.services;
    if (journal.bytes > config.maxLogBytes) run.fail(failures.logTooLarge(config.maxLogBytes), Date.now());
    this.upstreamHeaders ??= this.leg?.headers;
    journal.commit();
    for (const mark of run.timeline.takeMarks()) monitor.marked(run, mark);
    if (run.state.phase === "leg") this.leg?.tend(journal.backedUp);
    else {
      // A leg that was given up must not work on beside the next.
      const endedWell = run.ending
        ? run.ending.status === "completed"
        : run.timeline.lastLeg?.end === "checkpoint";
      this.closeLeg(endedWell ? "release" : "abort");
    }
  }

  crash(err: unknown): void {
    if (!(err instanceof GatewayError)) {
      this.replica.services.monitor.log.error({ run: this.run.spec.id, err }, "internal error");
    }
    if (this.live) this.run.fail(failureOf(err), Date.now());
    this.act();
  }

  cancel(): void {
    this.fail(failures.CANCELLED);
  }

  /** Has the driver look at the store for a cancellation, a new turn or a new owner. */
  refresh(): void {
    this.replica.chore(this.look().then(() => this.bell.ring()));
  }

  wake(): void {
    this.bell.ring();
  }

  setAttended(attended: boolean): void {
    this.attended = attended;
    if (attended || !this.live) this.attendance?.stop();
    else this.attendance?.start();
    this.bell.ring();
  }

  /** The replica is about to exit. */
  evict(): void {
    this.evicted = true;
    if (this.canHandOver) this.closeLeg("abort");
    else this.fail(failures.NOBODY_TO_TAKE_IT);
  }

  /** Stops without writing anything more. Readers here go on from the log. */
  stepDown(): void {
    this.gone = true;
    this.closeLeg("abort");
    this.journal.close();
  }

  closing(): Closing {
    return closingOf(this.replica, this.run, this.seat);
  }

  onWritten(): void {
    if (this.leg) this.act();
  }

  onTrouble(trouble: "fenced" | "lost" | "unavailable"): void {
    this.replica.services.monitor.troubled(this.run.spec, trouble);
    if (trouble === "fenced") {
      this.stepDown();
      return;
    }
    this.journal.detach();
    if (trouble === "unavailable") this.fail(failures.STORE_STAYED_AWAY);
  }

  maySend(): boolean {
    return this.replica.lease.confirmed || this.journal.detached !== undefined;
  }

  onCredentialRefused(): boolean {
    const { credential, headers } = this.sentWith;
    const renewed = !this.renewedCredential && this.replica.services.auth.refused(headers);
    this.renewedCredential ||= renewed;
    return renewed || this.credentials.refused(credential);
  }

  private get canHandOver(): boolean {
    return this.replica.store.shared && !this.journal.detached;
  }

  private fail(failure: Failure): void {
    this.act((now) => this.run.fail(failure, now));
  }

  private arrive(now: number): void {
    const { run } = this;
    const { arrival, cancelled, queue } = this.seat;
    this.observe(queue, now);
    if (arrival === "withdrawn") {
      run.fail(failures.NOT_ACCEPTED, now);
      return;
    }
    if (arrival !== "created") run.resume(arrival, now);
    // Its client has its id already, so from here on it cannot be refused, only ended.
    if (run.spec.background || run.spec.queued) run.open();
    if (cancelled) run.fail(failures.CANCELLED, now);
    else if (arrival !== "created" && run.state.phase === "leg") run.stopLeg(arrival, now);
  }

  private async step(): Promise<void> {
    const { phase, steeredAt, notBefore } = this.run.state;
    const leaving = this.evicted || (this.replica.draining && !this.attended && !this.leg);
    if (leaving && this.canHandOver) await this.handOver();
    else if (this.leg) await this.bell.wait();
    else if (phase === "queued") await this.awaitTurn();
    else if (steeredAt !== undefined) this.act((now) => this.run.steer(now));
    else if (notBefore > Date.now()) await this.bell.wait(notBefore - Date.now());
    else await this.sendLeg();
  }

  private async awaitTurn(): Promise<void> {
    const { run, seat, replica } = this;
    if (this.place.behind !== undefined) await this.look();
    const { behind } = this.place;
    if (behind === undefined) {
      this.act(() => run.begin(historyIn(seat.request.body, run.spec.field)));
      return;
    }
    replica.chore(replica.poke(behind));
    await this.bell.wait(QUEUE_POLL);
  }

  private async sendLeg(): Promise<void> {
    const { run, seat, replica, journal } = this;
    const { upstream, auth, monitor } = replica.services;
    if (run.spec.suppliesHistory) this.earlier ??= await replica.earlierTurns.of(run.spec.id);
    const body = nextLegBody(run, seat.request.body, this.earlier);
    const first = run.timeline.counts.legs === 0;
    if (!run.timeline.legIsOpen) {
      this.credentials.startLeg();
      this.renewedCredential = false;
    }
    this.act((now) => run.startLeg(Buffer.byteLength(body), replica.id, now));
    // A successor that found no trace of the leg would tell its client that nothing had been done.
    journal.storeSoon();
    await Promise.all([journal.flush(), first || this.look()]);
    try {
      const credential = this.credentials.next;
      this.sentWith = { credential, headers: await auth.headersFor(credential) };
    } catch (error) {
      this.act((now) => run.unsent(failureOf(error), now, Math.random()));
      return;
    }
    while (this.live && !this.maySend()) await this.awaitLease();
    if (run.state.steeredAt !== undefined) this.act((now) => run.steer(now));
    if (!this.live || this.evicted) return;

    const headers = { ...seat.request.headers, ...monitor.traceHeaders(run), ...this.sentWith.headers };
    const request = { method: "POST", path: seat.request.path, headers, body };
    this.leg = new OpenLeg(replica.services, run, this);
    const repeatable = first && !run.transcript.approvedCallInDoubt;
    upstream.dispatch(request, repeatable ? "pooled" : "fresh", this.leg.exchange);
  }

  private async awaitLease(): Promise<void> {
    const { lease } = this.replica;
    while (this.live && !this.maySend()) await this.bell.wait(lease.pause);
    await this.look();
  }

  private async look(): Promise<void> {
    const { replica, seat, journal } = this;
    // A run that no longer depends on the store must not wait for it.
    if (journal.detached && !replica.lease.healthy) return;
    const inspect = async () => (this.live ? replica.store.runs.inspect(this.run.spec.id) : undefined);
    const patience = replica.services.config.storePatience;
    const stored = await replica.persist(inspect, patience).catch(() => "away" as const);
    if (!this.live) return;
    if (stored === "away") this.onTrouble("unavailable");
    else if (stored && !journal.detached && supersedes(stored.fence, seat.fence)) this.onTrouble("fenced");
    else if (stored?.cancelled) this.cancel();
    else {
      if (stored?.credential) this.credentials.update(storedCredentials(stored, this.records));
      this.act((now) => this.observe(stored?.queue ?? [], now));
    }
  }

  private observe(queue: QueuedTurn[], now: number): void {
    this.place = placeOf(this.run.spec.id, queue);
    this.run.observe(this.place, now);
  }

  private async handOver(): Promise<void> {
    const { replica, run, seat } = this;
    const { id } = run.spec;
    await this.journal.flush();
    if (!this.live || !this.canHandOver) {
      if (this.evicted) this.evict();
      return;
    }
    this.stepDown();
    // It stays on this replica's list as well, in case the process ends between these two writes.
    await replica.persist(() => replica.store.runs.claim(id, seat.fence.epoch, NOBODY));
    await replica.persist(() => replica.enlist([id], NOBODY));
    replica.services.monitor.log.info({ run: id }, "run handed over");
    if (this.evicted) replica.dismiss(replica.readers.get(id));
  }

  private closeLeg(how: "abort" | "release"): void {
    if (this.leg || !this.live || this.evicted) this.bell.ring();
    this.leg?.close(how);
    this.leg = undefined;
  }
}
