/** The Responses API. A response that the upstream keeps is re-attached to, and one with `store: false` is mended. */
import { errorBody } from "../../core/errors.ts";
import type { Protocol } from "../../core/run/protocol.ts";
import { RelayLegs, type RelaySettings } from "../mending/relay-legs.ts";
import { relayView } from "../mending/relay-view.ts";
import { errorFrame } from "../responses-format/errors.ts";
import { type AdmissionSettings, admit, isRoute, responseIdIn, VIEW } from "./admission.ts";
import { BackgroundLegs, type Settings } from "./legs.ts";
import { Request } from "./request.ts";
import { STATELESS_VIEW, type StatelessOptions } from "./stateless/admission.ts";
import { StatelessWire } from "./stateless/wire.ts";
import { foregroundView } from "./view.ts";

const LARGEST_REQUEST = 50 * 1024 * 1024;

export const responses: Protocol<Settings & AdmissionSettings & RelaySettings> = {
  ownKind: "openai",
  isModelApi: true,
  historyField: "input",
  sizes: { maxBodyBytes: LARGEST_REQUEST, maxHistoryBytes: LARGEST_REQUEST },
  // Under its later names, the view also keeps numbers that do not rise.
  views: {
    foreground: foregroundView,
    "foreground-2": foregroundView,
    [VIEW]: foregroundView,
    [STATELESS_VIEW]: relayView(STATELESS_VIEW, errorFrame),
  },
  isRoute,
  admit,
  start(spec, firstLeg, log, settings) {
    if (spec.view !== STATELESS_VIEW) return new BackgroundLegs(spec, firstLeg, log, settings);
    const { hold } = spec.options as StatelessOptions;
    return new RelayLegs(spec, log, new StatelessWire(new Request(firstLeg), log), hold, settings);
  },
  errorBody,
  responseIdIn,
};
