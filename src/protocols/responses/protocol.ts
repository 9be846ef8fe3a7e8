/** The Responses API of servers that keep the work and resume by cursor: OpenAI, Azure, Foundry and their like. */
import { errorBody } from "../../core/errors.ts";
import type { Protocol } from "../../core/run/protocol.ts";
import { type AdmissionSettings, admit, isRoute, responseIdIn, VIEW } from "./admission.ts";
import { BackgroundLegs, type Settings } from "./legs.ts";
import { foregroundView } from "./view.ts";

const LARGEST_REQUEST = 50 * 1024 * 1024;

export const responses: Protocol<Settings & AdmissionSettings> = {
  ownKind: "openai",
  isModelApi: true,
  sizes: { maxBodyBytes: LARGEST_REQUEST, maxHistoryBytes: LARGEST_REQUEST },
  // Under its later names, the view also keeps numbers that do not rise.
  views: { foreground: foregroundView, "foreground-2": foregroundView, [VIEW]: foregroundView },
  isRoute,
  admit,
  start: (spec, firstLeg, log, settings) => new BackgroundLegs(spec, firstLeg, log, settings),
  errorBody,
  responseIdIn,
};
