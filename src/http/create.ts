/** A POST that may become a run. */
import { readFlag } from "../config/values.ts";
import type { Intake } from "../driver/intake.ts";
import type { Services } from "../driver/replica.ts";
import { admit, mayBecomeRun } from "../run/admission.ts";
import type { Ending } from "../run/spec.ts";
import { blamesAddition } from "../supervisor/error-forms.ts";
import { legHeaders } from "../upstream/headers.ts";
import { readBody, textOf } from "./body.ts";
import { deliver, nameRun } from "./deliver.ts";
import { sendJson } from "./json.ts";
import { type Exchange, passThrough } from "./pass-through.ts";

export async function post(services: Services, intake: Intake, exchange: Exchange): Promise<void> {
  const { config, auth } = services;
  const { request, response, caller, path, query } = exchange;
  const header = (name: string) => request.headers[name]?.toString();
  const bypass = readFlag(header("x-throughline-bypass") ?? "") === true;
  if (!mayBecomeRun(path, config) || (bypass && !auth.guardsEndpoints)) {
    auth.permit({ method: "POST", path, query });
    return passThrough(services, exchange);
  }

  const bytes = await readBody(request, config.maxBodyBytes);
  const body = await textOf(request, bytes, config.maxBodyBytes);
  const candidate = {
    path,
    body,
    dialectHeader: header("x-throughline-dialect"),
    steeringHeader: header("x-throughline-steering"),
  };
  const admission = bypass ? undefined : admit(candidate, config);
  auth.permit({ method: "POST", path, query, body });
  if (!admission) return passThrough(services, exchange, bytes);

  const offeredHeaders = legHeaders(request.headers);
  const ticket = await intake.accept({
    ...admission,
    caller,
    path: path + query,
    headers: auth.forwardable(offeredHeaders),
    offeredHeaders,
    body,
    idempotencyKey: header("idempotency-key")?.trim() || undefined,
    isRetry: Number(header("x-stainless-retry-count")) > 0,
  });
  if (admission.background && !admission.stream) {
    nameRun(response, ticket.handle);
    // The run is accepted, so its id must reach the client even if the store has just gone away.
    const driven = ticket.handle.replica.drivers.get(ticket.handle.id)?.run.snapshot();
    return sendJson(response, 200, driven ?? (await ticket.handle.standing()).response);
  }

  // An endpoint that rejects what the gateway added is no Supervisor, and is better left to its client.
  const { stream: streams, additions, turn } = admission;
  const needsGateway = turn?.suppliesHistory || turn?.ifLastId !== undefined;
  let notSupervisor = false;
  const intercept = ({ relay }: Ending) => {
    const refusal = relay && Buffer.from(relay.body, "base64").toString();
    notSupervisor =
      !needsGateway && relay !== undefined && blamesAddition(relay.status, refusal ?? "", additions);
    return notSupervisor;
  };
  await deliver(response, ticket, { path, streams, intercept });
  if (!notSupervisor) return;
  response.removeHeader("x-throughline-response-id");
  await passThrough(services, exchange, bytes);
}
