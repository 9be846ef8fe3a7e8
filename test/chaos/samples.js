/** Clients that send identical requests with no key, each meant as a sample of its own, and retry as the SDKs do. */
import { setTimeout as sleep } from "node:timers/promises";
import { KINDS, requestOf } from "./requests.js";
import { callLikeSdk, conversationOf } from "./sdk.js";
import { MARKER, SLOW, SLOW_FOR } from "./task.js";

const HABITS = {
  streaming: ["waits", "waits", "stops"],
  whole: ["waits", "waits", "times out", "follows no 303"],
};

export async function playSamples(world, random, number) {
  const like = {
    kind: random.pick(KINDS),
    plan: "samples",
    streams: random.below(2) === 0,
    name: `samples-${number}`,
    prompt: `${MARKER}-${number}${SLOW}`,
  };
  const group = { world, random, like, request: requestOf(like, number, random), turns: [] };

  async function sampler() {
    await sleep(random.below(2) * random.below(2 * SLOW_FOR));
    const habit = random.pick(HABITS[like.streams ? "streaming" : "whole"]);
    await callLikeSdk(group, habit);
    if (habit !== "stops") return;
    // Regenerate. If its first try is refused, it arrives marked as a retry.
    await sleep(random.below(300));
    await callLikeSdk(group, "waits", random.below(2));
  }

  await Promise.all([sampler(), sampler(), sampler()]);
  return conversationOf(group);
}
