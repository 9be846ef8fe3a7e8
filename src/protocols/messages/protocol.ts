/** Anthropic's Messages API, where a long turn of server tools stops with `pause_turn`. */

import type { Kind } from "../../core/run/protocol.ts";
import { admit, mayBecomeRun } from "./admission.ts";
import { errorBody } from "./events.ts";
import { MessagesProtocol, type Settings } from "./legs.ts";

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
