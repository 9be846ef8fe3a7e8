/** A content block, built from its start and its deltas as the SDKs build it. */
import {
  change,
  elements,
  type Members,
  member,
  membersOf,
  Raw,
  rawArray,
  stringIn,
  textOfMembers,
} from "../../core/json/text.ts";
import { parseObject } from "../../core/json/value.ts";
import type { Json } from "../../core/log/format.ts";
import { type OpenItem, Part } from "../../core/log/output.ts";

/** The deltas that append to a block, and the member of each that holds its text. */
export const APPENDING = new Map([
  ["text_delta", "text"],
  ["thinking_delta", "thinking"],
  ["input_json_delta", "partial_json"],
]);

/** Why a block is not known whole: a delta that nobody has described, or an input that stops short. */
export type Flaw = "unknown_delta" | "torn";

/** The log holds what was appended. The rest dies with the leg, which only ever costs a cut text its citations. */
export class Block {
  flaw?: Flaw;
  /** False for a block that an earlier driver began. */
  hasEveryDelta = false;
  private readonly members: Members;
  private readonly citations: Json[] = [];

  constructor(private readonly item: OpenItem) {
    this.members = membersOf(item.announced as Json);
  }

  get index(): number {
    return this.item.index;
  }

  /** Takes a delta that does not append, and says whether this one does. */
  take(type: unknown, delta: Json | undefined): boolean {
    const field = APPENDING.get(type as string);
    if (field && field === this.growing && member(delta, field)?.startsWith('"')) return true;
    const citation = type === "citations_delta" ? member(delta, "citation") : undefined;
    if (citation) this.citations.push(citation);
    else if (delta && (type === "signature_delta" || type === "compaction_delta")) {
      for (const [key, value] of change(membersOf(delta), { type: undefined })) this.members.set(key, value);
    } else this.flaw = "unknown_delta";
    return false;
  }

  mayHaveCited(delta: Json | undefined): boolean {
    return !this.hasEveryDelta || this.citations.includes(member(delta, "citation") as Json);
  }

  build(): { text: Json; flaw?: Flaw } {
    const { members, growing, citations } = this;
    const [part] = this.item.parts;
    if (citations.length > 0)
      change(members, { citations: rawArray([...elements(members.get("citations")), ...citations]) });
    if (part && growing !== "partial_json") {
      const start = members.get(growing);
      change(members, {
        [growing]: new Raw(`${start?.startsWith('"') ? start.slice(0, -1) : '"'}${part.escaped}"`),
      });
    } else if (part?.text.trim()) {
      if (parseObject(part.text)) members.set("input", part.text.trim());
      else this.flaw ??= "torn";
    }
    return { text: textOfMembers(members), flaw: this.flaw };
  }

  /** The member in which its deltas bring text. */
  private get growing(): string {
    const { type } = this.item;
    if (type === "text" || type === "thinking") return type;
    return this.members.has("input") || type.endsWith("tool_use") ? "partial_json" : "";
  }
}

/** A block that is built outside the log, since no client is to see it. */
export class UnseenBlock {
  private readonly part = new Part();
  private readonly block: Block;

  constructor(start: Json) {
    const { type } = gistOf(start);
    this.block = new Block({
      index: -1,
      type,
      announced: start,
      parts: type === "thinking" ? [this.part] : [],
    });
  }

  get text(): Json {
    return this.block.build().text;
  }

  add(type: unknown, delta: Json | undefined): void {
    const field = this.block.take(type, delta) && APPENDING.get(type as string);
    if (field) this.part.append((member(delta, field) as Json).slice(1, -1));
  }
}

export function isThought(type: unknown): boolean {
  return type === "thinking" || type === "redacted_thinking";
}

/** What a finished block means for the history. Calls and results are paired by id, never by place. */
export interface Gist {
  type: string;
  /** Its id, if it is a call. */
  call?: string;
  /** The call's id, if it is a result. */
  answers?: string;
  /** Whether it is a call of code in a container, or the result of one. */
  runsCode: boolean;
}

export function gistOf(block: Json): Gist {
  const members = membersOf(block);
  const type = stringIn(members.get("type")) ?? "";
  const call = type.endsWith("tool_use") ? (stringIn(members.get("id")) ?? "") : undefined;
  const runsCode = `${type} ${stringIn(members.get("name"))}`.includes("code_execution");
  return { type, call, answers: stringIn(members.get("tool_use_id")), runsCode };
}
