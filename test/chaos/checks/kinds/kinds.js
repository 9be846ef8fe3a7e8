import { PROTOCOLS } from "../../protocols/protocols.js";
import * as anthropic from "./anthropic.js";
import * as databricks from "./databricks.js";
import { holdingChecks } from "./holding.js";
import * as openai from "./openai.js";

/** `judgeAnswer` is about what a client got, `judgeWork` about what its upstream was sent, and `exception` about a failure. */
export const KINDS = {
  databricks,
  anthropic,
  openai,
  ...Object.fromEntries(Object.entries(PROTOCOLS).map(([name, protocol]) => [name, holdingChecks(protocol)])),
};
