/**
 * Runs one background response: a single create request, then re-attaches and polls until the response has
 * ended.
 *
 * An upstream may ignore `background`. Until it has shown that it keeps the work, the gateway does not wait
 * for it: after a break the gateway asks once, and if that fails the client gets the break.
 */

import type { Failure } from "../../core/errors.ts";
import type { RequestBody } from "../../core/json/request-body.ts";
import { member, stringIn } from "../../core/json/text.ts";
import { type JsonObject, parseObject } from "../../core/json/value.ts";
import type { LostProtection, RunSpec } from "../../core/log/format.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import { interrupted } from "../../core/run/failures.ts";
import type {
  Conclusion,
  Legs,
  LegVerdict,
  Remote,
  ReplyVerdict,
  ResumeRequest,
  Signal,
  Stop,
  UpstreamReply,
} from "../../core/run/legs.ts";
import { errorIn } from "../mending/reported-errors.ts";
import type { Options } from "./admission.ts";
import { awaitedAfter } from "./awaited.ts";
import { asBreak, asReported, isDeliberate } from "./failure-forms.ts";
import {
  CANCELLED_UPSTREAM,
  createLost,
  incompleteReasonOf,
  NOT_A_RESPONSE,
  NOT_KEPT,
  UNKNOWN_STATUS,
} from "./failures.ts";
import { usesFirstView } from "./foreground.ts";
import { Notes, type Outcome } from "./notes.ts";
import { ResponseReader } from "./reader.ts";
import { isAction, Request } from "./request.ts";

export interface Settings {
  pollAfter: number;
  idleTimeout: number;
}

const FIRST_POLL_PAUSE = 100;
const LONGEST_POLL_PAUSE = 2000;
/** After so many streams in a row with nothing but keep-alives, a poll comes next. */
const IDLE_STREAMS = 3;
/** About half a minute. An upstream that has not kept the work may report `in_progress` for ever. */
const UNCONFIRMED_POLLS = 20;
/** How long a body may stay open after what looks like its last frame. */
const LINGER = 1000;
const AT_ONCE = 1;
/** OpenAI refuses a retrieval that has this in its `include`. */
const ONLY_AT_CREATE = "reasoning.encrypted_content";
const FAILED_UPSTREAM = "The response failed upstream.";

export class BackgroundLegs implements Legs, Remote {
  readonly remote: Remote = this;
  readonly peekEvery: number;
  private readonly lingerIfUnconfirmed: number;
  private readonly notes: Notes;
  private readonly request: Request;
  private readonly reader: ResponseReader;
  private readonly options: Options;
  /** The type of the request in flight, or of the next request. */
  private requestType: "stream" | "poll" = "stream";
  private reattached = false;
  /** The upstream's cursor and the client's cursor when that request was sent. */
  private atStart = { read: -1, shown: -1 };
  private progressAtLastPeek = -1;
  private idleStreams = 0;
  private polled = false;
  private polls = 0;

  constructor(
    private readonly spec: RunSpec,
    firstLeg: RequestBody,
    private readonly log: RunLog,
    settings: Settings,
  ) {
    this.options = spec.options as Options;
    this.notes = new Notes(log);
    this.request = new Request(firstLeg, this.options);
    this.reader = new ResponseReader(spec, log, this.notes, this.request);
    this.peekEvery = settings.pollAfter;
    // A streaming client has had all events already, and with no gateway it would also wait until the body ends.
    this.lingerIfUnconfirmed = spec.streams ? settings.idleTimeout : settings.pollAfter;
    if (this.notes.run.pollsOnly) this.requestType = "poll";
  }

  get isWorking(): boolean {
    return this.mayBeWorking && this.keepsWork;
  }

  get ignoresBackground(): boolean {
    return this.reader.anyWholeEvent && !this.keepsWork;
  }

  get unprotected(): LostProtection | undefined {
    return (this.reader.anyWholeEvent || this.polled) && !this.keepsWork ? "background_ignored" : undefined;
  }

  get isQueued(): boolean {
    return this.notes.run.queued === true && this.isWorking;
  }

  get response(): Remote["response"] {
    const { id, stored } = this.notes.run;
    return id === undefined ? undefined : { id, stored: stored === undefined ? undefined : stored === "yes" };
  }

  /** An agent's tool may take minutes between two lifecycles, so then only the end of the body counts. */
  get lingerFor(): number | undefined {
    const { reader, log } = this;
    // A run with a pending failure only waits for the first frame, which names the response to cancel.
    if (log.state.pendingFailure && reader.anyEvent && !this.reattached) return AT_ONCE;
    // A terminal event is only known to be final if the upstream keeps the response.
    const linger = reader.endsInDone || this.hasConfirmed ? LINGER : this.lingerIfUnconfirmed;
    if (reader.endsInDoneOrError) return linger;
    const { terminal } = this.notes.run;
    const mayContinue = this.notes.continuedAfterTerminal || this.request.hasAgentPath;
    return terminal && !terminal.mayGoOn && !mayContinue ? linger : undefined;
  }

  nextResumeRequest(): ResumeRequest | undefined {
    const { state } = this.log;
    if (this.notes.run.id === undefined) return undefined;
    // The single attempt to resume has failed. The run needs a failure to end with, or it would send the create
    // again.
    if (!this.keepsWork && state.retry && !state.pendingFailure)
      this.log.tell({ type: "run_doomed", failure: NOT_KEPT });
    if (state.pendingFailure) {
      const cancels = this.mayBeWorking && (this.keepsWork || !state.retry);
      return cancels ? { method: "POST", path: `${this.path}/cancel`, query: [] } : undefined;
    }
    const { cursor } = this.reader;
    const streaming: ResumeRequest["query"] = [["stream", "true"]];
    if (cursor >= 0) streaming.push(["starting_after", String(cursor)]);
    return this.retrieval(this.requestType === "stream" ? streaming : []);
  }

  peekIfQuiet(): ResumeRequest | undefined {
    // Events without numbers do not move the cursor.
    const progress = this.log.cursor + this.log.state.output.size;
    const quiet = this.progressAtLastPeek === progress;
    this.progressAtLastPeek = progress;
    return quiet && this.keepsWork && this.notes.run.id !== undefined ? this.retrieval([]) : undefined;
  }

  readPeek({ status, body }: UpstreamReply): Signal | undefined {
    const text = new TextDecoder().decode(body);
    const response = status === 200 && !this.log.state.pendingFailure ? parseObject(text) : undefined;
    const hadEnding = this.notes.run.terminal;
    const signal = typeof response?.status === "string" ? this.reader.readPoll(text) : undefined;
    if (signal && !hadEnding) this.noteLostStream();
    return signal;
  }

  nextLeg(): Buffer {
    return this.request.bytes;
  }

  legStarted(): void {
    this.atStart = { read: this.reader.cursor, shown: this.log.cursor };
    this.polled = false;
    this.reattached = this.notes.run.id !== undefined;
    this.reader.connect(this.reattached);
  }

  readFrame(data: string, name: string | undefined): Signal | undefined {
    const signal = this.reader.readFrame(data, name);
    return this.log.state.pendingFailure && this.reader.anyEvent ? "done" : signal;
  }

  readWhole({ body }: UpstreamReply): Signal | undefined {
    this.polled = true;
    return this.reader.readPoll(new TextDecoder().decode(body));
  }

  judgeReply({ status, body }: UpstreamReply): ReplyVerdict {
    const value = parseObject(new TextDecoder().decode(body));
    const failure = errorIn(value, `The upstream answered ${status}.`);
    const isTransient = [408, 409, 429].includes(status) || (status >= 500 && status !== 501);
    // The upstream gave an id but never said that it keeps the response. A 404 shows that it does not.
    if (status === 404 && this.reattached && !this.hasConfirmed) this.notes.onRun({ keepsWork: false });
    const { keepsWork, reattached } = this;
    if (this.log.state.pendingFailure && reattached)
      return { is: isTransient && keepsWork ? "busy" : "refused", failure };
    if (status < 300 && typeof value?.status === "string") return { is: "whole", relayable: false };
    if (!reattached)
      return status < 300
        ? { is: "unusable", failure: NOT_A_RESPONSE, wouldMislead: false }
        : { is: "refused", failure };
    // A response that is not found may not have reached all of the upstream's replicas yet.
    const isWorthWaiting = keepsWork && (isTransient || status === 404);
    if (this.requestType === "poll") {
      if (!keepsWork) return { is: this.reader.endedAfterTerminal ? "lost" : "refused", failure: NOT_KEPT };
      return { is: isWorthWaiting || status < 300 ? "busy" : "refused", failure };
    }
    if (!isWorthWaiting && status >= 300) this.notes.onRun({ pollsOnly: true });
    // A poll may get through where a stream does not.
    if (isWorthWaiting) this.requestType = "poll";
    return { is: isWorthWaiting ? "busy" : "lost", failure };
  }

  endLeg(stop: Stop): LegVerdict {
    const { reader, notes, log } = this;
    if (this.reattached && reader.cursor > this.atStart.read && !this.polled)
      notes.onRun({ keepsWork: true, confirmed: true });
    reader.conclude(stop, this.keepsWork);
    if (reader.final) return this.verdictOn(reader.final);
    const { id, pollsOnly } = notes.run;
    if (id !== undefined && this.isBreak(stop)) this.noteLostStream();
    if (id !== undefined && (this.keepsWork || this.isWorthAsking(stop)))
      return { is: "detached", pause: this.planResumeRequest(stop, !pollsOnly && !reader.endsInDone) };
    const { reported } = this;
    if (reported) return { is: "failed", failure: errorIn(reported) };
    const lost = log.cursor < 0 && id === undefined && !notes.hadIrregularEvents;
    return { is: "failed", failure: lost ? createLost(stop) : interrupted(stop) };
  }

  cutShort(why: Failure): Conclusion {
    if (isDeliberate(why)) return {};
    const { reader, reported, spec, request, notes } = this;
    const { output, worked, phase } = this.log.state;
    const toldOtherwise = reported && (reader.showError() || notes.run.terminal?.status === "failed");
    if (usesFirstView(spec)) return { toldOtherwise };
    // The create has not been sent, so the client gets the failure with its own status.
    if (!worked && phase !== "leg") return {};
    const isAgent = notes.isAgentServer || request.isToAgent;
    const acted = isAgent || this.acted;
    // Nobody has seen what the upstream did after a break.
    if (!reported) return asBreak(why, acted || request.hasToolsThatAct);
    const work = { hasOutput: output.count > 0 || reader.lifecycles.listsAction, acted };
    const failure = errorIn(reported, FAILED_UPSTREAM);
    return { toldOtherwise, ...asReported(reported, failure, work, spec.streams === true) };
  }

  /** Runs stored with the first view have no such note: their release assumed that every upstream keeps the work. */
  private get keepsWork(): boolean {
    return this.notes.run.keepsWork === true || usesFirstView(this.spec);
  }

  private get hasConfirmed(): boolean {
    return this.notes.run.confirmed === true || usesFirstView(this.spec);
  }

  private get mayBeWorking(): boolean {
    const { id, terminal } = this.notes.run;
    return id !== undefined && !this.reader.final && (!terminal || terminal.mayGoOn === true);
  }

  /** The object that holds the upstream's own error, if an error is the last thing that the upstream reported. */
  private get reported(): JsonObject | undefined {
    const outcome = this.reader.final ?? this.notes.run.terminal;
    const event = this.notes.run.error;
    if (outcome?.status === "failed") return parseObject(outcome.error ?? event ?? "") ?? {};
    return event && !outcome ? (parseObject(event) ?? { message: event }) : undefined;
  }

  private get acted(): boolean {
    const { open, finished } = this.log.state.output;
    return (
      this.reader.lifecycles.listsAction ||
      [...open.values()].some(({ type }) => isAction(type)) ||
      [...finished.values()].some((item) => isAction(stringIn(member(item, "type")) ?? "message"))
    );
  }

  /** Whether a client with no gateway would have lost its answer here. */
  private isBreak(stop: Stop): boolean {
    if (this.polled || this.reader.endsInDone || this.reader.endedAfterTerminal) return false;
    return this.reattached ? stop === "reset" : stop !== "takeover" && stop !== "handover";
  }

  private noteLostStream(): void {
    if (!this.log.state.timeline.lastLeg?.lostStream)
      this.log.tell({ type: "leg_noted", notes: { lostStream: true } });
  }

  /** For an upstream that has not shown that it keeps the work. After a stall, it would only stall again. */
  private isWorthAsking(stop: Stop): boolean {
    if (!this.reattached)
      return this.log.state.pendingFailure !== undefined || (stop !== "silence" && !this.reported);
    if (this.log.state.pendingFailure) return false;
    return this.polled ? this.polls < UNCONFIRMED_POLLS : this.requestType === "stream" && stop !== "silence";
  }

  /** Chooses a stream or a poll. Returns the pause before it, unless the last request showed no life. */
  private planResumeRequest(stop: Stop, mayStream: boolean): number | undefined {
    const { polled, reader, atStart } = this;
    const advanced = reader.cursor > atStart.read || stop === "takeover" || stop === "handover";
    const answered = reader.endsInDone || stop.startsWith("status_") || stop === "unreadable";
    const showedMore = this.log.cursor > atStart.shown;
    this.idleStreams = showedMore || polled ? 0 : this.idleStreams + 1;
    this.requestType =
      mayStream && (polled || (advanced && this.idleStreams < IDLE_STREAMS)) ? "stream" : "poll";
    if (showedMore) this.polls = 0;
    if (polled) return Math.min(FIRST_POLL_PAUSE * 2 ** this.polls++, LONGEST_POLL_PAUSE);
    return advanced || showedMore || answered || !this.reattached || !this.keepsWork ? 0 : undefined;
  }

  private get path(): string {
    return `${this.options.responses}/${encodeURIComponent(this.notes.run.id ?? "")}`;
  }

  private retrieval(query: ResumeRequest["query"]): ResumeRequest {
    const include = this.options.include
      .filter((name) => name !== ONLY_AT_CREATE)
      .map((name): [string, string] => ["include[]", name]);
    return { method: "GET", path: this.path, query: [...query, ...include] };
  }

  private verdictOn({ status, reason = "" }: Outcome): LegVerdict {
    if (status === "completed")
      return { is: "completed", conclusion: { awaits: awaitedAfter(this.log.state.output.items()) } };
    if (status === "incomplete") {
      const incompleteReason = incompleteReasonOf(reason);
      return { is: "incomplete", conclusion: { incompleteReason } };
    }
    if (status === "failed") return { is: "failed", failure: errorIn(this.reported, FAILED_UPSTREAM) };
    if (status !== "cancelled") return { is: "failed", failure: UNKNOWN_STATUS };
    // An upstream that ignores `background` cancels a response when its connection breaks.
    return { is: "failed", failure: this.keepsWork || !this.reattached ? CANCELLED_UPSTREAM : NOT_KEPT };
  }
}
