/** Sees a run out to one client, and records how that went, for a retry to go by. */
import type { ServerResponse } from "node:http";
import { finished } from "node:stream/promises";
import type { Ticket } from "../driver/joins.ts";
import { type Finale, Reader } from "../driver/reader.ts";
import type { RunHandle } from "../driver/run-handle.ts";
import { GatewayError } from "../errors.ts";
import type { Ending } from "../run/spec.ts";
import { Reply } from "./reply.ts";

export interface Delivering {
  path: string;
  streams: boolean;
  /** Set when a client resumes. Its status is then sent at once, since there is no refusal to wait for. */
  cursor?: number;
  /** Gets the ending of a run that has sent nothing yet. True if it has taken the reply over. */
  intercept?(ending: Ending): boolean;
}

export function nameRun(response: ServerResponse, { id, replica }: RunHandle): void {
  response.setHeader("x-throughline-response-id", id);
  if (replica.isFallback) response.setHeader("x-throughline-durable", "false");
}

export async function deliver(
  response: ServerResponse,
  { handle, attachment }: Ticket,
  how: Delivering,
): Promise<void> {
  const { replica, id } = handle;
  const reply = new Reply(response, how.streams, handle.header.spec.dialect, replica.services.config);
  const reader = new Reader(replica, id, reply, how.cursor ?? -1);
  // Awaited before the gateway breaks a connection, so that the retry finds it written.
  const lose = async (by: "client" | "gateway") => {
    if (attachment) {
      await handle.setDelivery({ state: "lost", by }, JSON.stringify(attachment)).catch(() => {});
    }
  };

  nameRun(response, handle);
  if (how.cursor !== undefined) reply.open(undefined);
  let finale: Finale | undefined;
  try {
    finale = await reader.read().finally(() => reply.stop());
  } catch (error) {
    if (!(error instanceof GatewayError)) throw error;
    await lose("gateway");
    const resumable = error.code === "gateway_restarting" || error.code === "store_unavailable";
    const path = (replica.services.config.basePath ?? "") + how.path;
    const advice = resumable ? ` Resume with GET ${resumePath(path, id, reader.cursor)}` : "";
    reply.giveUp({ code: error.code, message: error.message + advice });
    return;
  }

  if (!finale) await lose("client");
  else if (reply.breaksOn(finale)) {
    await lose("gateway");
    reply.finish(finale);
  } else if (!reply.committed && how.intercept?.(finale.ending)) {
    await handle.delivered(finale.ending).catch(() => {});
  } else {
    const { ending } = finale;
    // A client retries a refusal at once, and its key must not lead it back here.
    if (!ending.opened) await handle.delivered(ending).catch(() => {});
    reply.finish(finale);
    if (ending.opened) {
      replica.chore(
        finished(response).then(
          () => handle.delivered(ending),
          () => lose("client"),
        ),
      );
    }
  }
}

function resumePath(path: string, id: string, cursor: number): string {
  const prefix = path.replace(/\/(invocations|responses)(\/[^/]*)?\/*$/i, "");
  return `${prefix}/responses/${id}?stream=true${cursor < 0 ? "" : `&starting_after=${cursor}`}`;
}
