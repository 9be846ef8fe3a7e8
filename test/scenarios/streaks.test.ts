/** While only deltas come, the log is behind the client. Nothing else that happens may show it. */
import { expect, test, vi } from "vitest";
import { Streak } from "../../src/core/log/streak.ts";
import { dataOf } from "../../src/core/sse/frames.ts";
import { DELTA, saidIn, textOf } from "../support/client.ts";
import { onRedis, redis } from "../support/fleet.ts";
import {
  checkpoint,
  DONE,
  delta,
  done,
  gate,
  gateway,
  LAST_LEG,
  scripted,
  sse,
  streaming,
} from "../support/stage.ts";

const WORDS = ["one ", "two ", "three ", "four ", "five ", "six "];
const SAID = WORDS.join("");

const textIn = ({ events }) => events.flatMap((event) => (event.type === DELTA ? event.delta : [])).join("");

/**
 * A run in mid-streak: one streak has carried its last four words. On a busy machine a write to the store
 * may fall due among the words and end the streak, and then a new run is tried.
 */
async function inStreak(env) {
  const take = vi.spyOn(Streak.prototype, "take");
  for (let attempt = 0; attempt < 5; attempt++) {
    take.mockClear();
    const run = await sayingWords(env);
    const carried = take.mock.contexts.at(-1)?.parts.map((frame) => JSON.parse(dataOf(frame)).delta);
    if (carried?.join("").endsWith("three four five six ")) return run;
    await run.proxy.cancel(run.answer.id);
  }
  throw new Error("No streak carried the words.");
}

/** Each word is sent once the client has had the one before, so each comes in a read of its own. */
async function sayingWords(env) {
  const leg = gate();
  const upstream = await scripted(
    (response) => leg.open(streaming(response).flushHeaders() ?? response),
    LAST_LEG,
  );
  const proxy = await gateway(upstream, env);
  const answer = await proxy.start();
  const response = await leg.opened;
  const say = (word) => {
    response.write(sse(delta(word)));
    return answer.until((event) => event.delta === word);
  };
  for (const word of WORDS) await say(word);
  return { upstream, proxy, answer, response, say };
}

test("a poll has all that the stream has had", async () => {
  const { proxy, answer } = await inStreak();
  expect(saidIn((await proxy.retrieve(answer.id)).json.output)).toEqual([SAID]);
});

test("a reader that comes late gets the same frames, from the start or from a cursor", async () => {
  const { proxy, answer, response, say } = await inStreak();
  const cursor = answer.events.find((event) => event.delta === "four ").sequence_number;
  const [all, rest] = [await proxy.startResume(answer.id), await proxy.startResume(answer.id, cursor)];
  await Promise.all([all.until("six "), rest.until("six ")]);
  for (const word of ["seven ", "eight ", "nine "]) await say(word);
  response.end(sse(DONE));
  await Promise.all([answer.ended, all.ended, rest.ended]);
  expect([all.text, textIn(rest)]).toEqual([answer.text, "five six seven eight nine "]);
});

test("a cancelled run keeps its words, and its log gives the frames that were sent", async () => {
  const { proxy, answer } = await inStreak();
  expect((await proxy.cancel(answer.id)).json.output.map(textOf)).toEqual([SAID]);
  expect((await proxy.resume(answer.id)).text).toBe((await answer.ended).text);
});

test("the follow-up after a checkpoint has the whole message", async () => {
  const { upstream, answer, response } = await inStreak();
  response.end(sse(done(checkpoint()), DONE));
  await answer.ended;
  expect(upstream.requests[1].body.input[1].content[0].text).toBe(SAID);
});

test("deltas reach another replica though nothing follows them", async () => {
  const env = onRedis(await redis());
  const { upstream, answer } = await inStreak(env);
  const elsewhere = await (await gateway(upstream, env)).startResume(answer.id);
  expect(textIn(await elsewhere.until("six "))).toBe(SAID);
});
