/** What the gateway notes or erases when it passes a request through to a vendor that stores responses. */

import { hasCode } from "../../core/errors.ts";
import type { Background } from "../../core/run/admission.ts";
import type { Unprotected } from "../../core/run/unprotected.ts";
import { FrameParser } from "../../core/sse/frames.ts";
import { promptly } from "../../runtime/cluster/slow-store.ts";
import { locate } from "../../runtime/readers/run-handle.ts";
import type { StoreRuntime, StoreRuntimes } from "../../runtime/readers/store-runtime.ts";
import { type Exchange, passThrough, type Watcher } from "./pass-through.ts";

/** A reply is not watched past this length, so that watching replies takes little memory. */
const LONGEST_WATCHED = 1024 * 1024;

/** Background mode makes a vendor store the response, so it needs evidence that the vendor would anyway. */
export async function whyNotInBackground(
  runtimes: StoreRuntimes,
  exchange: Exchange,
  how: Background,
): Promise<Unprotected | undefined> {
  const account = { caller: exchange.caller, headers: exchange.request.headers };
  if (!how.streams && runtimes.some(({ vendorRecords }) => vendorRecords.hasSpoiltRequest(account)))
    return "background_ignored";
  const known = await Promise.all(runtimes.map(({ vendorRecords }) => vendorRecords.retentionOf(account)));
  if (known.includes("refuses")) return "not_stored";
  return how.needsEvidence && known.at(-1) !== "stores" ? "no_evidence" : undefined;
}

/** Learns from a foreground response whether the vendor stores this caller's responses. */
export function retentionWatcher(
  runtimes: StoreRuntimes,
  { caller, request }: Exchange,
  how: Background,
): Watcher {
  const { vendorRecords } = runtimes.at(-1) as StoreRuntime;
  return async (status, headers) => {
    if (status !== 200) return undefined;
    let chunks: Buffer[] | undefined = [];
    let length = 0;
    const learn = (json: string) => {
      const stored = chunks && how.isStored(json);
      if (stored === undefined) return;
      chunks = undefined;
      vendorRecords.noteRetention({ caller, headers: request.headers }, stored ? "stores" : "unknown");
    };
    const parser = /^\s*text\/event-stream/i.test(String(headers["content-type"]))
      ? new FrameParser(LONGEST_WATCHED, { onFrame: learn, onStrayLine() {}, onOversizedFrame() {} })
      : undefined;
    return (chunk) => {
      length += chunk?.length ?? 0;
      if (length > LONGEST_WATCHED) chunks = undefined;
      if (!chunks) return;
      if (chunk && parser) parser.feed(chunk);
      else if (chunk) chunks.push(chunk);
      else learn(Buffer.concat(chunks).toString());
    };
  };
}

/** Passes a DELETE through to the vendor, and erases the gateway's copies of that response too. */
export function deleteResponse(runtimes: StoreRuntimes, exchange: Exchange, id: string): Promise<void> {
  const eraseCopies = async (runtime: StoreRuntime, isAuthorised: boolean) => {
    for (const run of await runtime.vendorRecords.copiesOf(exchange.upstream.identity, id)) {
      const handle = await locate([runtime], run);
      if (!handle || !(isAuthorised || (await handle.belongsTo(exchange.caller)))) continue;
      await handle.delete().catch(async (error) => {
        if (!hasCode(error, "run_in_progress")) throw error;
        await handle.cancel().catch(() => {});
        await handle.delete();
      });
    }
  };
  return passThrough(exchange, undefined, async (status) => {
    // The vendor may have let the response expire, and then cannot say whose it was.
    if (status >= 300 && status !== 404) return undefined;
    const erased = Promise.all(
      runtimes.map((runtime) => runtime.replica.retry(() => eraseCopies(runtime, status < 300))),
    );
    runtimes[0].replica.inBackground(erased);
    await promptly(erased).catch(() => {});
    return undefined;
  });
}
