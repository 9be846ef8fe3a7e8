/** The response as a whole: one opening, one ending, and the object that both carry. */
import { errorBody, type Failure } from "../errors.ts";
import type { Ledger, Table } from "../json/ledger.ts";
import { elements, escapeLineSeparators, member, patch, Raw, rawArray } from "../json/text.ts";
import { asObject, isObject, type JsonObject } from "../json/value.ts";
import { type Dialect, hasText, readItem, type UpstreamEvent } from "./events.ts";
import type { Outbox } from "./outbox.ts";
import { envelopeChanges } from "./stitcher.ts";
import { strictOutput } from "./strict.ts";

export type FinalStatus = "completed" | "incomplete" | "failed" | "cancelled";
export type Status = "queued" | "in_progress" | FinalStatus;

/** What never changes about a response. */
export interface Identity {
  id: string;
  createdAt: number;
  dialect: Dialect;
  model: string;
  background: boolean;
  previousId?: string;
  conversation?: string;
}

/** How a response stands. */
export interface Standing {
  status: Status;
  output: string[];
  /** The gateway's own facts, as JSON text. */
  throughline: string;
  failure?: Failure;
  incompleteReason?: string;
  /** The terminal event of the run's one and only lifecycle. It is the upstream's own answer. */
  soleTerminal?: UpstreamEvent;
  /** Whether the client has had the ending in the upstream's own format, which has no terminal event. */
  toldOtherwise?: boolean;
}

/** Fields that ride on a stream's events, and that a reply without a stream has at its top. */
const RIDERS = ["custom_outputs", "databricks_output"] as const;

type Kept = "response" | "terminal" | (typeof RIDERS)[number];

const USAGE_DEPTH = 4;

export class Lifecycle {
  private readonly state: { sent: string[]; mirrored: boolean; usage?: JsonObject };
  private readonly kept: Table<Kept, string>;

  constructor(
    ledger: Ledger,
    private readonly outbox: Outbox,
    private readonly identity: Identity,
  ) {
    this.state = ledger.record("lifecycle", { sent: [], mirrored: false });
    this.kept = ledger.table("kept");
  }

  /** The `openai` dialect opens the response itself, without waiting for the upstream. */
  open(standing: Standing): void {
    if (this.identity.dialect !== "openai") return;
    this.outbox.send("response.created", "{}", { response: new Raw(this.response(standing)) });
  }

  startLeg(): void {
    this.kept.delete("terminal");
  }

  /** A second opening would make a client forget the output so far, so only the first is mirrored. */
  receiveOpening(event: UpstreamEvent, anyItems: boolean, inFirstLifecycle: boolean): void {
    const type = event.type as string;
    this.keepResponse(event);
    const repeats = this.state.sent.includes(type);
    if (this.identity.dialect === "openai" || (!inFirstLifecycle && (anyItems || repeats))) return;
    if (!repeats) this.state.sent.push(type);
    const response = member(event.data, "response");
    const output = inFirstLifecycle ? {} : { output: [] };
    this.outbox.send(type, event.data, {
      ...envelopeChanges(event, this.identity.id),
      response: response && new Raw(patch(response, { id: this.identity.id, ...output })),
    });
  }

  /** Held back: only the run's end shows which terminal event was the last. */
  receiveTerminal(event: UpstreamEvent): void {
    this.keepResponse(event);
    this.countUsage(asObject(event.value.response));
    this.kept.set(
      "terminal",
      patch(event.data, { ...envelopeChanges(event, this.identity.id), response: undefined }),
    );
  }

  countUsage(response: JsonObject | undefined): void {
    const usage = asObject(response?.usage);
    if (usage) this.state.usage = addUsage(this.state.usage ?? {}, usage, USAGE_DEPTH);
  }

  keepRiders(event: UpstreamEvent): void {
    for (const rider of RIDERS) {
      if (event.value[rider] != null) this.kept.set(rider, member(event.data, rider) as string);
    }
  }

  end(standing: Standing): void {
    const { status, failure, soleTerminal, toldOtherwise } = standing;
    const needsNone = status === "completed" || toldOtherwise;
    if (needsNone && this.identity.dialect === "upstream" && !this.state.mirrored) return;
    // Strict clients throw on `response.cancelled`, so a cancelled response is a failed event.
    const type = failure ? "response.failed" : `response.${status}`;
    const written = this.asWritten(standing);
    const envelope = ((!failure || soleTerminal) && this.kept.get("terminal")) || "{}";
    const response = written ? patch(written, this.ownFields(standing)) : this.response(standing);
    this.outbox.send(type, envelope, { response: new Raw(response) });
    if (failure) this.outbox.send("error", errorEvent(failure));
  }

  /** The response object for a client that reads no stream. */
  reply(standing: Standing): string {
    const riders = RIDERS.flatMap((rider) => {
      const text = this.kept.get(rider);
      return text === undefined ? [] : [[rider, new Raw(text)]];
    });
    // Some upstreams leave out of their terminal response the answer that they have streamed, which this client has not had.
    const written = elements(member(this.asWritten(standing), "output"));
    const answers = (items: string[]) => items.some((item) => hasText(readItem(item).value));
    const complete = written.length > 0 && (answers(written) || !answers(standing.output));
    const output = complete ? written : strictOutput(standing.output, this.identity.id);
    return this.response({ ...standing, output }, Object.fromEntries(riders));
  }

  private asWritten({ soleTerminal }: Standing): string | undefined {
    const mirrors = this.identity.dialect === "upstream" && isObject(soleTerminal?.value.response);
    return mirrors ? member(soleTerminal?.data, "response") : undefined;
  }

  private response(standing: Standing, riders: Record<string, Raw> = {}): string {
    const { id, createdAt, model } = this.identity;
    const { status, failure, incompleteReason } = standing;
    const written = this.asWritten(standing);
    const upstream = written ?? this.kept.get("response") ?? "{}";
    const unlessGiven = (key: string, value: unknown) =>
      member(upstream, key) === undefined ? { [key]: value } : {};
    return patch(upstream, {
      id,
      object: "response",
      ...unlessGiven("created_at", Math.floor(createdAt / 1000)),
      ...unlessGiven("model", model),
      status,
      output: rawArray(standing.output),
      // Some clients choke on `usage: null`.
      ...(!written && { usage: this.state.usage }),
      ...(failure && { error: { code: errorBody(failure).error.code, message: failure.message } }),
      // An earlier leg's reason must not outlive that leg.
      ...(status !== "incomplete" && member(upstream, "incomplete_details") && { incomplete_details: null }),
      ...(incompleteReason && { incomplete_details: { reason: incompleteReason } }),
      ...riders,
      ...this.ownFields(standing),
    });
  }

  /** What only the gateway knows of the response. */
  private ownFields({ throughline }: Standing): Record<string, unknown> {
    const { id, background, previousId, conversation } = this.identity;
    return {
      id,
      ...(background && { background }),
      ...(previousId && { previous_response_id: previousId }),
      ...(conversation && { conversation: { id: conversation } }),
      throughline: new Raw(throughline),
    };
  }

  private keepResponse(event: UpstreamEvent): void {
    const response = patch(member(event.data, "response") ?? "{}", { output: undefined });
    // A response is created once, though each leg thinks that it was the one.
    const createdAt = member(this.kept.get("response"), "created_at");
    this.kept.set("response", createdAt ? patch(response, { created_at: new Raw(createdAt) }) : response);
    this.state.mirrored = true;
  }
}

/** Flat fields and a nested object: each is the only form that some client notices. */
export function errorEvent(failure: Failure): string {
  const { error } = errorBody(failure);
  const { code, message, param } = error;
  return escapeLineSeparators(JSON.stringify({ type: "error", code, message, param, error }));
}

function addUsage(total: JsonObject, usage: JsonObject, depth: number): JsonObject {
  const sums = new Map(Object.entries(total));
  for (const [key, value] of Object.entries(usage)) {
    const before = sums.get(key);
    if (typeof value === "number") sums.set(key, value + (typeof before === "number" ? before : 0));
    else if (isObject(value) && depth > 0) sums.set(key, addUsage(asObject(before) ?? {}, value, depth - 1));
    else if (value !== null || before === undefined) sums.set(key, value);
  }
  return Object.fromEntries(sums);
}
