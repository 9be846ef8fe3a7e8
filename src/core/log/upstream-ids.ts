/** The ids that the upstream gave a run's requests, responses and messages. Operators find the run by any of them. */
import type { Fact } from "./format.ts";
import { isRequestId } from "./shapes.ts";

/** An upstream that refuses a leg again and again gives each refusal an id. */
const MOST = 1000;

export class UpstreamIds {
  private readonly ids = new Set<string>();

  get size(): number {
    return this.ids.size;
  }

  /** In the order in which they became known. */
  all(): string[] {
    return [...this.ids];
  }

  apply(fact: Fact): void {
    if (fact.type === "leg_noted") {
      this.add(fact.notes.requestId);
      this.add(fact.notes.responseId);
    } else if (fact.type === "item_opened" && fact.itemType === "message") this.add(fact.id);
  }

  private add(id: string | undefined): void {
    if (id !== undefined && this.ids.size < MOST && isRequestId(id)) this.ids.add(id);
  }
}
