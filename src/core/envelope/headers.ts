/** The header in which an edge describes its request to the pool, and the pool labels its reply. */
import { GatewayError } from "../errors.ts";

export const EDGE = "x-throughline-edge";

export interface EdgeRequest {
  /** The same for every attempt at one client's request. */
  key: string;
  /** For how many milliseconds the edge goes on trying once it hears nothing. */
  patience: number;
  /** An earlier attempt may have arrived. */
  resent?: boolean;
  /** The run that the pool named for this request. If this is set to anything, the pool makes no other run. */
  run?: string;
  /** The edge knows that this attempt makes a run of which Redis has no trace. */
  volatile?: boolean;
  /** The upstream refused the request's run, so the request is now to be passed through. */
  refused?: boolean;
  /** The last position that the pool gave. Set on a GET with no body, which asks for the rest of the run. */
  position?: string;
  /** Set on a GET to say why the edge will not return: it has the ending, its client left, or it gave up. */
  left?: "served" | "client" | "gateway";
  /** With `left`: its client's stream had begun. */
  begun?: boolean;
}

/**
 * What the pool's reply is. One without the header comes from something in between.
 * - `envelope`: a run, in [records](./records.ts).
 * - `whole`: the pool's own reply, which can be asked for again.
 * - `passed`: the upstream's reply to a request that was passed through.
 * - `again`: a refusal that the edge is to wait out.
 * - `volatile`: nothing was done, since Redis is away. The edge may ask again with that flag.
 */
export type PoolReply = "envelope" | "whole" | "passed" | "again" | "volatile";

export function edgeHeader(request: EdgeRequest): string {
  const given = Object.entries(request).filter(([, value]) => value !== undefined && value !== false);
  return new URLSearchParams(given).toString();
}

export function readEdgeHeader(header: string): EdgeRequest {
  const fields = Object.fromEntries(new URLSearchParams(header));
  const { key = "", patience = "", run, position } = fields;
  if (!/^[\w-]{16,64}$/.test(key) || !/^\d{1,10}$/.test(patience)) throw notFromAnEdge();
  const left = fields.left === "served" || fields.left === "gateway" ? fields.left : fields.left && "client";
  const flags = {
    resent: "resent" in fields,
    volatile: "volatile" in fields,
    begun: "begun" in fields,
    refused: "refused" in fields,
  };
  return { key, patience: Number(patience), run, position, ...flags, left: left || undefined };
}

export function notFromAnEdge(): GatewayError {
  const message = `The header ${EDGE} is not as an edge writes it. Clients must not set it.`;
  return new GatewayError({ code: "invalid_request", message, param: EDGE });
}
