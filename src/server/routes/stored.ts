/** The Responses routes for a run that exists: retrieve, resume, list its input, cancel and delete. */
import { readFlag } from "../../config/values.ts";
import { GatewayError } from "../../core/errors.ts";
import { isRunId } from "../../core/run/id.ts";
import { viewOf } from "../../protocols/protocols.ts";
import { attach } from "../../runtime/intake/joins.ts";
import { findRun, NOT_FOUND } from "../../runtime/readers/run-handle.ts";
import type { StoreRuntime } from "../../runtime/readers/store-runtime.ts";
import { deliver, nameRun } from "./deliver.ts";
import { sendJson } from "./json.ts";
import type { Exchange } from "./pass-through.ts";

/** The id that the path names, under any prefix, if the gateway minted it. */
export function storedRoute(path: string): { id: string; action: string } | undefined {
  const [, id, action = ""] = /\/responses\/([^/]+)(?:\/+([^/]+))?\/*$/i.exec(path) ?? [];
  return isRunId(id) ? { id, action: action.toLowerCase() } : undefined;
}

export async function serveStored(
  runtimes: StoreRuntime[],
  exchange: Exchange,
  id: string,
  action: string,
): Promise<void> {
  const { request, response, caller } = exchange;
  const route = `${request.method} ${action}`.trim();
  if (!["GET", "DELETE", "POST cancel", "GET input_items"].includes(route)) {
    const message =
      "A response of the gateway's can be retrieved (GET), have its input listed (GET …/input_items), be cancelled (POST …/cancel) or deleted (DELETE).";
    throw new GatewayError({ code: "invalid_request", message });
  }
  const cursor = route === "GET" ? cursorIn(new URLSearchParams(exchange.query)) : undefined;
  const handle = await findRun(runtimes, id, caller);
  if (!handle || !viewOf(handle.header.spec).retrievable) throw NOT_FOUND;
  const { background } = handle.header.spec;
  // The client has the run's id, so an identical POST is no retry of a reply that was lost.
  if (background && route === "GET") await handle.markDelivered().catch(() => {});
  if (cursor !== undefined) {
    const ticket = await attach(handle, exchange.edge);
    await deliver(exchange, ticket, { streams: true, from: { writes: 0, cursor } });
    return;
  }

  nameRun(response, handle);
  if (!background && route === "GET") await handle.notePoll().catch(() => {});
  if (route === "GET input_items") {
    const list = await handle.inputList();
    if (!list) throw NOT_FOUND;
    return sendJson(response, 200, list.page(new URLSearchParams(exchange.query)));
  }
  if (route === "DELETE") {
    await handle.delete();
    return sendJson(response, 200, JSON.stringify({ id, object: "response", deleted: true }));
  }
  const { response: json, ending } = await (route === "GET" ? handle.snapshot() : handle.cancel());
  sendJson(response, 200, json);
  if (ending && route === "GET") handle.runtime.replica.inBackground(handle.delivered(ending));
}

/** Nothing unless the client asks for a stream. */
function cursorIn(query: URLSearchParams): number | undefined {
  const stream = readFlag(query.get("stream") || "false");
  if (stream === undefined) throw invalid("stream", "true or false");
  const after = query.get("starting_after")?.trim() || "-1";
  if (!/^(-1|\d{1,15})$/.test(after)) throw invalid("starting_after", "a sequence number");
  return stream ? Number(after) : undefined;
}

function invalid(param: string, expected: string): GatewayError {
  return new GatewayError({ code: "invalid_request", message: `${param} must be ${expected}.`, param });
}
