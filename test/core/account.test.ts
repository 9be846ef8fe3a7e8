/** Which runs count as rescued, and which attempts as extra, in the cases that need a dying replica or a limit. */
import { expect, test } from "vitest";
import { accountOf } from "../../src/core/log/account.ts";
import { asking, BLOCK_STOP, closing, framesOf, start, text } from "../support/claude.ts";
import { call, DONE, done, message, sse } from "../support/stage.ts";
import { claudeRun, playRun, streamOf } from "../support/whole-run.ts";

async function accountAfter(setup, ...replies) {
  const { core } = await playRun(setup, () => (replies.length > 1 ? replies.shift() : replies[0]));
  return accountOf(core.state.timeline, core.state.ending);
}

const claude = (env) => claudeRun(asking("Q", { stream: true }), env);
const begin = start({ usage: { input_tokens: 100 } });
const says = (reason) => streamOf(framesOf([begin, ...text("Yes."), BLOCK_STOP, ...closing(reason)]));
const breaks = (how) => streamOf(framesOf([begin]), how);
const REFUSAL = { status: 400, headers: {}, bytes: Buffer.from("{}"), ending: "end" };

test("a run that outlives its replica is rescued by the takeover, and its first attempt is extra", async () => {
  expect(await accountAfter(claude(), breaks("death_after_write"), says("end_turn"))).toMatchObject({
    rescued: "takeover",
    tokens: { input: 200, output: 1 },
    extraTokens: { input: 100, output: 0 },
  });
});

test("an answer that reaches its token limit after a break is rescued, once", async () => {
  const { figures } = await accountAfter(claude(), says("pause_turn"), breaks("reset"), says("max_tokens"));
  expect(figures).toEqual(["protected", "rescued", "rescued:new_attempt"]);
});

test.each([
  ["at the limit on pauses", { THROUGHLINE_MAX_PAUSES: "1" }, says("pause_turn")],
  ["since its follow-up was refused", {}, REFUSAL],
])("a run that ends in a pause %s is not rescued", async (_, env, second) => {
  const { figures, extraTokens } = await accountAfter(claude(env), says("pause_turn"), second);
  expect([figures, extraTokens.input]).toEqual([["protected"], 0]);
});

test("of a run that fails, all attempts but one are extra", async () => {
  const { figures, tokens, extraTokens } = await accountAfter(claude(), breaks("reset"));
  expect([figures, extraTokens.input > 0, tokens.input - extraTokens.input]).toEqual([
    ["protected", "failed"],
    true,
    100,
  ]);
});

test("an agent that goes on after a break is rescued by a continuation", async () => {
  const first = streamOf(sse(done(call("c"))), "reset");
  expect(await accountAfter({}, first, streamOf(sse(done(message("Yes.")), DONE)))).toMatchObject({
    rescued: "continuation",
    unreported: 2,
    unreportedExtra: 1,
  });
});

test("a stream that can only be relayed is unprotected", async () => {
  const odd = streamOf(framesOf([begin, { ...BLOCK_STOP, index: 7 }, ...closing("end_turn")]));
  expect((await accountAfter(claude(), odd)).figures).toEqual(["unprotected:relayed"]);
});
