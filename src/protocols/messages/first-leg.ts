/** What the client's own request says about mending. */

import { RequestBody } from "../../core/json/request-body.ts";
import { elements, member, pieces, type Span, stringIn } from "../../core/json/text.ts";
import { isFilled } from "../../core/json/value.ts";
import type { Json } from "../../core/log/format.ts";

/** The types of the tools that the client runs itself. */
export const CLIENT_TOOL = /^(custom|bash|text_editor|computer|memory)(_|$)/;
/** Server tools that only read. Any other may have side effects. */
const READING_TOOL = /^(web_search|web_fetch|tool_search|advisor)(_|$)/;

export class FirstLeg extends RequestBody {
  get namesContainer(): boolean {
    const own = this.member("container");
    return Boolean(stringIn(own) ?? stringIn(member(own, "id")));
  }

  get setsFormat(): boolean {
    const formats = [member(this.member("output_config"), "format"), this.member("output_format")];
    return formats.some((format) => format?.startsWith("{"));
  }

  get namesAgent(): boolean {
    return ["agent", "agent_id", "agent_reference"].some((key) => isFilled(this.value(key)));
  }

  /** Whether the request lets the server run a tool with side effects, which must not happen twice. */
  get acts(): boolean {
    if (this.isMalformed("tools") || this.isMalformed("mcp_servers")) return true;
    const types = elements(this.member("tools")).flatMap((tool) => stringIn(member(tool, "type")) ?? []);
    const mayAct = (type: string) => !CLIENT_TOOL.test(type) && !READING_TOOL.test(type);
    return elements(this.member("mcp_servers")).length > 0 || types.some(mayAct);
  }

  /**
   * The blocks of the request's last assistant message. They may include a server tool call that has yet to
   * run.
   */
  get lastAnswer(): Json[] {
    const messages = this.member("messages") ?? "[]";
    const isAnswer = ({ start, end }: Span) => member(messages.slice(start, end), "role") === '"assistant"';
    const last = pieces(messages).findLast(isAnswer);
    return elements(member(last && messages.slice(last.start, last.end), "content"));
  }

  /** `max_tokens`, less what has been `used` of it. */
  tokensLeft(used: number): number | undefined {
    const own = Number(this.member("max_tokens"));
    const forThinking = Number(member(this.member("thinking"), "budget_tokens") ?? 0);
    return own > 0 ? Math.min(own, Math.max(own - used, forThinking + 1)) : undefined;
  }
}
