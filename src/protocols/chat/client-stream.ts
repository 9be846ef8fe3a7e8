/**
 * Tells the log the chunks that the client is to get. Those of the first leg are the upstream's own. Those of
 * a later leg get the first one's id, so that the client sees one completion. They keep their own `model`.
 */
import { BLANKS, withBlanks } from "../../core/json/template.ts";
import { membersOf, patch, type Span, spanAt, splice, textOfMembers } from "../../core/json/text.ts";
import { asArray, asObject, isFilled, type JsonObject } from "../../core/json/value.ts";
import type { DeltaPattern } from "../../core/log/delta-pattern.ts";
import type { Json } from "../../core/log/format.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import type { Frame } from "../mending/held-leg.ts";
import { relayedDeltas } from "../mending/relay-deltas.ts";
import { type Chunk, DELTA, REASONING, withDelta } from "./chunk.ts";
import type { Notes } from "./notes.ts";

/** What the client has had. The log has one item of each, which stays open. */
export type Sort = "reasoning" | "text" | "call";

export class ClientStream {
  /** Whether the client has had chunks of an earlier leg. */
  readonly isLaterLeg: boolean;

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
  ) {
    this.isLaterLeg = notes.run.identity !== undefined || log.state.output.count > 0;
  }

  /** `chunk` is what `frame` says once it has the `changes`. Returns the pattern of the deltas like it, if it is one. */
  show(frame: Frame, chunk: Chunk, changes: JsonObject): DeltaPattern | undefined {
    const { notes } = this;
    const dropsRole = this.isLaterLeg && notes.run.hasRole && chunk.delta.role;
    const data = this.identified(
      withDelta(frame.data, { ...changes, ...(dropsRole ? { role: undefined } : {}) }),
      chunk.value,
    );
    if (chunk.delta.role) notes.onRun({ hasRole: true });
    if (isFilled(chunk.delta.reasoning_details)) notes.onRun({ signed: true });
    if (chunk.hasOther) notes.onRun({ unjoinable: true });
    if (chunk.hasReasoning) this.itemOf("reasoning");
    if (chunk.calls.length > 0) this.itemOf("call");

    const [sort, path] = growingIn(chunk) ?? [];
    // A changed text is no model for the chunks that follow.
    const isChanged = Object.values(changes).some((change) => change !== undefined);
    const source = isChanged ? { ...frame, data } : frame;
    const deltas =
      sort &&
      path &&
      relayedDeltas(
        source,
        { template: withValuesBlank(source.data, path), shown: withValuesBlank(data, path) },
        { item: this.itemOf(sort), part: 0, apart: sort === "text" ? undefined : true },
      );
    if (sort && !deltas) notes.onLeg({ relayed: true });
    this.log.tell(deltas ? deltas.first : { type: "opaque", data, name: frame.name });
    return isChanged ? undefined : deltas;
  }

  /** Shows a chunk of the gateway's own. `like` is one of the upstream's, in case the client has had none. */
  showOwn(delta: JsonObject, finish: string | null, like?: Json): void {
    if (like !== undefined) this.noteIdentity(like);
    const { identity, hasRole } = this.notes.run;
    if (identity === undefined) return;
    // LangChain takes the type of its message from the first chunk's role.
    const choice = {
      index: 0,
      delta: hasRole ? delta : { role: "assistant", ...delta },
      finish_reason: finish,
    };
    this.notes.onRun({ hasRole: true });
    const data = patch(identity, { object: "chat.completion.chunk", choices: [choice] });
    this.log.tell({ type: "opaque", data });
  }

  identified(data: Json, { id, created }: JsonObject): Json {
    if (id) this.noteIdentity(data);
    if (!this.isLaterLeg) return data;
    const own = membersOf(this.notes.run.identity ?? "{}");
    const kept = [...own].filter(([key]) => (key === "id" && id) || (key === "created" && created));
    return splice(data, Object.fromEntries(kept));
  }

  private noteIdentity(data: Json): void {
    if (this.notes.run.identity !== undefined) return;
    const own = [...membersOf(data)].filter(([key]) => ["id", "created", "model"].includes(key));
    this.notes.onRun({ identity: textOfMembers(new Map(own)) });
  }

  private itemOf(sort: Sort): number {
    const { open, count } = this.log.state.output;
    const known = [...open.values()].find(({ type }) => type === sort);
    if (!known) this.log.tell({ type: "item_opened", item: count, itemType: sort });
    return known?.index ?? count;
  }
}

/** The string that grows from chunk to chunk, and where it lies. */
function growingIn({ text, delta, calls }: Chunk): [Sort, (string | number)[]] | undefined {
  const reasoning = REASONING.find((key) => typeof delta[key] === "string" && delta[key] !== "");
  if (text !== "") return ["text", [...DELTA, "content"]];
  if (reasoning) return ["reasoning", [...DELTA, reasoning]];
  const call = asObject(asArray(delta.tool_calls)[0]);
  const hasArguments = calls.length === 1 && typeof asObject(call?.function)?.arguments === "string";
  return hasArguments ? ["call", [...DELTA, "tool_calls", 0, "function", "arguments"]] : undefined;
}

/** OpenAI also pads each chunk with a random string, to hide the text's length. */
function withValuesBlank(data: Json, path: (string | number)[]): string {
  const spans = [spanAt(data, path), spanAt(data, ["obfuscation"])];
  const isString = (span: Span | undefined): span is Span => span !== undefined && data[span.start] === '"';
  return withBlanks(
    data,
    spans.filter(isString).map((span, at) => [span, `"${BLANKS[at]}"`]),
  );
}
