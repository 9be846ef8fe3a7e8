/** Holding only delays the events of a stream of Claude's that does not break. */
import { expect, test } from "vitest";
import { HOLD_LEVELS } from "../../src/protocols/mending/hold.ts";
import { asking, blocksOf, calling, closing, framesOf, saying, start, thinking } from "../support/claude.ts";
import { claudeRun, playRun, streamOf } from "../support/whole-run.ts";

const TURN = [
  start(),
  ...blocksOf([thinking(""), saying("One ", "two."), calling("a")]),
  ...closing("tool_use"),
];

const dataIn = (text) => [...text.matchAll(/^data: (.*?) *$/gm)].map(([, data]) => data.replace(/ +}$/, "}"));

test.each(HOLD_LEVELS)("with `%s`, a frame that is not JSON keeps its place", async (hold) => {
  for (const at of TURN.keys()) {
    const text = framesOf(TURN.toSpliced(at, 0, "data: not JSON\n\n"));
    const setup = claudeRun(asking("Q", { stream: true }), { THROUGHLINE_HOLD: hold });
    const { reply } = await playRun(setup, () => streamOf(text));
    expect([dataIn(reply.text), reply.breaks], `before event ${at}`).toEqual([dataIn(text), false]);
  }
});
