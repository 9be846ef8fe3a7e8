/** What the client's request says about mending, and the follow-ups that are made from it. */

import { RequestBody } from "../../core/json/request-body.ts";
import { member, objectText, pieces, splice, stringIn } from "../../core/json/text.ts";
import { asObject, asString, isFilled } from "../../core/json/value.ts";
import type { Json } from "../../core/log/format.ts";

/** Each makes a reply follow a grammar from its root. They are the fields of self-hosted servers. */
const GRAMMARS =
  "json_schema grammar structured_outputs guided_json guided_regex guided_choice guided_grammar regex ebnf".split(
    " ",
  );
const TOKEN_LIMITS = ["max_tokens", "max_completion_tokens", "n_predict"];
const HARMLESS_TOOL = /^(function|custom|web_search.*)$/;

export class Request extends RequestBody {
  private mayAct?: boolean;

  /** Whether the server may do something for it that must not be done twice. A stream does not show such calls. */
  get acts(): boolean {
    this.mayAct ??=
      ["mcp_servers", "agent", "agent_id"].some((key) => this.isSet(key)) || this.hasToolsThatAct;
    return this.mayAct;
  }

  private get hasToolsThatAct(): boolean {
    const tools = this.value("tools") ?? [];
    const typeOf = (tool: unknown) => asString(asObject(tool)?.type) ?? "function";
    if (!Array.isArray(tools)) return this.isMalformed("tools");
    return tools.some((tool) => !HARMLESS_TOOL.test(typeOf(tool)));
  }

  get allowsSeam(): boolean {
    const format = stringIn(member(this.member("response_format"), "type")) ?? "text";
    return format === "text" && ![...GRAMMARS, "logprobs"].some((key) => this.isSet(key));
  }

  get tokenLimit(): number {
    return Math.min(...this.limits.map(([, limit]) => limit));
  }

  /** The changes by which the server goes on with `text` as if it had just written it. */
  withPrefix(text: string, tokensLeft: number): Record<string, Json> {
    return {
      messages: `${this.messagesEndingIn(text)}]`,
      continue_final_message: "true",
      add_generation_prompt: "false",
      ...(this.has("echo") && { echo: "false" }),
      ...this.limitedTo(tokensLeft),
    };
  }

  /** The changes that ask for the rest of `text` in a hidden message. */
  withQuestion(text: string, question: string, tokensLeft: number): Record<string, Json> {
    return {
      messages: `${this.messagesEndingIn(text)},${objectText({ role: "user", content: question })}]`,
      ...(this.isPrefilled && { continue_final_message: "false", add_generation_prompt: "true" }),
      ...this.limitedTo(tokensLeft),
    };
  }

  /** Whether the client itself has the server continue its last message. */
  private get isPrefilled(): boolean {
    return this.member("continue_final_message") === "true";
  }

  /** The list of messages without its closing bracket. */
  private messagesEndingIn(text: string): string {
    const messages = this.member("messages") as Json;
    const span = pieces(messages).at(-1);
    const last = span && messages.slice(span.start, span.end);
    const prefill = this.isPrefilled ? stringIn(member(last, "content")) : undefined;
    if (span && last && prefill !== undefined)
      return messages.slice(0, span.start) + splice(last, { content: JSON.stringify(prefill + text) });
    return `${messages.slice(0, -1)}${span ? "," : ""}${objectText({ role: "assistant", content: text })}`;
  }

  private get limits(): [string, number][] {
    const given = TOKEN_LIMITS.map((key): [string, number] => [key, Number(this.member(key))]);
    return given.filter(([, limit]) => limit > 0);
  }

  private limitedTo(tokens: number): Record<string, Json> {
    return Object.fromEntries(this.limits.map(([key, limit]) => [key, String(Math.min(limit, tokens))]));
  }

  private isSet(key: string): boolean {
    return isFilled(this.value(key));
  }
}
