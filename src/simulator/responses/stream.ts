/** Follows a response's log on one connection. */
import type { WireEvent } from "../json.ts";
import type { Reply } from "../reply.ts";
import type { Settled } from "./switches.ts";
import type { Work } from "./work.ts";

export async function stream(work: Work, from: number, reply: Reply, switches: Settled): Promise<void> {
  const { events } = work.state;
  const send = (event: WireEvent) =>
    reply.frame(JSON.stringify(event), switches.bareFrames ? undefined : event.type);
  const repeats = switches.repeatsFirstEvent && work.request.background && from === 0;
  await reply.openStream();
  for (let next = from; !reply.closed; ) {
    const event = events[next];
    if (event) {
      // One repeat is certain, so that the quirk shows however fast the work is.
      if (repeats && next === 0) await send(event);
      await send(event);
      next++;
    } else if (work.ended && !work.hidesEnding) {
      const succeeded = work.state.status !== "failed" && work.state.status !== "cancelled";
      if (switches.endsWithDone && succeeded) await reply.frame("[DONE]");
      reply.end();
    } else if (!(await work.changed(switches.keepaliveMs)) && !reply.closed) {
      if (work.ended && work.hidesEnding) work.keepAlive();
      else if (repeats && events.length === 1) await send(events[0] as WireEvent);
    }
  }
}
