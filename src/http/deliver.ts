/** Sees a run out to one client, and records how that went, for a retry to go by. */
import type { ServerResponse } from "node:http";
import { finished } from "node:stream/promises";
import { GatewayError } from "../errors.ts";
import type { Ticket } from "../intake/joins.ts";
import type { Ending } from "../log/format.ts";
import { type Outcome, Reader } from "../readers/reader.ts";
import type { RunHandle } from "../readers/run-handle.ts";
import { viewOf } from "../views/views.ts";
import type { Exchange } from "./pass-through.ts";
import { Reply } from "./reply.ts";

export interface Delivering {
  streams: boolean;
  /** Set when a client resumes. Its status is then sent at once, since there is no refusal to wait for. */
  cursor?: number;
  /** Gets the ending of a run that has sent nothing yet. True if it has taken the reply over. */
  intercept?(ending: Ending): boolean;
}

export function nameRun(response: ServerResponse, { id, home }: RunHandle): void {
  response.setHeader("x-throughline-response-id", id);
  if (home.isFallback) response.setHeader("x-throughline-durable", "false");
}

export async function deliver(
  { response, upstream, mount, path }: Exchange,
  { handle, attachment }: Ticket,
  how: Delivering,
): Promise<void> {
  const { home, id, header } = handle;
  const view = viewOf(header.spec);
  const reply = new Reply(response, how.streams, view, upstream.kind.errorBody, home.config);
  const reader = new Reader(home, header.spec, reply, how.cursor ?? -1);
  // Awaited before the gateway breaks a connection, so that the retry finds it written.
  const lose = async (by: "client" | "gateway") => {
    if (attachment) {
      await handle.setDelivery({ state: "lost", by }, JSON.stringify(attachment)).catch(() => {});
    }
  };

  nameRun(response, handle);
  if (how.cursor !== undefined) reply.open();
  let outcome: Outcome | undefined;
  try {
    outcome = await reader.read().finally(() => reply.stop());
  } catch (error) {
    if (!(error instanceof GatewayError)) throw error;
    await lose("gateway");
    const resumable = error.code === "gateway_restarting" || error.code === "store_unavailable";
    const advice =
      resumable && view.retrievable ? ` Resume with GET ${resumePath(mount + path, id, reader.cursor)}` : "";
    reply.giveUp({ code: error.code, message: error.message + advice });
    return;
  }

  if (!outcome) await lose("client");
  else if (reply.breaksOn(outcome)) {
    await lose("gateway");
    reply.finish(outcome);
  } else if (!reply.committed && how.intercept?.(outcome.ending)) {
    await handle.delivered(outcome.ending).catch(() => {});
  } else {
    const { ending } = outcome;
    // A client retries a refusal at once, and its key must not lead it back here.
    if (!ending.opened) await handle.delivered(ending).catch(() => {});
    reply.finish(outcome);
    if (ending.opened) {
      home.member.inBackground(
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
