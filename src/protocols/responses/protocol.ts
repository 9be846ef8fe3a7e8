/** Responses upstreams that keep the work and resume by cursor: OpenAI, Azure, Foundry and their like. */
import { errorBody } from "../../core/errors.ts";
import type { Kind } from "../../core/run/protocol.ts";
import { type AdmissionSettings, admit, mayBecomeRun, responseIdIn } from "./admission.ts";
import { BackgroundProtocol, type Settings } from "./legs.ts";

const LARGEST_REQUEST = 50 * 1024 * 1024;

export const openai: Kind<Settings & AdmissionSettings> = {
  hosts: /(^|\.)api\.openai\.com$|\.(openai|services\.ai|cognitiveservices)\.azure\.(com|us|cn)$/,
  laterHosts: /\.api\.openai\.com$|\.azure\.(us|cn)$/,
  isModelApi: true,
  sizes: { maxBodyBytes: LARGEST_REQUEST, maxHistoryBytes: LARGEST_REQUEST },
  mayBecomeRun,
  admit,
  responseIdIn,
  start: (spec, firstLeg, log, settings) => new BackgroundProtocol(spec, firstLeg, log, settings),
  requestIdIn: (headers) => (headers["x-request-id"] ?? headers["apim-request-id"])?.toString(),
  refusesCredential: ({ status }) => status === 401,
  errorBody,
};
