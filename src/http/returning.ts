/** An edge that comes back for the rest of a run, or to say that it will not. */
import { promptly } from "../cluster/slow-store.ts";
import type { EdgeRequest } from "../envelope/headers.ts";
import { EdgeKey, RUN_GONE, stopAwaiting } from "../intake/edge-keys.ts";
import { attachAgain } from "../intake/joins.ts";
import { findRun } from "../readers/finding.ts";
import type { Homes } from "../readers/home.ts";
import { isRunId } from "../run/id.ts";
import { deliver } from "./deliver.ts";
import { readPosition } from "./envelope.ts";
import type { Exchange } from "./pass-through.ts";

export async function resumeForEdge(homes: Homes, exchange: Exchange, edge: EdgeRequest): Promise<void> {
  const { streams, from } = readPosition(edge.position ?? "");
  const handle = isRunId(edge.run) && (await findRun(homes, edge.run, exchange.caller));
  const ticket = handle && (await attachAgain(handle, edge.key, edge));
  if (!ticket) throw RUN_GONE;
  await deliver(exchange, ticket, { streams, from });
}

export async function partWithEdge(homes: Homes, exchange: Exchange, edge: EdgeRequest): Promise<void> {
  const { caller, response, upstream } = exchange;
  for (const home of homes) {
    const id = edge.run ?? (await new EdgeKey(home, edge, caller).listing())?.id;
    const handle = isRunId(id) && (await findRun([home], id, caller));
    if (!handle) continue;
    // A model's stream stops at once, so a retry must not join it even if it had not begun.
    const begun = edge.begun || (upstream.kind.isModelApi && handle.header.spec.streams);
    await promptly(stopAwaiting(handle, { ...edge, begun })).catch((error) => {
      // A driver here need not wait for the store to stop the work. The edge goes on trying to have it stored.
      if (edge.left === "client") handle.tellDriver({ state: "lost", by: "client", closed: "for_now" });
      throw error;
    });
    break;
  }
  response.writeHead(204).end();
}
