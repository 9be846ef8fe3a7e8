/** Anthropic's Messages API, where a long turn of server tools stops with `pause_turn`. */
import type { AdmissionSettings } from "../../core/run/admission.ts";
import type { Protocol } from "../../core/run/protocol.ts";
import type { HoldSettings } from "../mending/hold.ts";
import { admit, isRoute, OWN_KIND, VIEW } from "./admission.ts";
import { errorBody } from "./events.ts";
import { MessagesLegs, type Settings } from "./legs.ts";
import { messagesView } from "./view/view.ts";

const LARGEST_REQUEST = 32 * 1024 * 1024;

export const messages: Protocol<Settings & AdmissionSettings & HoldSettings> = {
  ownKind: OWN_KIND,
  isModelApi: true,
  historyField: "messages",
  sizes: { maxBodyBytes: LARGEST_REQUEST, maxHistoryBytes: LARGEST_REQUEST },
  views: { messages: messagesView, "messages-2": messagesView, [VIEW]: messagesView },
  isRoute,
  admit,
  start: (spec, firstLeg, log, settings) => new MessagesLegs(spec, firstLeg, log, settings),
  errorBody,
};
