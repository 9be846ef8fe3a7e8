/** Requests that are passed through to an upstream which stores responses, and that the gateway must take note of. */
import { promptly } from "../cluster/slow-store.ts";
import { hasCode } from "../errors.ts";
import { locate } from "../readers/finding.ts";
import type { Home, Homes } from "../readers/home.ts";
import type { Background } from "../run/admission.ts";
import { FrameParser } from "../sse/frames.ts";
import { type Exchange, passThrough, type Watcher } from "./pass-through.ts";

/** A longer reply teaches nothing, so that watching replies takes little memory. */
const LONGEST_WATCHED = 1024 * 1024;

/** Background mode changes what a vendor keeps, so it needs evidence that the vendor would keep the response anyway. */
export async function mayUseBackground(homes: Homes, exchange: Exchange, how: Background): Promise<boolean> {
  const account = { caller: exchange.caller, headers: exchange.request.headers };
  if (!how.streams && homes.some(({ vendorRecords }) => vendorRecords.hasSpoiltRequest(account)))
    return false;
  const known = await Promise.all(homes.map(({ vendorRecords }) => vendorRecords.retentionOf(account)));
  return !known.includes("refuses") && (!how.needsEvidence || known.at(-1) === "stores");
}

/** Learns from a foreground response whether the vendor stores this caller's responses. */
export function retentionWatcher(homes: Homes, { caller, request }: Exchange, how: Background): Watcher {
  const { vendorRecords } = homes.at(-1) as Home;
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

/** Whoever deletes a response at the vendor means the gateway's copy too. */
export function deleteResponse(homes: Homes, exchange: Exchange, id: string): Promise<void> {
  const eraseCopies = async (home: Home, isAuthorised: boolean) => {
    for (const run of await home.vendorRecords.copiesOf(exchange.upstream.identity, id)) {
      const handle = await locate([home], run);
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
    const erased = Promise.all(homes.map((home) => home.member.retry(() => eraseCopies(home, status < 300))));
    homes[0].member.inBackground(erased);
    await promptly(erased).catch(() => {});
    return undefined;
  });
}
