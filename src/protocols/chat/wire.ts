/** One chat completion: what may follow a broken leg, and the request for it. */

import type { Failure } from "../../core/errors.ts";
import type { RequestBody } from "../../core/json/request-body.ts";
import { asArray, asObject, isFilled, type JsonObject, parseObject } from "../../core/json/value.ts";
import type { Awaited, SentAs } from "../../core/log/format.ts";
import { noteUsage } from "../../core/log/leg-notes.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import { asModel } from "../../core/log/shapes.ts";
import type { Fallback, ReplyVerdict, Stop, UpstreamReply } from "../../core/run/legs.ts";
import { DONE } from "../../core/sse/frames.ts";
import type { Frame } from "../mending/held-leg.ts";
import type { Wire, WireReader } from "../mending/relay-legs.ts";
import type { Seam } from "../mending/seam.ts";
import type { Options } from "./admission.ts";
import { ClientStream, type Sort } from "./client-stream.ts";
import { ModelFallback } from "./fallback.ts";
import { LegReader } from "./leg-reader.ts";
import { Notes } from "./notes.ts";
import { Request } from "./request.ts";
import { isAborted, Roles } from "./roles.ts";
import { SeamFilter } from "./seam-filter.ts";

/** Hosted servers may send several deltas for one token, so the limit that is left is only an estimate there. */
const FEWEST_TOKENS = 16;

export class ChatWire implements Wire {
  readonly fallback?: Fallback;
  readonly request: Request;
  private readonly notes: Notes;
  private reader?: LegReader;
  /** Whether the leg in flight sends the client's text as a prefix. */
  private sentPrefix = false;

  constructor(
    firstLeg: RequestBody,
    private readonly options: Options,
    private readonly log: RunLog,
  ) {
    this.request = new Request(firstLeg);
    this.notes = new Notes(log);
    if (options.fallback !== undefined && !this.acts) this.fallback = new ModelFallback(this.notes);
  }

  get acts(): boolean {
    return this.options.hosted === true || this.request.acts;
  }

  get hasOnlyReasoning(): boolean {
    return this.log.state.output.count === 1 && this.itemOf("reasoning") !== undefined;
  }

  plan(): "again" | "seam" | undefined {
    const { signed, unjoinable } = this.notes.run;
    if (this.acts || unjoinable || this.itemOf("call")) return undefined;
    if (!this.itemOf("text")) return signed ? undefined : "again";
    return this.request.allowsSeam && this.trailingText().trim() !== "" ? "seam" : undefined;
  }

  trailingText(): string {
    return this.itemOf("text")?.parts[0]?.text ?? "";
  }

  nextLeg(seam: Seam | undefined): Buffer {
    const { request, tokensLeft } = this;
    const text = this.trailingText();
    const changes = {
      ...(this.notes.run.fellBack && { model: JSON.stringify(this.options.fallback) }),
      ...(seam && this.usesPrefix && request.withPrefix(text, Math.max(tokensLeft, 1))),
      ...(seam &&
        !this.usesPrefix &&
        request.withQuestion(text, seam.request, Math.max(tokensLeft, FEWEST_TOKENS) + seam.tokens)),
    };
    return Object.keys(changes).length > 0 ? request.with(changes) : request.bytes;
  }

  nextLegIs(seam: Seam | undefined): SentAs {
    if (!seam) return "again";
    return this.usesPrefix ? "prefix" : "seam";
  }

  awaits(whole: JsonObject | undefined): Awaited | undefined {
    const { tool_calls, function_call } = asObject(asObject(asArray(whole?.choices)[0])?.message) ?? {};
    return this.itemOf("call") || [tool_calls, function_call].some(isFilled) ? "tool" : undefined;
  }

  newReader(seam: Seam | undefined): WireReader {
    if (this.notes.run.fellBack)
      this.log.tell({ type: "leg_noted", notes: { model: asModel(this.options.fallback) } });
    const { deltas } = this.log.state;
    if (!seam && deltas > 0) this.notes.onRun({ deltasBefore: deltas });
    this.sentPrefix = seam !== undefined && this.usesPrefix;
    const filter = seam && new SeamFilter(seam, this.sentPrefix ? this.trailingText() : undefined);
    this.reader = new LegReader(this.log, this.notes, new Roles(this.acts), filter);
    return this.reader;
  }

  /** Some models' templates cannot continue a message. llama.cpp says so with a 500. */
  judgeRefusal({ status }: UpstreamReply, failure: Failure): ReplyVerdict | undefined {
    const isAboutPrefix = [400, 422, 501].includes(status) || /prefill|continue_final/i.test(failure.message);
    if (!this.sentPrefix || !isAboutPrefix) return undefined;
    return { is: "invalid", failure, rephrase: () => void this.notes.onRun({ refusesPrefix: true }) };
  }

  isCutShort(reply: JsonObject): boolean {
    return isAborted(reply);
  }

  legStopped(stop: Stop): void {
    const { notes } = this;
    noteUsage(this.log, this.reader?.roles.usage);
    if (this.sentPrefix && stop === "discarded") notes.onRun({ refusesPrefix: true });
    // Such a server sends a chunk for each token, so the client has all that it asked for.
    const isSpent = !notes.leg.ending && this.usesPrefix && this.plan() === "seam" && this.tokensLeft <= 0;
    if (isSpent) {
      this.stream.showOwn({}, "length");
      notes.onLeg({ ending: "length" });
    }
    const endedProperly = !isSpent && (stop === "body_ended" || stop === "done");
    if (notes.leg.ending && !notes.leg.saidDone && !endedProperly)
      this.log.tell({ type: "opaque", data: DONE });
  }

  showLife(): void {
    if (!this.notes.leg.ending) this.stream.showOwn({}, null, this.reader?.roles.firstChunk);
  }

  showError({ data, name }: Frame): void {
    const value = parseObject(data);
    this.log.tell({ type: "opaque", data: value ? this.stream.identified(data, value) : data, name });
  }

  private get stream(): ClientStream {
    return new ClientStream(this.log, this.notes);
  }

  private get usesPrefix(): boolean {
    return this.options.byPrefix === true && !this.notes.run.refusesPrefix;
  }

  private get tokensLeft(): number {
    return this.request.tokenLimit - (this.log.state.deltas - (this.notes.run.deltasBefore ?? 0));
  }

  private itemOf(sort: Sort) {
    return [...this.log.state.output.open.values()].find(({ type }) => type === sort);
  }
}
