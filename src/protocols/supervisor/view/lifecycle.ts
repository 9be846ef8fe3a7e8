/** The response as a whole: one opening, one ending, and the object that both carry. */

import {
  change,
  elements,
  member,
  membersOf,
  objectText,
  patch,
  Raw,
  rawArray,
  stringIn,
  textOfMembers,
} from "../../../core/json/text.ts";
import { addUp, type JsonObject } from "../../../core/json/value.ts";
import type { Ending, Fact, Json, RunSpec } from "../../../core/log/format.ts";
import type { RunState } from "../../../core/log/state.ts";
import { errorEvent, responseError } from "../../responses-format/errors.ts";
import { hasText, readItem } from "../../responses-format/events.ts";
import { listedItems } from "../../responses-format/terminal-output.ts";
import type { Presentation } from "../options.ts";
import { type Frames, withRunId } from "./frames.ts";
import type { ShownItems } from "./shown-items.ts";
import { fillRequired, strictOutput, wholeUsage } from "./strict.ts";

export class Lifecycle {
  /** The types of the opening events that the client has had. */
  private openings = new Set<string>();
  /** The upstream's latest response object, less its output. */
  private upstream?: Json;
  /** Held back: only the run's end shows which terminal event was the last. */
  private terminal?: { event: Json; output?: Json[] };
  private usage?: JsonObject;
  private request: Json = "{}";
  private readonly presentation: Presentation;

  constructor(
    private readonly spec: RunSpec,
    private readonly state: RunState,
    private readonly items: ShownItems,
    private readonly frames: Frames,
    private readonly strict: boolean,
  ) {
    this.presentation = spec.options;
  }

  render(fact: Fact): void {
    switch (fact.type) {
      case "request_noted":
        this.request = fact.fields;
        break;
      case "stream_opened":
        // The `openai` dialect opens the response itself, without waiting for the upstream.
        if (!this.strict) break;
        this.frames.send("response.created", new Map(), {
          response: new Raw(this.response(this.items.all(), fact.waiting)),
        });
        break;
      case "leg_started":
        this.terminal = undefined;
        break;
      case "response_opened":
        this.opening(fact.event, fact.first);
        break;
      case "response_closed":
        this.keepResponse(fact.event);
        this.terminal = { event: fact.event, output: listedItems(fact, this.state.output) };
        break;
      case "usage":
        this.usage = addUp(this.usage ?? {}, fact.usage);
        break;
      case "carried_over":
        this.openings = new Set(fact.openings);
        break;
      case "run_ended":
        if (fact.ending.response === undefined) this.end(fact.ending);
    }
  }

  /** The response object for a client that reads no stream. */
  reply(waiting = this.state.ending?.waiting ?? 0): Json {
    const { ending, fields } = this.state;
    if (ending?.response !== undefined) {
      const own = patch(member(ending.response, "throughline") ?? "{}", { pending_input_count: waiting });
      return patch(ending.response, { throughline: new Raw(own) });
    }
    // Some upstreams leave the streamed answer out of their terminal response. This client has not seen the
    // stream, so it needs those items.
    const written = elements(member(this.asWritten(ending), "output"));
    const streamed = this.items.all();
    const answers = (items: Json[]) => items.some((item) => hasText(readItem(item).value));
    const complete = written.length > 0 && (answers(written) || !answers(streamed));
    const output = complete ? written : strictOutput(streamed, this.spec.id);
    return this.response(output, waiting, ending, rawFields(fields));
  }

  /** A second opening would make a client forget the output so far, so only the first is mirrored. */
  private opening(text: Json, first: boolean): void {
    const event = membersOf(text);
    const type = stringIn(event.get("type")) as string;
    this.keepResponse(text);
    if (this.strict || (!first && (this.state.output.count > 0 || this.openings.has(type)))) return;
    this.openings.add(type);
    const response = event.get("response");
    this.frames.send(type, withRunId(event, this.spec.id), {
      response: response && new Raw(patch(response, { id: this.spec.id, ...(!first && { output: [] }) })),
    });
  }

  private end(ending: Ending): void {
    const { status, failure, asWritten, toldOtherwise, waiting } = ending;
    const needsNone = status === "completed" || toldOtherwise;
    if (needsNone && !this.strict && this.upstream === undefined) return;
    // Strict clients throw on `response.cancelled`, so a cancelled response is a failed event.
    const type = failure ? "response.failed" : `response.${status}`;
    const written = this.asWritten(ending);
    const envelope = membersOf(((!failure || asWritten) && this.terminal?.event) || "{}");
    envelope.delete("response");
    const response = written
      ? patch(written, this.ownFields(waiting))
      : this.response(this.items.all(), waiting, ending);
    this.frames.send(type, withRunId(envelope, this.spec.id), { response: new Raw(response) });
    if (failure) this.frames.send("error", membersOf(errorEvent(failure)));
  }

  /** The response of the run's one and only lifecycle, which is the upstream's own answer. */
  private asWritten(ending: Ending | undefined): Json | undefined {
    if (this.strict || this.presentation.ownIds || !ending?.asWritten) return undefined;
    const response = member(this.terminal?.event, "response");
    if (!response?.startsWith("{")) return undefined;
    const output = this.terminal?.output;
    return output ? patch(response, { output: rawArray(output) }) : response;
  }

  private response(output: Json[], waiting: number, ending?: Ending, fields: Record<string, Raw> = {}): Json {
    const { id, createdAt, model, queued } = this.spec;
    const { failure, incompleteReason } = ending ?? {};
    const status = ending?.status ?? (this.state.phase === "queued" && queued ? "queued" : "in_progress");
    const written = this.asWritten(ending);
    const upstream = membersOf(written ?? this.upstream ?? "{}");
    const unlessGiven = (key: string, value: unknown) => (upstream.has(key) ? {} : { [key]: value });
    change(upstream, {
      id,
      object: "response",
      ...unlessGiven("created_at", Math.floor(createdAt / 1000)),
      ...unlessGiven("model", model),
      status,
      output: rawArray(output),
      ...(!written && { usage: this.usageShown() }),
      ...(this.strict && status === "completed" && { completed_at: Math.floor((ending?.at ?? 0) / 1000) }),
      ...(failure && { error: responseError(failure) }),
      // An earlier leg's reason must not outlive that leg.
      ...(status !== "incomplete" && upstream.has("incomplete_details") && { incomplete_details: null }),
      ...(incompleteReason && { incomplete_details: { reason: incompleteReason } }),
      ...fields,
      ...this.ownFields(waiting),
    });
    if (this.strict) fillRequired(upstream, this.request);
    return textOfMembers(upstream);
  }

  /** The schema has `null` for a usage that is not known, on which some clients choke. */
  private usageShown(): JsonObject | null | undefined {
    if (!this.strict) return this.usage;
    return this.usage ? wholeUsage(this.usage) : this.presentation.omitsUsage ? undefined : null;
  }

  /** What only the gateway knows of the response. */
  private ownFields(waiting: number): Record<string, unknown> {
    const { id, background, previousId, conversation, isSteeredTurn } = this.spec;
    const { timeline, legFields } = this.state;
    const legs = timeline.legs.map(({ number, requestId, end }) =>
      objectText({ request_id: requestId, end, ...rawFields(legFields.get(number)) }),
    );
    const throughline = objectText({
      legs: rawArray(legs),
      interruptions: timeline.counts.interruptions,
      is_steered_turn: isSteeredTurn,
      pending_input_count: waiting,
    });
    return {
      id,
      ...(background && { background }),
      ...(previousId && { previous_response_id: previousId }),
      ...(conversation && { conversation: { id: conversation } }),
      throughline: new Raw(throughline),
    };
  }

  private keepResponse(event: Json): void {
    // Each leg has its own `created_at`. The run keeps the first.
    const createdAt = member(this.upstream, "created_at");
    this.upstream = patch(member(event, "response") ?? "{}", {
      output: undefined,
      ...(createdAt && { created_at: new Raw(createdAt) }),
    });
  }
}

function rawFields(fields: Map<string, Json> = new Map()): Record<string, Raw> {
  return Object.fromEntries([...fields].map(([name, text]) => [name, new Raw(text)]));
}
