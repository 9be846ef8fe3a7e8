/** A leg in flight: feeds the run what the upstream sends, and keeps the leg's three clocks. */
import type { Run } from "../run/run.ts";
import type { HeaderMap } from "../run/spec.ts";
import { AFTER_CHECKPOINT } from "../supervisor/checkpoint.ts";
import { refusesCredential } from "../supervisor/error-forms.ts";
import { replyHeaders } from "../upstream/headers.ts";
import { LegExchange, type LegListener, type LegOutcome } from "../upstream/leg.ts";
import { unreachable } from "../upstream/upstream.ts";
import type { Services } from "./replica.ts";

/** A final message is followed at once by the leg's end. Waiting that out keeps a whole answer `completed`. */
const AT_BOUNDARY = 10;

export interface LegOwner {
  /** Makes a change to the run and sees it out. */
  act(change?: (now: number) => void): void;
  crash(error: unknown): void;
  /** Whether no other replica can have claimed the run. */
  maySend(): boolean;
  /** True if the leg is worth sending again with another credential. */
  onCredentialRefused(): boolean;
}

export class OpenLeg implements LegListener {
  readonly exchange: LegExchange;
  headers?: HeaderMap;
  private lingerTimer?: NodeJS.Timeout;
  private boundaryTimer?: NodeJS.Timeout;
  private graceTimer?: NodeJS.Timeout;
  private paused = false;
  private heard = false;

  constructor(
    private readonly services: Services,
    private readonly run: Run,
    private readonly owner: LegOwner,
  ) {
    this.exchange = new LegExchange(services.config.maxEventBytes, this);
  }

  /** Connecting takes time, in which the process may have been paused and the run taken over. */
  onConnected(): void {
    this.run.legLeft(Date.now());
    if (this.owner.maySend()) return;
    this.exchange.abort();
    this.owner.act((now) => this.run.sendAgain("lease", now, 0));
  }

  onStream(headers: HeaderMap, requestId: string | undefined): void {
    this.headers = replyHeaders(headers);
    this.run.accept(requestId);
  }

  onFrame(data: string, name: string | undefined): void {
    const now = Date.now();
    if (!this.heard) this.services.monitor.firstEventOfLeg(this.run, now);
    this.heard = true;
    try {
      this.run.receive(data, name, now);
    } catch (error) {
      this.owner.crash(error);
    }
  }

  onStrayLine(line: string): void {
    this.owner.act((now) => this.run.receiveStrayLine(line, now));
  }

  onRead(): void {
    this.owner.act();
  }

  onOutcome(outcome: LegOutcome): void {
    const { run } = this;
    this.owner.act((now) => {
      // The last bytes may have ended the leg already.
      if (run.state.phase !== "leg") return;
      if (outcome.kind === "stopped") run.loseLeg(outcome.how, now, Math.random());
      else if (outcome.kind === "unsent") run.unsent(unreachable(outcome.error), now, Math.random());
      else if (outcome.kind === "unreadable") run.fail(outcome.failure, now);
      else if (
        refusesCredential(outcome.reply.status, outcome.reply.body.toString()) &&
        this.owner.onCredentialRefused()
      )
        run.sendAgain("credential", now, 0);
      else run.receiveReply(outcome.reply, outcome.requestId, now, Math.random());
    });
  }

  /** Called after every change to the run while the leg is open. */
  tend(backedUp: boolean): void {
    const { run, owner } = this;
    if (run.lingers) {
      this.lingerTimer ??= setTimeout(
        () => owner.act((now) => run.stopLeg("silence", now)),
        AFTER_CHECKPOINT,
      );
    }
    if (run.state.steeredAt !== undefined || this.graceTimer) this.tendSteer();
    if (backedUp === this.paused) return;
    this.paused = backedUp;
    if (backedUp) this.exchange.pause();
    else this.exchange.resume();
  }

  close(how: "abort" | "release"): void {
    for (const timer of [this.lingerTimer, this.boundaryTimer, this.graceTimer]) clearTimeout(timer);
    this.exchange[how]();
  }

  private tendSteer(): void {
    const { steeredAt } = this.run.state;
    const steer = () => this.owner.act((now) => this.run.steer(now));
    if (steeredAt === undefined) {
      clearTimeout(this.graceTimer);
      this.graceTimer = undefined;
    } else {
      this.graceTimer ??= setTimeout(steer, steeredAt + this.services.config.steerGrace - Date.now());
    }
    if (steeredAt === undefined || !this.run.atBoundary) {
      clearTimeout(this.boundaryTimer);
      this.boundaryTimer = undefined;
    } else {
      this.boundaryTimer ??= setTimeout(steer, AT_BOUNDARY);
    }
  }
}
