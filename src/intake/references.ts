/** Looks up the earlier runs whose items a request names, for its caller alone. */
import { GatewayError, hasCode } from "../errors.ts";
import type { Output } from "../log/output.ts";
import { findRun } from "../readers/finding.ts";
import type { Homes } from "../readers/home.ts";
import type { RunRequest } from "./creation.ts";

const AT_ONCE = 8;

export async function withReferences(homes: Homes, request: RunRequest): Promise<RunRequest> {
  if (!request.references) return request;
  const [{ room, config }] = homes;
  const { runs, resolve } = request.references;
  const found = new Map<string, Output>();
  const share = room.take();
  const ids = runs.values();

  const lookUp = async (id: string) => {
    const handle = await findRun(homes, id, request.caller);
    if (!handle) return;
    const output = await handle.read(({ state }) => state.output);
    share.resize(share.bytes + output.size);
    if (share.bytes > room.bytes) {
      throw new GatewayError({
        code: "request_too_large",
        message: "The responses that the input names are too large to read.",
      });
    }
    found.set(id, output);
    // A chat that goes on must not lose its first turns.
    if (!handle.header.ephemeral) await handle.keepFor(config.retention);
  };
  const worker = async () => {
    for (const id of ids)
      await lookUp(id).catch((error) =>
        hasCode(error, "response_not_found") ? undefined : Promise.reject(error),
      );
  };
  try {
    await Promise.all(Array.from({ length: AT_ONCE }, worker));
    return { ...request, ...resolve(found) };
  } finally {
    share.release();
  }
}
