/** Every protocol, by the name that `THROUGHLINE_PROTOCOLS` gives it. */
import { GatewayError } from "../core/errors.ts";
import type { View } from "../core/log/view.ts";
import { chat } from "./chat/protocol.ts";
import { messages } from "./messages/protocol.ts";
import { responses } from "./responses/protocol.ts";
import { supervisor } from "./supervisor/protocol.ts";

export const PROTOCOLS = { supervisor, responses, messages, chat };

export type ProtocolName = keyof typeof PROTOCOLS;
export type AnyProtocol = (typeof PROTOCOLS)[ProtocolName];

export const PROTOCOL_NAMES = Object.keys(PROTOCOLS) as ProtocolName[];

/** A stored run names its view, and each view belongs to one protocol. */
const BY_VIEW = new Map(
  Object.values(PROTOCOLS).flatMap((protocol) => Object.keys(protocol.views).map((view) => [view, protocol])),
);

export function protocolOf({ view }: { view: string }): AnyProtocol {
  const protocol = BY_VIEW.get(view);
  if (protocol) return protocol;
  const message = `The run's stored data has the view "${view}", which only a later release knows.`;
  throw new GatewayError({ code: "stored_data_unreadable", message });
}

export function viewOf(spec: { view: string }): View {
  return protocolOf(spec).views[spec.view] as View;
}

/** What OpenTelemetry's conventions call a run's work. */
export function operationOf(spec: { view: string }): string {
  return protocolOf(spec).isModelApi ? "chat" : "invoke_agent";
}
