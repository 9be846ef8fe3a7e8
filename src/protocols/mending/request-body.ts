import { memberSpans, type Span, splice } from "../../core/json/text.ts";
import type { Json } from "../../core/log/format.ts";

/** The client's own request. It may be long and most runs never ask about it, so it is only searched on demand. */
export class RequestBody {
  private foundSpans?: Map<string, Span>;

  constructor(readonly text: Json) {}

  member(key: string): Json | undefined {
    const span = this.spans.get(key);
    return span && this.text.slice(span.start, span.end);
  }

  has(key: string): boolean {
    return (this.member(key) ?? "null") !== "null";
  }

  /** The request with these members set and every other byte as it was, so that its prompt cache still hits. */
  with(members: Record<string, Json>): Json {
    return splice(this.text, members, this.spans);
  }

  private get spans(): Map<string, Span> {
    this.foundSpans ??= memberSpans(this.text);
    return this.foundSpans;
  }
}
