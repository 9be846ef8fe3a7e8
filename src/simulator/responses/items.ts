/** The events that make one output item. */
import { randomBytes } from "node:crypto";
import type { Fields, WireEvent } from "../json.ts";
import { newId } from "../openai.ts";
import type { Step } from "./script.ts";
import { encryptedContentOf } from "./stateless-rules.ts";

/** An event, and the state of the item after that event. */
export type Change = [event: WireEvent, item: Fields];

export const ITEM_DONE = "response.output_item.done";

const CITATION = { type: "url_citation", start_index: 0, end_index: 8, url: "http://a.test", title: "A" };

export function* changesOf(step: Step, output_index: number, isStored: boolean): Generator<Change> {
  for (const [{ type, ...fields }, item] of changesIn(step, isStored)) {
    const about = type.startsWith("output_item.") ? { item } : { item_id: item.id };
    const padding = type.endsWith(".delta") ? { obfuscation: randomBytes(2).toString("base64url") } : {};
    yield [{ type: `response.${type}`, output_index, ...about, ...fields, ...padding }, item];
  }
}

function changesIn(step: Step, isStored: boolean): Generator<Change> {
  switch (step.type) {
    case "reasoning":
      return reasoning(step.deltas, isStored);
    case "action":
      return action(step.call);
    case "search":
      return search();
    case "message":
      return message(step);
    case "call":
      return call(step.name, step.deltas);
  }
}

/** With no deltas, the reasoning has no summary. */
function* reasoning(deltas: string[], isStored: boolean): Generator<Change> {
  const empty = { id: newId("rs"), type: "reasoning", summary: [] };
  const at = { summary_index: 0 };
  let text = "";
  const part = () => ({ type: "summary_text", text });
  const item = () => ({ ...empty, summary: [part()] });
  const encrypted_content = isStored ? "c2Vh" : encryptedContentOf(empty.id);
  // The content is only whole once the item is done.
  yield [
    { type: "output_item.added" },
    isStored ? empty : { ...empty, encrypted_content: encrypted_content.slice(0, 4) },
  ];
  if (deltas.length === 0) return yield [{ type: "output_item.done" }, { ...empty, encrypted_content }];
  yield [{ type: "reasoning_summary_part.added", ...at, part: part() }, item()];
  for (const delta of deltas) {
    text += delta;
    yield [{ type: "reasoning_summary_text.delta", ...at, delta }, item()];
  }
  yield [{ type: "reasoning_summary_text.done", ...at, text }, item()];
  yield [{ type: "reasoning_summary_part.done", ...at, part: part() }, item()];
  yield [{ type: "output_item.done" }, { ...item(), encrypted_content }];
}

function* search(): Generator<Change> {
  const item = { id: newId("ws"), type: "web_search_call", status: "in_progress" };
  const searching = { ...item, status: "searching" };
  const done = { ...item, status: "completed", action: { type: "search", query: "lake" } };
  yield [{ type: "output_item.added" }, item];
  yield [{ type: "web_search_call.in_progress" }, item];
  yield [{ type: "web_search_call.searching" }, searching];
  yield [{ type: "web_search_call.completed" }, searching];
  yield [{ type: "output_item.done" }, done];
}

/** A call of one of the server's own tools, which does something that must not be done twice. */
function* action(type: "mcp_call" | "code_interpreter_call"): Generator<Change> {
  const fields =
    type === "mcp_call"
      ? { id: newId("mcp"), server_label: "mail", name: "send", arguments: "{}" }
      : { id: newId("ci"), container_id: "cntr_1", code: "send()", outputs: [] };
  const item = { ...fields, type, status: "in_progress" };
  yield [{ type: "output_item.added" }, item];
  yield [{ type: `${type}.in_progress` }, item];
  yield [{ type: `${type}.completed` }, item];
  yield [
    { type: "output_item.done" },
    { ...item, status: "completed", ...(type === "mcp_call" && { output: "Sent." }) },
  ];
}

function* message({ deltas, cites, stops }: Step & { type: "message" }): Generator<Change> {
  const empty = { id: newId("msg"), type: "message", status: "in_progress", role: "assistant", content: [] };
  const at = { content_index: 0 };
  let text = "";
  let annotations: Fields[] = [];
  const part = () => ({ type: "output_text", text, annotations });
  const item = () => ({ ...empty, content: [part()] });
  yield [{ type: "output_item.added" }, empty];
  yield [{ type: "content_part.added", ...at, part: part() }, item()];
  for (const delta of deltas) {
    text += delta;
    yield [{ type: "output_text.delta", ...at, delta }, item()];
  }
  if (stops === "unfinished") return;
  if (cites) {
    const lastWord = { start_index: text.lastIndexOf(" ") + 1, end_index: text.length };
    const annotation = cites === "end" ? { ...CITATION, ...lastWord } : CITATION;
    annotations = [annotation];
    yield [{ type: "output_text.annotation.added", ...at, annotation_index: 0, annotation }, item()];
  }
  yield [{ type: "output_text.done", ...at, text }, item()];
  yield [{ type: "content_part.done", ...at, part: part() }, item()];
  yield [{ type: "output_item.done" }, { ...item(), status: stops ?? "completed" }];
}

function* call(name: string, deltas: string[]): Generator<Change> {
  const empty = {
    id: newId("fc"),
    type: "function_call",
    status: "in_progress",
    call_id: newId("call"),
    name,
  };
  let text = "";
  const item = () => ({ ...empty, arguments: text });
  yield [{ type: "output_item.added" }, item()];
  for (const delta of deltas) {
    text += delta;
    yield [{ type: "function_call_arguments.delta", delta }, item()];
  }
  yield [{ type: "function_call_arguments.done", name, arguments: text }, item()];
  yield [{ type: "output_item.done" }, { ...item(), status: "completed" }];
}
