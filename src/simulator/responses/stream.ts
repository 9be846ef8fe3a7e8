/** Streams a response's events to one connection, starting at the event `from`. */
import type { WireEvent } from "../json.ts";
import type { Reply } from "../reply.ts";
import type { ResponseJob } from "./job.ts";
import type { ResolvedSwitches } from "./switches.ts";

export async function stream(
  job: ResponseJob,
  from: number,
  reply: Reply,
  switches: ResolvedSwitches,
): Promise<void> {
  const { events } = job.state;
  const send = (event: WireEvent) =>
    reply.frame(JSON.stringify(event), switches.bareFrames ? undefined : event.type);
  const repeats = switches.repeatsFirstEvent && job.request.background && from === 0;
  await reply.openStream();
  for (let next = from; !reply.closed; ) {
    const event = events[next];
    if (event) {
      // Always repeat once, so that `repeatsFirstEvent` shows even if event 1 exists already.
      if (repeats && next === 0) await send(event);
      await send(event);
      next++;
    } else if (job.ended && !job.hidesEnding) {
      const succeeded = job.state.status !== "failed" && job.state.status !== "cancelled";
      if (switches.endsWithDone && succeeded) await reply.frame("[DONE]");
      reply.end();
    } else if (!(await job.changed(switches.keepaliveMs)) && !reply.closed) {
      if (job.ended && job.hidesEnding) job.keepAlive();
      else if (repeats && events.length === 1) await send(events[0] as WireEvent);
    }
  }
}
