/** The bodies of a run's legs. */
import {
  change,
  elements,
  type Members,
  membersOf,
  patch,
  Raw,
  rawArray,
  textOfMembers,
} from "../../core/json/text.ts";
import { asObject, asString, isObject, type JsonObject } from "../../core/json/value.ts";
import { readItemId } from "./item-ids.ts";

export type HistoryField = "input" | "messages";

/** The field that holds the history, if this is a request that a Supervisor could be continuing. */
export function historyFieldOf(body: JsonObject, takesString: boolean): HistoryField | undefined {
  const options = body.databricks_options;
  if (options != null && !isObject(options)) return undefined;
  if (isConversation(body.input) || (takesString && typeof body.input === "string")) return "input";
  return Array.isArray(body.messages) && options?.long_task === true ? "messages" : undefined;
}

function isConversation(input: unknown): boolean {
  if (!Array.isArray(input) || input.length === 0) return false;
  return input.every(
    (item) =>
      isObject(item) &&
      (typeof item.role === "string" || typeof item.type === "string" || readItemId(item.id) !== undefined),
  );
}

export function firstLegBody(text: string, body: JsonObject, changes: Record<string, unknown>): string {
  const members = membersOf(text);
  const options = patch(members.get("databricks_options") ?? "{}", { long_task: true });
  return textOfMembers(
    change(members, {
      ...changes,
      ...(typeof body.input === "string" && { input: [{ role: "user", content: body.input }] }),
      databricks_options: new Raw(options),
      stream: true,
    }),
  );
}

/** What `firstLegBody` adds to this body. */
export function additionsTo(body: JsonObject): string[] {
  const options = asObject(body.databricks_options);
  return [
    ...(options?.long_task === true ? [] : ["databricks_options", "long_task"]),
    ...(body.stream === true ? [] : ["stream"]),
  ];
}

export function historyIn(body: Members, field: HistoryField): string[] {
  return elements(body.get(field));
}

export function withHistory(body: Members, from: HistoryField, to: HistoryField, history: string[]): string {
  return textOfMembers(change(new Map(body), { [from]: undefined, [to]: rawArray(history) }));
}

/** The conversation id that Databricks' own clients send along with their whole history. */
export function conversationIdOf(body: JsonObject): string | undefined {
  return (
    nameOf(asObject(body.context)?.conversation_id) ??
    nameOf(asObject(body.databricks_options)?.conversation_id)
  );
}

export function userIdOf(body: JsonObject): string | undefined {
  return nameOf(asObject(body.context)?.user_id);
}

function nameOf(value: unknown): string | undefined {
  return (typeof value === "number" ? String(value) : asString(value)) || undefined;
}
