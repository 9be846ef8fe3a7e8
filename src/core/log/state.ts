/**
 * What a run's facts add up to. Nothing changes it but `apply`, live and in replay alike, so a
 * successor or a reader on another replica has exactly the state that the stored facts show.
 */
import type { Failure } from "../errors.ts";
import { bytesHeld } from "../json/text.ts";
import type { JsonObject } from "../json/value.ts";
import { accountOf, wasRefused } from "./account.ts";
import type { Cause, Ending, Fact, Json, Retry, RunSpec, Summary } from "./format.ts";
import { Output } from "./output.ts";
import { asCode } from "./shapes.ts";
import { Timeline } from "./timeline.ts";
import { UpstreamIds } from "./upstream-ids.ts";

export type Phase = "queued" | "ready" | "leg" | "ended";

/** What the latest request has brought. */
interface LegState {
  finishedItems: number;
  /** The leg's checkpoint, and how many items the run had when the leg first reported one. */
  checkpoint?: { text: Json; items: number };
  notes: JsonObject;
}

export class RunState {
  readonly output = new Output();
  readonly timeline = new Timeline();
  readonly upstreamIds = new UpstreamIds();
  phase: Phase = "queued";
  began = false;
  opened = false;
  worked = false;
  deltas = 0;
  /** Legs in a row that finished nothing. */
  stalls = 0;
  retry?: Retry;
  notBefore = 0;
  steeredAt?: number;
  pendingFailure?: Failure;
  ending?: Ending;
  leg: LegState = { finishedItems: 0, notes: {} };
  readonly notes: JsonObject = {};
  /** By name: fields for the top of the response, and those of each leg by its number. */
  readonly fields = new Map<string, Json>();
  readonly legFields = new Map<number, Map<string, Json>>();
  private fieldsSize = 0;

  /** About how many bytes it holds. */
  get size(): number {
    return this.output.size + this.fieldsSize;
  }

  apply(fact: Fact): void {
    this.output.apply(fact);
    if (fact.type === "delta") {
      this.deltas++;
      return;
    }
    this.timeline.apply(fact);
    this.upstreamIds.apply(fact);
    switch (fact.type) {
      case "run_began":
        this.began = true;
        this.phase = "ready";
        break;
      case "stream_opened":
        this.opened = true;
        break;
      case "work_begun":
        this.worked = true;
        break;
      case "leg_started":
        this.phase = "leg";
        this.leg = { finishedItems: 0, notes: {} };
        break;
      case "item_finished":
        if (fact.by !== "gateway") this.leg.finishedItems++;
        break;
      case "checkpoint_reached":
        this.leg.checkpoint = { text: fact.text, items: this.leg.checkpoint?.items ?? this.output.count };
        break;
      case "noted":
        Object.assign(fact.scope === "run" ? this.notes : this.leg.notes, fact.notes);
        break;
      case "field":
        this.keepField(fact.of === "response" ? this.fields : this.fieldsOfLeg(), fact.name, fact.text);
        break;
      case "resting":
        this.phase = "ready";
        this.notBefore = fact.until;
        this.stalls = fact.stalls;
        this.retry = fact.retry;
        break;
      case "marked":
        if (fact.kind === "steer") this.steeredAt = fact.at;
        // The gateway's own deploys use up none of the time for retries.
        if (fact.kind === "handover") this.retry = undefined;
        break;
      case "steer_lifted":
        this.steeredAt = undefined;
        break;
      case "run_doomed":
        this.pendingFailure = fact.failure;
        break;
      case "run_ended":
        this.phase = "ended";
        this.ending = fact.ending;
    }
  }

  summary({ queued }: RunSpec): Omit<Summary, "bytes" | "epoch"> {
    const { ending, timeline } = this;
    return {
      status: ending?.status ?? (this.phase === "queued" && queued ? "queued" : "running"),
      reason: ending && reasonOf(ending),
      cause: ending && causeOf(ending),
      awaits: ending?.awaits,
      endedAt: ending?.at,
      counts: timeline.counts,
      figures: ending && accountOf(timeline, ending).figures,
    };
  }

  private fieldsOfLeg(): Map<string, Json> {
    const { legs } = this.timeline.counts;
    const fields = this.legFields.get(legs) ?? new Map();
    this.legFields.set(legs, fields);
    return fields;
  }

  private keepField(fields: Map<string, Json>, name: string, text: Json): void {
    this.fieldsSize += bytesHeld(text) - bytesHeld(fields.get(name) ?? "");
    fields.set(name, text);
  }
}

/** An error code, or why the run is incomplete. */
export function reasonOf({ failure, incompleteReason }: Ending): string | undefined {
  return failure?.code ?? incompleteReason;
}

function causeOf(ending: Ending): Cause | undefined {
  const { failure, relay, pausedBy } = ending;
  if (pausedBy) {
    const { code, upstreamStatus, upstreamCode } = pausedBy;
    return { pausedBy: code, upstreamStatus, upstreamCode: asCode(upstreamCode) };
  }
  return (
    failure && {
      upstreamStatus: failure.upstreamStatus ?? relay?.status,
      upstreamCode: asCode(failure.upstreamCode),
      cancelledBy: failure.cancelledBy,
      refused: wasRefused(ending) || undefined,
      mayRepeat: ending.mayRepeat,
      breaks: ending.breaks,
    }
  );
}
