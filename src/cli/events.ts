import { type JsonObject, parseObject } from "../core/json/value.ts";
import { FrameParser } from "../core/sse/frames.ts";

/** The JSON events of a stream. Leaving the loop closes the stream. */
export async function* eventsIn(body: AsyncIterable<Uint8Array> | null): AsyncGenerator<JsonObject> {
  const events: JsonObject[] = [];
  const parser = new FrameParser(Number.MAX_SAFE_INTEGER, {
    onFrame: (data) => events.push(parseObject(data) ?? {}),
    onStrayLine() {},
    onOversizedFrame() {},
  });
  for await (const bytes of body ?? []) {
    parser.feed(Buffer.from(bytes));
    yield* events.splice(0);
  }
}
