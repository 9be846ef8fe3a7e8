/** The one header in which an edge and its pool speak of a request. The two may be of different releases. */
import { GatewayError } from "../errors.ts";

export const EDGE = "x-throughline-edge";

export interface EdgeRequest {
  /** The same for every attempt at one client's request. */
  key: string;
  /** For how many milliseconds the edge goes on trying once it hears nothing. */
  patience: number;
  /** An earlier attempt may have arrived. */
  resent?: boolean;
  /** The run that the pool named for it. */
  run?: string;
  /** As the pool gave it. Such a request is a GET with no body, and only asks for the rest. */
  position?: string;
  /** A GET that only says that the edge will not come back, and whose doing that is. */
  left?: "client" | "gateway";
}

/**
 * What the pool's reply is. One without the header comes from something in between.
 * - `envelope`: a run, in [records](./records.ts).
 * - `whole`: the pool's own reply, which can be asked for again.
 * - `passed`: the upstream's reply to a request that was passed through.
 * - `again`: a refusal that the edge is to wait out.
 */
export type PoolReply = "envelope" | "whole" | "passed" | "again";

export function edgeHeader(request: EdgeRequest): string {
  const given = Object.entries(request).filter(([, value]) => value !== undefined && value !== false);
  return new URLSearchParams(given).toString();
}

export function readEdgeHeader(header: string): EdgeRequest {
  const {
    key = "",
    patience = "",
    resent,
    run,
    position,
    left,
  } = Object.fromEntries(new URLSearchParams(header));
  if (!/^[\w-]{16,64}$/.test(key) || !/^\d{1,10}$/.test(patience)) throw notFromAnEdge();
  const by = left === undefined || left === "gateway" ? left : "client";
  return { key, patience: Number(patience), resent: resent !== undefined, run, position, left: by };
}

export function notFromAnEdge(): GatewayError {
  const message = `The header ${EDGE} is not as an edge writes it. Clients must not set it.`;
  return new GatewayError({ code: "invalid_request", message, param: EDGE });
}
