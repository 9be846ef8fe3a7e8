/** A stream with its content taken out, fit for a public bug report. Whatever is not listed here is left out. */
import { isObject } from "../../../core/json/value.ts";
import type { Recording } from "./record.ts";

const WORDS = new Set(["type", "role", "status", "object", "error_code", "code"]);
const NUMBERS = new Set(["step", "sequence_number", "output_index", "content_index"]);
const IDS = new Set(["id", "item_id", "call_id", "databricks_request_id"]);
const STRUCTURE = new Set([
  "item",
  "content",
  "part",
  "response",
  "output",
  "annotations",
  "error",
  "databricks_output",
]);
const PRESENCE = new Set([
  "delta",
  "text",
  "name",
  "arguments",
  "message",
  "trace",
  "usage",
  "custom_outputs",
]);

export function shapeOf(legs: Recording[]) {
  const aliases = new Map<unknown, string>();

  function strip(value: unknown, key: string): unknown {
    if (value === null || (NUMBERS.has(key) && typeof value === "number")) return value;
    if (WORDS.has(key) && typeof value === "string" && /^[\w.]{1,64}$/.test(value)) return value;
    // Ids keep only whether they are equal, which is what the gateway has to cope with.
    if (IDS.has(key)) return aliases.get(value) ?? aliases.set(value, `id${aliases.size + 1}`).get(value);
    if (!STRUCTURE.has(key) || typeof value !== "object") return `<${typeof value}>`;
    return Array.isArray(value) ? value.map((element) => strip(element, key)) : stripFields(value);
  }

  function stripFields(object: unknown): unknown {
    if (!isObject(object)) return `<${typeof object}>`;
    const isListed = (key: string) =>
      [WORDS, NUMBERS, IDS, STRUCTURE, PRESENCE].some((keys) => keys.has(key));
    // A tool's output is content even where it is a list or an object.
    const opaque = (key: string) => key === "output" && "call_id" in object;
    const listed = Object.keys(object).filter(isListed);
    const others = Object.keys(object).length - listed.length;
    const fields = listed.map((key) => [key, strip(object[key], opaque(key) ? "text" : key)]);
    return { ...Object.fromEntries(fields), ...(others > 0 && { other_fields: others }) };
  }

  return legs.map(({ status, end, took, events }) => ({
    status,
    end,
    took,
    events: events.map(({ at, value }) => ({ at, event: stripFields(value) })),
  }));
}
