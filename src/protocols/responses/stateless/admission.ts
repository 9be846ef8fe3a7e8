/** Which requests with `store: false` become runs. */
import { asArray, asObject, asString, isFilled, type JsonObject } from "../../../core/json/value.ts";
import { asModel } from "../../../core/log/shapes.ts";
import type { Admission, Candidate, Declined } from "../../../core/run/admission.ts";
import { type HoldLevel, type HoldSettings, holdLevelFor } from "../../mending/hold.ts";

export const STATELESS_VIEW = "stateless";

/** What a run's spec holds. */
export type StatelessOptions = { hold: HoldLevel };

export function admitStateless(candidate: Candidate, settings: HoldSettings): Admission | Declined {
  const { path, body, sent } = candidate;
  const stream = body.stream === true;
  // An SDK retries a request that does not stream by itself.
  if (!stream && !candidate.canComeBack) return "not_streaming";
  // A hosted agent may do anything, and a conversation keeps each attempt's items. So neither is asked twice.
  const isToAgent =
    /\/agents\/|\/invocations\/*$/i.test(path) || [body.agent, body.agent_reference].some(isFilled);
  if (isToAgent || isFilled(body.conversation)) return "upstream_state";

  const wantsLiveCalls = forcesCall(body) || asksForPreviews(body);
  const options: StatelessOptions = { hold: holdLevelFor(candidate, settings, wantsLiveCalls) };
  return {
    model: asModel(asString(body.model)) ?? "",
    view: STATELESS_VIEW,
    options,
    firstLeg: sent,
    stream,
    background: false,
    ephemeral: true,
  };
}

/** Previews of an image are of no use once the image is whole. */
function asksForPreviews({ tools }: JsonObject): boolean {
  return asArray(tools).some((tool) => Number(asObject(tool)?.partial_images) > 0);
}

function forcesCall({ tool_choice: choice }: JsonObject): boolean {
  const named = asObject(choice);
  return named ? named.type !== "allowed_tools" || named.mode === "required" : choice === "required";
}
