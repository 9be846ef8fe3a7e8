/** Responses upstreams that keep the work and resume by cursor: OpenAI, Azure, Foundry and their like. */
import { errorBody } from "../../errors.ts";
import type { Kind } from "../../run/kind.ts";
import { admit, mayBecomeRun } from "./admission.ts";
import { BackgroundProtocol, type Settings } from "./protocol.ts";

const LARGEST_REQUEST = 50 * 1024 * 1024;

export const openai: Kind<Settings> = {
  hosts: /^api\.openai\.com$|\.(openai|services\.ai|cognitiveservices)\.azure\.com$/,
  sizes: { maxBodyBytes: LARGEST_REQUEST, maxHistoryBytes: LARGEST_REQUEST },
  mayBecomeRun,
  admit,
  start: (spec, firstLeg, log, settings) => new BackgroundProtocol(spec, firstLeg, log, settings),
  requestIdIn: (headers) => (headers["x-request-id"] ?? headers["apim-request-id"])?.toString(),
  refusesCredential: ({ status }) => status === 401,
  errorBody,
};
