/** An edge that comes back for the rest of a run, or to say that it will not. */
import type { EdgeRequest } from "../../core/envelope/headers.ts";
import { isRunId } from "../../core/run/id.ts";
import { promptly } from "../../runtime/cluster/slow-store.ts";
import { EdgeKey, RUN_GONE, stopAwaiting } from "../../runtime/intake/edge-keys.ts";
import { attachAgain } from "../../runtime/intake/joins.ts";
import { findRun } from "../../runtime/readers/run-handle.ts";
import type { StoreRuntimes } from "../../runtime/readers/store-runtime.ts";
import { deliver } from "./deliver.ts";
import { readPosition } from "./envelope.ts";
import type { Exchange } from "./pass-through.ts";

export async function resumeForEdge(
  runtimes: StoreRuntimes,
  exchange: Exchange,
  edge: EdgeRequest,
): Promise<void> {
  const { streams, from } = readPosition(edge.position ?? "");
  const handle = isRunId(edge.run) && (await findRun(runtimes, edge.run, exchange.caller));
  const ticket = handle && (await attachAgain(handle, edge.key, edge));
  if (!ticket) throw RUN_GONE;
  await deliver(exchange, ticket, { streams, from });
}

export async function noteEdgeLeft(
  runtimes: StoreRuntimes,
  exchange: Exchange,
  edge: EdgeRequest,
): Promise<void> {
  const { caller, response, api } = exchange;
  for (const runtime of runtimes) {
    const id = edge.run ?? (await new EdgeKey(runtime, edge, caller).listing())?.id;
    const handle = isRunId(id) && (await findRun([runtime], id, caller));
    if (!handle) continue;
    // A model's stream stops at once, so a retry must not join the run even if the stream had not begun.
    const begun = edge.begun || (api.protocol.isModelApi && handle.header.spec.streams);
    await promptly(stopAwaiting(handle, { ...edge, begun })).catch((error) => {
      // A driver here need not wait for the store to stop the work. The edge repeats its message until the
      // store has it.
      if (edge.left === "client") handle.tellDriver({ by: "client", closed: "for_now" });
      throw error;
    });
    break;
  }
  response.writeHead(204).end();
}
