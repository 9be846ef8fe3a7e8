/** Databricks' serving endpoints: Supervisor Agent, and any other agent that speaks Responses or chat. */

import { errorBody } from "../../core/errors.ts";
import { membersOf } from "../../core/json/text.ts";
import type { Kind } from "../../core/run/protocol.ts";
import { admit, mayBecomeRun } from "./admission.ts";
import { refusesCredential } from "./error-forms.ts";
import { SupervisorProtocol } from "./legs.ts";
import type { Options, Settings } from "./options.ts";
import { historyIn } from "./request.ts";
import { composeHistory } from "./turns.ts";

export const databricks: Kind<Settings> = {
  isModelApi: false,
  sizes: { maxBodyBytes: 16 * 1024 * 1024, maxHistoryBytes: 4 * 1024 * 1024 },
  mayBecomeRun,
  admit,
  start: (spec, firstLeg, log, settings) => new SupervisorProtocol(spec, firstLeg, log, settings),
  inputOf: (spec, own, earlier) =>
    composeHistory(
      earlier,
      typeof own === "string" ? historyIn(membersOf(own), (spec.options as Options).field) : own.input,
    ),
  requestIdIn: (headers) => (headers["x-request-id"] ?? headers["x-databricks-request-id"])?.toString(),
  refusesCredential: ({ status, body }) => status >= 400 && refusesCredential(status, body.toString()),
  errorBody,
};
