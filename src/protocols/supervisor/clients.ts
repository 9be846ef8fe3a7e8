/** Chooses how a run is shown: by the request's headers, else by the settings, else by what the client needs. */
import { asArray, asObject, asString, type JsonObject } from "../../core/json/value.ts";
import { type Candidate, choiceIn } from "../../core/run/admission.ts";
import { type Dialect, type Presentation, type Settings, TOOLS, type Tools } from "./options.ts";

interface Needs extends Pick<Presentation, "ownIds" | "omitsUsage"> {
  dialect: Dialect;
  tools: Tools;
}

interface ClientHints {
  agent: string;
  helper?: string;
  stream: unknown;
}

/** The first row that fits counts. Any other client takes the upstream's own stream. */
// biome-ignore format: a table reads best with one client to a line
const CLIENTS: [name: string, fits: (hints: ClientHints) => boolean, needs: Needs][] = [
  ["OpenAI's Agents SDK", ({ agent }) => /(^| )agents\//.test(agent), { dialect: "openai", tools: "hosted" }],
  ["The AI SDK's OpenAI provider, streaming", ({ agent }) => /(^| )ai-sdk[/-]openai\//.test(agent), { dialect: "openai", tools: "hosted", ownIds: true }],
  ["The same, not streaming", ({ agent, stream }) => /(^| )ai\//.test(agent) && stream === undefined, { dialect: "openai", tools: "hosted", ownIds: true }],
  ["Databricks' AI SDK provider", ({ agent }) => /(^| )ai(-sdk\/provider-utils)?\//.test(agent), { dialect: "openai", tools: "calls", omitsUsage: true }],
  ["LangChain for Node, streaming", ({ agent, stream }) => /(^| )langchainjs-/.test(agent) && stream === true, { dialect: "openai", tools: "hosted" }],
  ["OpenAI's stream helper for Node", ({ helper }) => helper === "stream", { dialect: "openai", tools: "calls" }],
];

const AS_SENT: Needs = { dialect: "upstream", tools: "calls" };

export function presentationFor(candidate: Candidate, body: JsonObject, settings: Settings) {
  const header = (name: string) => candidate.header(name)?.trim().toLowerCase();
  const hints = {
    agent: header("user-agent") ?? "",
    helper: header("x-stainless-helper-method"),
    stream: body.stream,
  };
  const needs = CLIENTS.find(([, fits]) => fits(hints))?.[2] ?? AS_SENT;

  // Whoever reads a background run may be another client than the one that made it.
  const background = body.background === true ? "openai" : undefined;
  const dialect =
    choiceIn(candidate, "x-throughline-dialect", ["upstream", "openai", "auto"]) ??
    background ??
    settings.dialect;
  const chosen = choiceIn(candidate, "x-throughline-tools", [...TOOLS, "auto"]) ?? settings.tools;
  const tools = chosen === "auto" ? needs.tools : chosen;
  const presentation: Presentation = {
    ownIds: tools !== "calls" || needs.ownIds,
    omitsUsage: needs.omitsUsage,
    ...(tools !== "calls" && { tools, clientTools: asArray(body.tools).flatMap(nameOfTool) }),
  };
  // A client that knows `mcp_call` is built for OpenAI's events, and loses messages that come without deltas.
  const needed = tools === "hosted" ? "openai" : (background ?? needs.dialect);
  return { dialect: dialect === "auto" ? needed : dialect, presentation };
}

/** In the form of the Responses API, or in that of chat. */
function nameOfTool(tool: unknown): string[] {
  const name = asString(asObject(tool)?.name ?? asObject(asObject(tool)?.function)?.name);
  return name === undefined ? [] : [name];
}
