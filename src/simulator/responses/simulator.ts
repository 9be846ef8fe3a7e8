/**
 * A stand-in for Responses upstreams. It keeps a response and resumes it by cursor, unless the request has
 * `store: false`. It shares no protocol logic with the gateway.
 */
import { type ModelApiOptions, startModelApi } from "../model-api.ts";
import { errorBody, headers } from "../openai.ts";
import type { BeforeEvent } from "./job.ts";
import { Routes } from "./routes.ts";
import { type ResponseFault, resolveSwitches, type Switches } from "./switches.ts";

export { ANSWER } from "./script.ts";
export { CALL_ARGUMENTS, JSON_ANSWER, TEXT_BEFORE_CALLS } from "./stateless-script.ts";

export interface BackgroundSimulatorOptions extends Partial<Switches>, ModelApiOptions<ResponseFault> {
  /** Awaited before each event enters a response's log, so that a test can hold the work there. */
  beforeEvent?: BeforeEvent;
}

export async function startBackgroundSimulator(options: BackgroundSimulatorOptions = {}) {
  const routes = new Routes(resolveSwitches(options), options.beforeEvent);
  const { url, requests, close } = await startModelApi(options, {
    headers,
    errorBody,
    serve: (request, reply, fault) => routes.serve(request, reply, fault),
  });
  return {
    url,
    requests,
    responses: routes.responses,
    close() {
      routes.stop();
      return close();
    },
  };
}
