/** A Messages client that sends an Idempotency-Key, and retries with it. */
import { requestOf } from "./requests.js";
import { callLikeSdk, conversationOf } from "./sdk.js";
import { MARKER } from "./task.js";

export async function playKeyed(world, random, number) {
  const like = {
    kind: "anthropic",
    plan: random.pick(["asks", "acts"]),
    keyed: true,
    streams: random.below(2) === 0,
    name: `keyed-${number}`,
    prompt: `${MARKER}-${number}`,
  };
  const request = requestOf(like, number, random);
  request.headers["idempotency-key"] = like.name;
  const client = { world, random, like, request, turns: [] };
  await callLikeSdk(client, "waits");
  return conversationOf(client);
}
