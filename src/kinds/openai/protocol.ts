/** One background response: a single create, and then whichever of a stream or a poll gets further. */
import type { Failure } from "../../errors.ts";
import { asObject, asString, parseObject } from "../../json/value.ts";
import type { RunSpec, TurnRecord } from "../../log/format.ts";
import type { RunLog } from "../../log/recorder.ts";
import { isFinal } from "../../responses/events.ts";
import { interrupted } from "../../run/failures.ts";
import type {
  Conclusion,
  LegStanding,
  LegVerdict,
  Protocol,
  Remote,
  Reply,
  ReplyVerdict,
  Signal,
  Stop,
  Visit,
} from "../../run/kind.ts";
import type { Options } from "./admission.ts";
import { CANCELLED_UPSTREAM, createLost, errorIn, NOT_A_RESPONSE, UNKNOWN_STATUS } from "./failures.ts";
import { Notes } from "./notes.ts";
import { type Final, Reading } from "./reading.ts";

export interface Settings {
  pollAfter: number;
}

const FIRST_POLL_PAUSE = 100;
const LONGEST_POLL_PAUSE = 2000;
/** After so many streams in a row with nothing but keep-alives, a poll comes next. */
const IDLE_STREAMS = 3;
/** A response that is not found may not have reached all of the upstream's replicas yet. */
const TRIES_FOR_A_LAGGING_STORE = 3;
/** OpenAI refuses a retrieval that asks for this. */
const ONLY_AT_CREATE = "reasoning.encrypted_content";
/** A reason goes into logs and metrics, so it must be a word that the gateway knows. */
const KNOWN_REASONS = ["max_output_tokens", "max_tool_calls", "content_filter"];

export class BackgroundProtocol implements Protocol, Remote {
  readonly remote: Remote = this;
  /** No lost request is an outage or an interruption here: `endLeg` decides them all. */
  readonly leg: LegStanding = { anyEvent: true, lingerFor: undefined, atBoundary: false, unmendable: true };
  readonly patience: number;
  private readonly notes: Notes;
  private readonly reading: Reading;
  private readonly options: Options;
  /** The request in flight, or the next. */
  private doing: "stream" | "poll" = "stream";
  /** How far the two streams had come as that request left. */
  private atStart = { read: -1, shown: -1 };
  private cursorAtLook = -1;
  private idleStreams = 0;
  private polled = false;
  private polls = 0;

  constructor(
    spec: RunSpec,
    private readonly firstLeg: string,
    private readonly log: RunLog,
    settings: Settings,
  ) {
    this.notes = new Notes(log);
    this.reading = new Reading(log, this.notes);
    this.options = spec.options as Options;
    this.patience = settings.pollAfter;
    if (this.notes.run.pollsOnly) this.doing = "poll";
  }

  get isWorking(): boolean {
    return this.notes.run.id !== undefined && !this.reading.final;
  }

  get response(): Remote["response"] {
    const { id, stored } = this.notes.run;
    return id === undefined ? undefined : { id, stored: stored === undefined ? undefined : stored === "yes" };
  }

  nextVisit(): Visit | undefined {
    if (!this.isWorking) return undefined;
    if (this.log.state.doom) return { method: "POST", path: `${this.path}/cancel`, query: [] };
    const { cursor } = this.reading;
    const streaming: Visit["query"] = [["stream", "true"]];
    if (cursor >= 0) streaming.push(["starting_after", String(cursor)]);
    return this.retrieval(this.doing === "stream" ? streaming : []);
  }

  peekIfQuiet(): Visit | undefined {
    const quiet = this.cursorAtLook === this.log.cursor;
    this.cursorAtLook = this.log.cursor;
    return quiet && this.isWorking ? this.retrieval([]) : undefined;
  }

  readPeek({ status, body }: Reply): Signal | undefined {
    const text = new TextDecoder().decode(body);
    const response = status === 200 ? parseObject(text) : undefined;
    return typeof response?.status === "string" && isFinal(response)
      ? this.reading.readPoll(text)
      : undefined;
  }

  introduce(): void {}

  begin(): void {}

  nextLeg(): string {
    return this.firstLeg;
  }

  legStarted(): void {
    this.atStart = { read: this.reading.cursor, shown: this.log.cursor };
    this.polled = false;
  }

  legAccepted(): void {}

  readFrame(data: string, name: string | undefined): Signal | undefined {
    const signal = this.reading.readFrame(data, name);
    // A doomed run has only waited to hear what to cancel.
    return this.log.state.doom && this.isWorking ? "done" : signal;
  }

  readStrayLine(): Signal {
    return "unreadable";
  }

  readWhole({ body }: Reply): Signal | undefined {
    this.polled = true;
    return this.reading.readPoll(new TextDecoder().decode(body));
  }

  judgeReply({ status, body }: Reply): ReplyVerdict {
    const value = parseObject(new TextDecoder().decode(body));
    const failure = errorIn(value, `The upstream answered ${status}.`);
    const passing = [408, 409, 429].includes(status) || (status >= 500 && status !== 501);
    if (this.log.state.doom && this.isWorking) return { is: passing ? "busy" : "refused", failure };
    if (status < 300 && typeof value?.status === "string") return { is: "whole", relayable: false };
    if (!this.isWorking)
      return status < 300
        ? { is: "unusable", failure: NOT_A_RESPONSE, wouldMislead: false }
        : { is: "refused", failure };
    const mayLag = status === 404 && (this.log.state.retry?.refusals ?? 0) < TRIES_FOR_A_LAGGING_STORE;
    if (this.doing === "poll") return { is: passing || mayLag || status < 300 ? "busy" : "refused", failure };
    if (!passing && status >= 300) this.notes.onRun({ pollsOnly: true });
    // A poll may get through where a stream does not.
    this.doing = "poll";
    return { is: passing ? "busy" : "lost", failure };
  }

  rephrase(failure: Failure): Failure {
    return failure;
  }

  endLeg(stop: Stop): LegVerdict {
    const { final, saidDone } = this.reading;
    const { id, pollsOnly, error } = this.notes.run;
    if (final) return this.verdictOn(final);
    // An upstream that ignores `background` names nothing to come back to, so its stream is all that there is.
    if (id === undefined) {
      if (error)
        return { is: "failed", failure: errorIn(parseObject(error), "The upstream reported an error.") };
      if (this.log.cursor < 0) return { is: "failed", failure: createLost(stop) };
      if (!saidDone) return { is: "failed", failure: interrupted(stop) };
      this.reading.endSparse();
      return { is: "completed", conclusion: {} };
    }
    return { is: "detached", pause: this.planVisit(stop, !pollsOnly && !saidDone) };
  }

  mend(): void {}

  cutShort(): Conclusion {
    return { toldOtherwise: this.reading.final?.told };
  }

  /** The upstream keeps the conversation. */
  turn(): TurnRecord {
    return { input: [], output: [], unsettled: [] };
  }

  /** Chooses between a stream and a poll. Returns the pause before it, unless the last visit came to nothing. */
  private planVisit(stop: Stop, mayStream: boolean): number | undefined {
    const { polled, reading, atStart } = this;
    const heard = reading.cursor > atStart.read || stop === "takeover" || stop === "handover";
    const answered = reading.saidDone || stop.startsWith("status_");
    const showedMore = this.log.cursor > atStart.shown;
    reading.saidDone = false;
    this.idleStreams = showedMore || polled ? 0 : this.idleStreams + 1;
    this.doing = mayStream && (polled || (heard && this.idleStreams < IDLE_STREAMS)) ? "stream" : "poll";
    if (showedMore) this.polls = 0;
    if (polled) return Math.min(FIRST_POLL_PAUSE * 2 ** this.polls++, LONGEST_POLL_PAUSE);
    return heard || showedMore || answered ? 0 : undefined;
  }

  private get path(): string {
    return `${this.options.responses}/${encodeURIComponent(this.notes.run.id ?? "")}`;
  }

  private retrieval(query: Visit["query"]): Visit {
    const include = this.options.include
      .filter((name) => name !== ONLY_AT_CREATE)
      .map((name): [string, string] => ["include[]", name]);
    return { method: "GET", path: this.path, query: [...query, ...include] };
  }

  private verdictOn({ response, status }: Final): LegVerdict {
    if (status === "completed") return { is: "completed", conclusion: {} };
    if (status === "incomplete") {
      const reason = asString(asObject(response.incomplete_details)?.reason) ?? "";
      return {
        is: "incomplete",
        conclusion: { incompleteReason: KNOWN_REASONS.includes(reason) ? reason : "other" },
      };
    }
    if (status !== "failed")
      return { is: "failed", failure: status === "cancelled" ? CANCELLED_UPSTREAM : UNKNOWN_STATUS };
    const holder = response.error ? response : parseObject(this.notes.run.error ?? "");
    return { is: "failed", failure: errorIn(holder, "The response failed upstream.") };
  }
}
