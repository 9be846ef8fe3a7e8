/** What the request says about who answers it, and what may be done again. */

import { RequestBody } from "../../core/json/request-body.ts";
import { elements, member, stringIn } from "../../core/json/text.ts";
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

export class Request extends RequestBody {
  readonly hasAgentPath: boolean;

  constructor(body: RequestBody | Json, { responses = "", invocations }: Partial<Options> = {}) {
    super(body);
    this.hasAgentPath = /\/agents\//i.test(responses) || invocations === true;
  }

  get isToAgent(): boolean {
    return this.hasAgentPath || this.has("agent") || this.has("agent_reference");
  }

  /** A stored prompt brings tools that the request does not list. */
  get hasToolsThatAct(): boolean {
    const types = elements(this.member("tools")).map((tool) => stringIn(member(tool, "type")) ?? "");
    return this.has("prompt") || this.isMalformed("tools") || types.some((type) => !HARMLESS_TOOL.test(type));
  }

  /** A shell is the client's to run, unless the request gives it an environment on the server. */
  get hasHostedShell(): boolean {
    const shells = elements(this.member("tools")).filter(
      (tool) => stringIn(member(tool, "type")) === "shell",
    );
    return shells.some(
      (tool) => (stringIn(member(member(tool, "environment"), "type")) ?? "local") !== "local",
    );
  }

  /** How many MCP calls the input approves after the model's last turn. The server begins those at once. */
  get approvedCalls(): number {
    const input = elements(this.member("input"));
    const isOfType = (item: Json, type: string) => stringIn(member(item, "type")) === type;
    const isOfModel = (item: Json) => isOfType(item, "mcp_call") || member(item, "role") === '"assistant"';
    return input
      .slice(input.findLastIndex(isOfModel) + 1)
      .filter((item) => isOfType(item, "mcp_approval_response") && member(item, "approve") === "true").length;
  }

  /** Whether a call of this function is the client's to run. Its name may lie deep in a namespace. */
  declares(name: unknown): boolean {
    return typeof name === "string" && (this.member("tools") ?? "").includes(JSON.stringify(name));
  }

  /** Each reply must fit a schema by itself, and log probabilities would not be those of the text that is shown. */
  get allowsSeam(): boolean {
    const format = stringIn(member(member(this.member("text"), "format"), "type")) ?? "text";
    const wantsLogprobs =
      Number(this.member("top_logprobs")) > 0 || this.member("include")?.includes("logprobs");
    return format === "text" && !wantsLogprobs;
  }
}
