/** Anthropic's Messages API, where a long turn of server tools stops with `pause_turn`. */
import { errorBody } from "../../messages/events.ts";
import type { Kind } from "../../run/kind.ts";
import { admit, mayBecomeRun } from "./admission.ts";
import { MessagesProtocol, type Settings } from "./protocol.ts";

const LARGEST_REQUEST = 32 * 1024 * 1024;

export const anthropic: Kind<Settings> = {
  hosts: /^api\.anthropic\.com$/,
  isModelApi: true,
  sizes: { maxBodyBytes: LARGEST_REQUEST, maxHistoryBytes: LARGEST_REQUEST },
  mayBecomeRun,
  admit,
  start: (spec, firstLeg, log, settings) => new MessagesProtocol(spec, firstLeg, log, settings),
  requestIdIn: (headers) => headers["request-id"]?.toString(),
  refusesCredential: ({ status }) => status === 401,
  errorBody,
};
