/** A POST that may become a run. */
import type { Room } from "../cluster/room.ts";
import { readFlag } from "../config/values.ts";
import type { Intake } from "../intake/intake.ts";
import type { Ending } from "../log/format.ts";
import { breatheAfter } from "../transport/breathing.ts";
import { legHeaders } from "../transport/headers.ts";
import { holdBody, objectIn } from "./body.ts";
import { allowOrigin } from "./browsers.ts";
import { deliver, nameRun } from "./deliver.ts";
import { sendJson } from "./json.ts";
import { type Exchange, passThrough } from "./pass-through.ts";
import { hopsOf } from "./waiting.ts";

export interface PostParts {
  room: Room;
  intake: Intake;
}

export async function post(parts: PostParts, exchange: Exchange): Promise<void> {
  const { request, response, upstream, path, query } = exchange;
  const { config } = upstream;
  const bypass = readFlag(request.headers["x-throughline-bypass"]?.toString() ?? "") === true;
  if (!upstream.kind.mayBecomeRun(path, config) || (bypass && !upstream.auth.guardsEndpoints)) {
    upstream.auth.permit({ method: "POST", path, query });
    return passThrough(exchange);
  }

  const arrivedAt = Date.now();
  const { bytes, used: accepted } = await holdBody(request, config.maxBodyBytes, parts.room, (body) =>
    accept(parts, exchange, body, bypass),
  );
  if (!accepted) return passThrough(exchange, bytes);
  const { ticket, stream: streams, background, passesThroughOn } = accepted;
  const { handle } = ticket;
  if (background && !streams) {
    nameRun(response, handle);
    // The run is accepted, so its id must reach the client even if the store has just gone away.
    const driven = handle.home.drivers.get(handle.id)?.playback.response();
    return sendJson(response, 200, driven ?? (await handle.standing()).response);
  }

  const passesOn = ({ relay }: Ending) =>
    relay !== undefined && passesThroughOn(relay.status, Buffer.from(relay.body, "base64").toString());
  // A client that gave the run up before has timed out or follows no redirects, and would do so again.
  const mayHop = !streams && !ticket.givenUp;
  const waitAt = mayHop
    ? hopsOf(exchange, handle.home, { run: handle.id, hops: 0, waited: Date.now() - arrivedAt })
    : undefined;
  if ((await deliver(exchange, ticket, { streams, passesOn, waitAt })) !== "passes") return;
  response.removeHeader("x-throughline-response-id");
  await passThrough(exchange, bytes);
}

/** Nothing means that the request is passed through. */
async function accept({ intake }: PostParts, exchange: Exchange, body: string, bypass: boolean) {
  const { request, upstream, caller, path, query, edge } = exchange;
  const header = (name: string) => request.headers[name]?.toString();
  const value = bypass ? undefined : await objectIn(body, upstream.config.maxJsonDepth);
  await breatheAfter(body);
  const admission = value && upstream.kind.admit({ path, text: body, body: value, header }, upstream.config);
  await breatheAfter(body);
  upstream.auth.permit({ method: "POST", path, query, body });
  if (!admission) return undefined;

  await allowOrigin(exchange);
  const offeredHeaders = legHeaders(request.headers);
  const ticket = await intake.accept({
    ...admission,
    upstream,
    caller,
    path: path + query,
    headers: upstream.auth.forwardable(offeredHeaders),
    offeredHeaders,
    body,
    edge,
    idempotencyKey: header("idempotency-key")?.trim() || undefined,
    isRetry: Number(header("x-stainless-retry-count")) > 0,
  });
  const { stream, background, passesThroughOn } = admission;
  return { ticket, stream, background, passesThroughOn };
}
