/** Which requests for a chat completion become runs. */
import { asArray, asObject, asString, isFilled, type JsonObject } from "../../core/json/value.ts";
import { asModel } from "../../core/log/shapes.ts";
import {
  type Admission,
  type AdmissionSettings,
  type Candidate,
  type Declined,
  isProtected,
} from "../../core/run/admission.ts";
import { type HoldLevel, type HoldSettings, holdLevelFor } from "../mending/hold.ts";

export const VIEW = "chat";

export interface Settings extends AdmissionSettings, HoldSettings {
  /** By a model's name in lower case, the model that stands in for it. */
  fallbacks?: Map<string, string>;
}

/** What a run's spec holds. */
export type Options = {
  hold: HoldLevel;
  /** The server continues a last assistant message, so a text's rest need not be asked for in words. */
  byPrefix?: true;
  /** The path is a hosted agent's, which may do anything, so a request that broke is never sent again. */
  hosted?: true;
  fallback?: string;
};

export function isRoute(path: string): boolean {
  return /\/chat\/completions\/*$/i.test(path);
}

export function admit(candidate: Candidate, settings: Settings): Admission | Declined {
  const { path, body, sent } = candidate;
  const model = asString(body.model) ?? "";
  if (!sent.isList("messages") || typeof (body.stream ?? false) !== "boolean") return "unrecognised";
  if (!isProtected(model, settings)) return "endpoint_not_listed";
  // Neither several choices nor speech can be joined from two legs.
  if ((body.n ?? 1) !== 1) return "several_choices";
  if (isFilled(body.audio) || asArray(body.modalities).some((one) => one !== "text")) return "speech";
  // After a mend, the id that the client has would point at half an answer in the vendor's store.
  if (body.store === true) return "stored_completion";
  const stream = body.stream === true;
  const hosted = /\/agents\//i.test(path) || undefined;
  const fallback = hosted ? undefined : settings.fallbacks?.get(model.toLowerCase());
  // An SDK retries such a request by itself.
  if (!stream && !candidate.canComeBack && fallback === undefined) return "not_streaming";

  const hold = holdLevelFor(candidate, settings, forcesCall(body));
  const options: Options = { hold, byPrefix: settings.server.continuesPrefix, hosted, fallback };
  return {
    model: asModel(model) ?? "",
    view: VIEW,
    options,
    firstLeg: sent,
    stream,
    background: false,
    ephemeral: true,
  };
}

function forcesCall({ tool_choice: choice, function_call: older }: JsonObject): boolean {
  const named = asObject(choice);
  if (named) return named.type !== "allowed_tools" || asObject(named.allowed_tools)?.mode === "required";
  return choice === "required" || choice === "any" || asObject(older) !== undefined;
}
