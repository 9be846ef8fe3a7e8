/**
 * What the request shows about the agent or tools that answer it. Most runs never need this, so the body is
 * searched on demand.
 */
import { elements, member, memberSpans, type Span, stringIn } from "../../core/json/text.ts";
import type { Json } from "../../core/log/format.ts";
import type { Options } from "./admission.ts";

/** Tools that only read, or that the client runs itself. Any other, known or not, may act. */
const HARMLESS_TOOL =
  /^(function|custom|namespace|(web|file|tool)_search|image_generation|computer|local_shell|apply_patch)/;
const HARMLESS_ITEM =
  /^(message|reasoning|compaction|mcp_list_tools|mcp_approval_request|tool_search_output|(function|custom_tool|(web|file|tool)_search|image_generation|computer|local_shell|apply_patch)_call)$/;

/** Whether an item of this type shows that the upstream has done something that a second request would repeat. */
export function isAction(itemType: string): boolean {
  return !HARMLESS_ITEM.test(itemType);
}

export class Request {
  private spans?: Map<string, Span>;

  constructor(
    private readonly body: Json,
    private readonly options: Options,
  ) {}

  get hasAgentPath(): boolean {
    return /\/agents\//i.test(this.options.responses) || "invocations" in this.options;
  }

  get isToAgent(): boolean {
    return this.hasAgentPath || this.has("agent") || this.has("agent_reference");
  }

  /** A stored prompt brings tools that the request does not list. */
  get hasToolsThatAct(): boolean {
    const types = elements(this.member("tools")).map((tool) => stringIn(member(tool, "type")) ?? "");
    return this.has("prompt") || types.some((type) => !HARMLESS_TOOL.test(type));
  }

  /** Whether a call of this function is the client's to run. Its name may lie deep in a namespace. */
  declares(name: unknown): boolean {
    return typeof name === "string" && (this.member("tools") ?? "").includes(JSON.stringify(name));
  }

  private has(key: string): boolean {
    return (this.member(key) ?? "null") !== "null";
  }

  private member(key: string): Json | undefined {
    this.spans ??= memberSpans(this.body);
    const span = this.spans.get(key);
    return span && this.body.slice(span.start, span.end);
  }
}
