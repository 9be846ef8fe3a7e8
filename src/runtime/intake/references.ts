/** Looks up the earlier runs whose items a request names, for its caller alone. */
import { GatewayError, hasCode } from "../../core/errors.ts";
import type { Output } from "../../core/log/output.ts";
import { findRun } from "../readers/run-handle.ts";
import type { StoreRuntimes } from "../readers/store-runtime.ts";
import type { RunRequest } from "./creation.ts";

const AT_ONCE = 8;

export async function withReferences(runtimes: StoreRuntimes, request: RunRequest): Promise<RunRequest> {
  if (!request.references) return request;
  const [{ memoryBudget, config }] = runtimes;
  const { runs, resolve } = request.references;
  const found = new Map<string, Output>();
  const share = memoryBudget.take();
  const ids = runs.values();

  const lookUp = async (id: string) => {
    const handle = await findRun(runtimes, id, request.caller);
    if (!handle) return;
    const output = await handle.read(({ state }) => state.output);
    share.resize(share.bytes + output.size);
    if (share.bytes > memoryBudget.bytes) {
      const message = "The responses that the input names are too large to read.";
      throw new GatewayError({ code: "request_too_large", message });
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
