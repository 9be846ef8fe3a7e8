/**
 * Classifies an event in a format that the gateway does not know. This never proves that a leg is over. It
 * only says whether the event can be skipped without hiding an answer or an error.
 */
import { asString, isFilled } from "../../core/json/value.ts";
import type { UpstreamEvent } from "../responses-format/events.ts";

/** `aside`: ids, usage and the like. `answer`: it has a field in which other formats put their text. */
export type Nature = "aside" | "answer" | "unknown";

const KEEP_ALIVE = /^\W*(response\.)?(ping|pong|keep[-_ ]?alive|heart[-_ ]?beat)\W*$/i;
const ASIDE =
  /^(id|\w+_id|object|model|created|created_at|timestamp|step|sequence_number|usage|system_fingerprint|service_tier|obfuscation|custom_outputs|databricks_output)$/;
const ANSWER =
  /^(text|content|delta|token|answer|output|output_text|completion|generated_text|candidates|chunk|result|predictions)$/;

export function isKeepAlive({ data, name, value, unparsed }: UpstreamEvent): boolean {
  if (name === "error") return false;
  if (unparsed) return data.trim() === "" || KEEP_ALIVE.test(name ?? "") || KEEP_ALIVE.test(data);
  const label = asString(value.type ?? value.event) ?? name;
  if (label !== undefined && label !== "message") return KEEP_ALIVE.test(label);
  return Object.keys(value).every((key) => KEEP_ALIVE.test(key));
}

export function natureOf({ value }: UpstreamEvent): Nature {
  const keys = Object.keys(value).filter((key) => !ASIDE.test(key) && isFilled(value[key]));
  if (keys.length === 0) return "aside";
  return keys.some((key) => ANSWER.test(key)) ? "answer" : "unknown";
}
