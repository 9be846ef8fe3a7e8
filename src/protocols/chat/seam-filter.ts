/** Joins a reply onto the text that the client has. Its reasoning is left out, since the client's is over. */
import type { JsonObject } from "../../core/json/value.ts";
import type { Seam } from "../mending/seam.ts";
import { type Chunk, REASONING } from "./chunk.ts";

/** A server that repeats a prefix sends all of it at once, and no token is this long. */
const SHORTEST_REPEATED_PREFIX = 16;

export class SeamFilter {
  private isAccepted = false;

  /** With a `prefix`, the server was told to continue that text, and was not asked to repeat a quote. */
  constructor(
    private readonly seam: Seam,
    private readonly prefix?: string,
  ) {}

  /** The changes to the chunk's delta, or `discard` if the reply is not the rest of the text. */
  take(chunk: Chunk): JsonObject | "discard" {
    const hidden = [...REASONING, "reasoning_details", ...(chunk.hasOther || chunk.text ? [] : ["content"])];
    const changes: JsonObject = chunk.hasReasoning
      ? Object.fromEntries(hidden.map((key) => [key, undefined]))
      : {};
    if (this.isAccepted) return changes;
    const rest = chunk.hasOther
      ? undefined
      : this.prefix === undefined
        ? this.afterQuote(chunk)
        : this.afterPrefix(chunk, this.prefix);
    if (rest === undefined) return "discard";
    return rest === chunk.text ? changes : { ...changes, content: rest };
  }

  private afterPrefix({ text, hasReasoning }: Chunk, prefix: string): string | undefined {
    // The server has begun a new turn, or takes the rest of the text for reasoning.
    if (hasReasoning) return undefined;
    this.isAccepted = text !== "";
    return prefix.length >= SHORTEST_REPEATED_PREFIX && text.startsWith(prefix)
      ? text.slice(prefix.length)
      : text;
  }

  private afterQuote({ text, calls, finish }: Chunk): string | undefined {
    let verdict = text === "" ? "undecided" : this.seam.add(text);
    if (verdict === "undecided" && calls.length > 0) verdict = this.seam.end(true);
    if (verdict === "undecided" && finish) verdict = finish === "stop" ? this.seam.end(false) : "discard";
    if (typeof verdict === "string") return verdict === "undecided" ? "" : undefined;
    this.isAccepted = true;
    return verdict.rest;
  }
}
