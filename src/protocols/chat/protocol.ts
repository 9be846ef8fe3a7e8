/** Chat Completions, which most clients and every self-hosted server speak. */
import { errorBody } from "../../core/errors.ts";
import type { Protocol } from "../../core/run/protocol.ts";
import { frame } from "../../core/sse/frames.ts";
import { RelayLegs, type RelaySettings } from "../mending/relay-legs.ts";
import { relayView } from "../mending/relay-view.ts";
import { admit, isRoute, type Options, type Settings, VIEW } from "./admission.ts";
import { ChatWire } from "./wire.ts";

const LARGEST_REQUEST = 50 * 1024 * 1024;

export const chat: Protocol<Settings & RelaySettings> = {
  ownKind: "vllm",
  isModelApi: true,
  historyField: "messages",
  sizes: { maxBodyBytes: LARGEST_REQUEST, maxHistoryBytes: LARGEST_REQUEST },
  views: { [VIEW]: relayView(VIEW, (failure) => frame(JSON.stringify(errorBody(failure)))) },
  isRoute,
  admit,
  start(spec, firstLeg, log, settings) {
    const options = spec.options as Options;
    return new RelayLegs(spec, log, new ChatWire(firstLeg, options, log), options.hold, settings);
  },
  errorBody,
};
