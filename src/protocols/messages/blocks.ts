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

/** Why a block could not be rebuilt: it had a delta of an unknown type, or its tool input is incomplete JSON. */
export type Flaw = "unknown_delta" | "torn";

/**
 * Only appended text is in the log. Citations and signatures stay in memory until the block is finished, so
 * the most that a mend can lose is the citations of a text that was cut.
 */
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

  /** Returns true for a delta that appends text, which the caller must record. Applies any other to the block. */
  take(type: unknown, delta: Json | undefined): boolean {
    const field = APPENDING.get(type as string);
    if (field && field === this.deltaField && member(delta, field)?.startsWith('"')) return true;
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
    const { members, deltaField, citations } = this;
    const [part] = this.item.parts;
    if (citations.length > 0)
      change(members, { citations: rawArray([...elements(members.get("citations")), ...citations]) });
    if (part && deltaField !== "partial_json") {
      const start = members.get(deltaField);
      change(members, {
        [deltaField]: new Raw(`${start?.startsWith('"') ? start.slice(0, -1) : '"'}${part.escaped}"`),
      });
    } else if (part?.text.trim()) {
      if (parseObject(part.text)) members.set("input", part.text.trim());
      else this.flaw ??= "torn";
    }
    return { text: textOfMembers(members), flaw: this.flaw };
  }

  /** The member of a delta that holds text for this type of block. */
  private get deltaField(): string {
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
    const { type } = blockInfoOf(start);
    const parts = type === "thinking" ? [this.part] : [];
    this.block = new Block({ index: -1, type, announced: start, parts });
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

/** What mending needs to know of a block. Tool calls and results are paired by id, never by position. */
export interface BlockInfo {
  type: string;
  /** The block's id, if it is a tool call. */
  call?: string;
  /** The id of the call that the block answers, if it is a tool result. */
  answers?: string;
  /** Whether it is a call of code in a container, or the result of one. */
  runsCode: boolean;
}

export function blockInfoOf(block: Json): BlockInfo {
  const members = membersOf(block);
  const type = stringIn(members.get("type")) ?? "";
  const call = type.endsWith("tool_use") ? (stringIn(members.get("id")) ?? "") : undefined;
  const runsCode = `${type} ${stringIn(members.get("name"))}`.includes("code_execution");
  return { type, call, answers: stringIn(members.get("tool_use_id")), runsCode };
}
