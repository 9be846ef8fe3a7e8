/** Builds each request to a stateless endpoint, and decides what follows from each way in which a leg can end. */

import type { Failure } from "../../core/errors.ts";
import type { RequestBody } from "../../core/json/request-body.ts";
import { elements, member, membersOf, textOfMembers } from "../../core/json/text.ts";
import { parseObject } from "../../core/json/value.ts";
import type { DeltaPattern } from "../../core/log/delta-pattern.ts";
import type { LostProtection, RunSpec, SentAs, TurnRecord } from "../../core/log/format.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import type { RunState } from "../../core/log/state.ts";
import type {
  Conclusion,
  Continuation,
  ConversationTurn,
  Legs,
  LegVerdict,
  LiveTurn,
  ReplyVerdict,
  Signal,
  Stop,
  UpstreamReply,
} from "../../core/run/legs.ts";
import { ECHOED, isFinal, readEvent, readItem } from "../responses-format/events.ts";
import { Calls, interruptedOutput, mayApprove } from "./calls.ts";
import { answerTo, CONTINUE_MESSAGE, mentionsCheckpoint } from "./checkpoint.ts";
import { errorInReply, errorInStream } from "./error-forms.ts";
import { NOT_A_RESPONSE, NOT_ASSEMBLED, NOT_FINAL } from "./failures.ts";
import { composeHistory, withHistory } from "./history.ts";
import { LegReader } from "./leg-reader.ts";
import { Notes } from "./notes.ts";
import type { HistoryField, Options, Settings } from "./options.ts";

export class SupervisorLegs implements Legs, Continuation, ConversationTurn {
  readonly continuation: Continuation = this;
  readonly conversation: ConversationTurn = this;
  private leg: LegReader;
  private readonly options: Options;
  private readonly state: RunState;
  private readonly notes: Notes;
  private readonly calls: Calls;

  constructor(
    private readonly spec: RunSpec,
    private readonly firstLeg: RequestBody,
    private readonly log: RunLog,
    private readonly settings: Settings,
  ) {
    this.options = spec.options as Options;
    this.state = log.state;
    this.notes = new Notes(log);
    this.calls = new Calls(log);
    this.leg = this.newLegReader();
  }

  get anyEvent(): boolean {
    return this.leg.anyEvent;
  }

  get canContinue(): boolean {
    return !(this.notes.leg.foreign && this.options.relaysAll);
  }

  get unprotected(): LostProtection | undefined {
    return this.canContinue ? undefined : "relayed";
  }

  get nextLegIs(): SentAs {
    const { leg, timeline } = this.state;
    return leg.finishedItems > 0 || timeline.lastLeg?.end === "checkpoint" ? "continued" : "again";
  }

  get lingerFor(): number | undefined {
    return this.leg.lingerFor;
  }

  get atBoundary(): boolean {
    return this.leg.atBoundary;
  }

  introduce(): void {
    if (this.spec.view !== "openai") return;
    const { firstLeg } = this;
    const echoed = (firstLeg.outline.members ?? [])
      .filter(([key]) => Object.hasOwn(ECHOED, key))
      .map(([key]): [string, string] => [key, firstLeg.textOf(key) as string]);
    // In valid JSON a line break can only be white space, and in a frame it would end the line.
    const fields = textOfMembers(new Map(echoed)).replace(/[\r\n]/g, " ");
    if (echoed.length > 0) this.log.tell({ type: "request_noted", fields });
  }

  begin(): void {
    if (mayApprove(this.firstLeg.bytes)) this.calls.readInput(this.input());
  }

  nextLeg(earlier?: TurnRecord[]): string | Buffer {
    const added = this.state.output.history();
    if (!earlier && added.length === 0) return this.firstLeg.bytes;
    const { field } = this.options;
    const members = membersOf(this.firstLeg.text());
    // The input need not be taken apart only to be put together again.
    const own = () => [(members.get(field) as string).slice(1, -1).trim()].filter(Boolean);
    const before = earlier ? composeHistory(earlier, this.input()) : own();
    const to = this.isFollowUp ? this.followUpField : field;
    return withHistory(members, field, to, [...before, ...added]);
  }

  legStarted(): void {
    this.leg = this.newLegReader();
  }

  legAccepted(): void {
    if (this.isFollowUp) this.notes.onRun({ field: this.followUpField, fieldSettled: true });
  }

  readFrame(data: string, name: string | undefined): Signal | undefined {
    return this.leg.readFrame(data, name);
  }

  get deltas(): DeltaPattern | undefined {
    return this.leg.itemEvents.recorder.deltas;
  }

  readStrayLine(line: string): Signal | undefined {
    return this.leg.readStrayLine(line);
  }

  readWhole({ body }: UpstreamReply): Signal | undefined {
    return this.leg.readWhole(new TextDecoder().decode(body));
  }

  judgeReply({ status, headers, body }: UpstreamReply): ReplyVerdict {
    const text = new TextDecoder().decode(body);
    if (status >= 300) {
      // A body that could not be unpacked has no words to quote.
      const failure = errorInReply(status, headers["content-encoding"] ? "" : text);
      if ([408, 429, 503].includes(status)) return { is: "busy", failure };
      if ([502, 504].includes(status)) return { is: "lost", failure };
      if (![400, 422].includes(status) || failure.code !== "upstream_error")
        return { is: "refused", failure };
      return { is: "invalid", failure, rephrase: () => this.tryOtherField(failure) };
    }
    const response = parseObject(text);
    const hasOutput = Array.isArray(response?.output);
    if (response && hasOutput && isFinal(response)) return { is: "whole", relayable: !this.options.ownIds };
    const failure = errorInStream(readEvent(text)) ?? (hasOutput ? NOT_FINAL : NOT_A_RESPONSE);
    // If a checkpoint in an unknown format were passed on, the client would take it for the end of the answer.
    return { is: "unusable", failure, wouldMislead: mentionsCheckpoint(text) };
  }

  endLeg(stop: Stop): LegVerdict {
    const verdict = this.leg.judge(stop);
    if (verdict === "interrupted") return { is: verdict };
    if (typeof verdict !== "string") return { is: "failed", failure: verdict };
    if (verdict === "cut_after_approval") this.closeOpenItemsAndCalls("discard");
    else this.leg.finishOpen(stop);
    return verdict === "checkpoint" ? this.answerCheckpoint() : this.conclude();
  }

  prepareNextLeg(): void {
    const { finishedItems } = this.state.leg;
    // The agent may repeat its last message, so a paragraph break must separate the two.
    if (finishedItems > 0 && this.notes.leg.last !== "other") this.notes.onRun({ breakDue: true });
    this.leg.itemEvents.recorder.cut("discard");
    // A leg that finished no item is sent again unchanged, and has no calls to close.
    if (finishedItems === 0) return;
    this.closeOpenItemsAndCalls("discard");
    this.log.tell({ type: "aside", text: CONTINUE_MESSAGE });
  }

  cutShort(): Conclusion {
    this.closeOpenItemsAndCalls("keep");
    return { asWritten: this.leg.soleTerminal === "response.failed" };
  }

  closeForSteer(): void {
    if (this.state.phase === "leg" && this.state.leg.checkpoint) this.leg.finishOpen();
    this.closeOpenItemsAndCalls("discard");
  }

  record(): LiveTurn {
    const { output } = this.state;
    return {
      input: this.firstLeg.bytesOf(this.options.field),
      output: output.items(),
      unsettled: [...output.unsettled.keys()],
    };
  }

  private get endsInMessage(): boolean {
    return (member(this.state.output.items().at(-1), "type") ?? '"message"') === '"message"';
  }

  private get isFollowUp(): boolean {
    return this.state.timeline.counts.checkpoints > 0;
  }

  /** The vendor's page shows `messages`, and real endpoints take `input`, so by default the run finds out for itself. */
  private get followUpField(): HistoryField {
    const setting = this.settings.followUpField;
    return this.notes.run.field ?? (setting === "auto" ? this.options.field : setting);
  }

  /** Switches a refused follow-up to the other field if that is worth a try. Otherwise, returns the failure to report. */
  private tryOtherField(failure: Failure): Failure | undefined {
    const { fieldSettled, fieldRefusal: first } = this.notes.run;
    const field = this.followUpField;
    if (!this.isFollowUp || fieldSettled || this.settings.followUpField !== "auto") return failure;
    // One of the two refusals is only about the field, and there is no telling which.
    if (first) return { ...first, message: `${first.message} (With "${field}": ${failure.message})` };
    this.notes.onRun({ field: field === "input" ? "messages" : "input", fieldRefusal: failure });
    return undefined;
  }

  private input(): string[] {
    return elements(this.firstLeg.textOf(this.options.field));
  }

  private newLegReader(): LegReader {
    return new LegReader(this.log, this.notes, this.calls, this.options.relaysAll);
  }

  private answerCheckpoint(): LegVerdict {
    const checkpoint = readItem(this.state.leg.checkpoint?.text as string);
    this.calls.settleAll();
    for (const text of [checkpoint.text, answerTo(checkpoint)]) this.log.tell({ type: "aside", text });
    return { is: "checkpoint" };
  }

  private conclude(): LegVerdict {
    const { last, incomplete, foreign } = this.notes.leg;
    const { anyUnknown, incompleteReason } = this.leg.suspectedErrors;
    const nothingToShow = anyUnknown && this.state.leg.finishedItems === 0 && last !== "terminal";
    if (nothingToShow && !this.options.relaysAll) return { is: "failed", failure: NOT_ASSEMBLED };
    const asWritten = this.leg.soleTerminal !== undefined;
    const { asked, unsettled } = this.state.output;
    const conclusion: Conclusion = { asWritten, incompleteReason, toldOtherwise: foreign };
    if (asked.size > 0) conclusion.awaits = "approval";
    // A hand-off to another agent may have no output, so a call that a message follows is not the client's.
    else if (unsettled.size > 0 && !this.endsInMessage) conclusion.awaits = "tool";
    return { is: incomplete || incompleteReason ? "incomplete" : "completed", conclusion };
  }

  /** Gives each unanswered call an output. The client sees these too, so the history that it sends back is valid. */
  private closeOpenItemsAndCalls(openItems: "discard" | "keep"): void {
    this.leg.itemEvents.recorder.cut(openItems);
    if (!this.state.opened) return;
    for (const callId of this.state.output.unsettled.keys()) {
      const output = readItem(interruptedOutput(callId));
      this.leg.itemEvents.insert(output);
      this.calls.readItem(output.value, undefined);
    }
  }
}
