/** Which requests to the Messages API become runs. */
import { asArray, asObject, asString, type JsonObject } from "../../core/json/value.ts";
import { asModel } from "../../core/log/shapes.ts";
import {
  type Admission,
  type AdmissionSettings,
  type Candidate,
  type Declined,
  isProtected,
} from "../../core/run/admission.ts";
import { type HoldSettings, holdLevelFor } from "../mending/hold.ts";
import type { Options } from "./events.ts";
import { CLIENT_TOOL } from "./first-leg.ts";

export const OWN_KIND = "anthropic";
export const VIEW = "messages-3";

/** Vertex has the model in the path, and not in the body. It counts tokens at the path of a pretend model. */
const AT_VERTEX =
  /\/publishers\/anthropic\/models\/(?!count-tokens\b)([^/:]+)(?::|%3a)(?:stream)?rawPredict\/*$/i;

export function isRoute(path: string): boolean {
  return /\/messages\/*$/i.test(path) || AT_VERTEX.test(path);
}

export function admit(
  candidate: Candidate,
  settings: AdmissionSettings & HoldSettings,
): Admission | Declined {
  const { path, body, sent } = candidate;
  const inPath = AT_VERTEX.exec(path)?.[1];
  const model = inPath ?? asString(body.model);
  // Other APIs have paths that end in `/messages` too.
  const needsProof = settings.kind !== OWN_KIND || inPath !== undefined;
  if (needsProof && (model === undefined || typeof body.max_tokens !== "number")) return undefined;
  if (!sent.isList("messages") || typeof (body.stream ?? false) !== "boolean") return "unrecognised";
  if (!isProtected(model ?? "", settings)) return "endpoint_not_listed";
  // With `thread` or `resumption`, the upstream keeps the turn's state and the client resumes the turn
  // itself.
  if (body.thread || (body.resumption && asObject(body.resumption)?.type !== "disabled"))
    return "upstream_state";
  // Such a request only warms the cache.
  if (body.max_tokens === 0) return undefined;

  const streams = body.stream === true;
  const options: Options = {
    streams,
    hold: holdLevelFor(candidate, settings, wantsLiveCalls(candidate)),
    ...(/\/agents\//i.test(path) && { hosted: true }),
  };
  return {
    model: asModel(model) ?? "",
    view: VIEW,
    options,
    firstLeg: sent,
    stream: streams,
    background: false,
    // The API keeps no messages, so nobody expects the gateway to.
    ephemeral: true,
    mayPause: options.hosted || hasServerTools(body),
  };
}

function hasServerTools({ tools, mcp_servers }: JsonObject): boolean {
  const types = asArray(tools).map((tool) => asString(asObject(tool)?.type) ?? "custom");
  return asArray(mcp_servers).length > 0 || types.some((type) => !CLIENT_TOOL.test(type));
}

function wantsLiveCalls({ body, header }: Candidate): boolean {
  const betas = [header("anthropic-beta"), ...asArray(body.anthropic_beta)].join();
  const isEager = asArray(body.tools).some((tool) => asObject(tool)?.eager_input_streaming === true);
  const choice = asObject(body.tool_choice)?.type;
  return isEager || /fine-grained-tool-streaming/i.test(betas) || choice === "any" || choice === "tool";
}
