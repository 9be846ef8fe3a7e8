/** Databricks' serving endpoints: Supervisor Agent, and any other agent that speaks Responses or chat. */
import { errorBody } from "../../core/errors.ts";
import { elements, member } from "../../core/json/text.ts";
import type { AdmissionSettings } from "../../core/run/admission.ts";
import type { Protocol } from "../../core/run/protocol.ts";
import { admit, isRoute, isUnlistedRoute } from "./admission.ts";
import { refusesCredential } from "./error-forms.ts";
import { composeHistory } from "./history.ts";
import { readItemId } from "./item-ids.ts";
import { SupervisorLegs } from "./legs.ts";
import type { Options, Settings } from "./options.ts";
import { responsesView } from "./view/view.ts";

export const supervisor: Protocol<Settings & AdmissionSettings> = {
  ownKind: "databricks",
  isModelApi: false,
  historyField: "input",
  skimmedFields: ["type", "role", "id", "approval_request_id"],
  sizes: { maxBodyBytes: 16 * 1024 * 1024, maxHistoryBytes: 4 * 1024 * 1024 },
  views: { upstream: responsesView("upstream"), openai: responsesView("openai") },
  isRoute,
  isUnlistedRoute,
  admit,
  start: (spec, firstLeg, log, settings) => new SupervisorLegs(spec, firstLeg, log, settings),
  errorBody,
  inputOf: (spec, own, earlier) => {
    const { field } = spec.options as Options;
    return composeHistory(earlier, typeof own === "string" ? elements(member(own, field)) : own.input);
  },
  runOfItem: (itemId) => readItemId(itemId)?.run,
  refusesCredential: ({ status, body }) => status >= 400 && refusesCredential(status, body.toString()),
};
