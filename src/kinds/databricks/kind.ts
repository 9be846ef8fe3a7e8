/** Databricks' serving endpoints: Supervisor Agent, and any other agent that speaks Responses or chat. */
import type { Kind } from "../../run/kind.ts";
import { admit, mayBecomeRun } from "./admission.ts";
import { refusesCredential } from "./error-forms.ts";
import type { Options, Settings } from "./options.ts";
import { SupervisorProtocol } from "./protocol.ts";

export const databricks: Kind<Settings> = {
  mayBecomeRun,
  admit,
  start: (spec, firstLeg, log, settings) =>
    new SupervisorProtocol(spec.options as Options, firstLeg, log, settings),
  requestIdIn: (headers) => (headers["x-request-id"] ?? headers["x-databricks-request-id"])?.toString(),
  refusesCredential: ({ status, body }) => status >= 400 && refusesCredential(status, body.toString()),
};
